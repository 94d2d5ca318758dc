"""The convolutions from Python, beside PyTorch's. The C++ tests cover sizes and layouts."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

import reference
import wootz
from harness import Guarded, Spec, small_integers
from libraries import device_of, dtype_of, each_library, library_of, make, read

DTYPE = "float16"
IMAGE, WEIGHT, BIAS = small_integers(2, 6, 7, 8), small_integers(16, 3, 3, 8), small_integers(16)


def channels_first(x):
    return torch.tensor(x).movedim(-1, 1)


def in_torch(image, weight, bias=None, **options):
    """In float64, from arrays whose channels come last."""
    convolve = getattr(functional, f"conv{image.ndim - 2}d")
    bias = None if bias is None else torch.tensor(bias)
    result = convolve(channels_first(image), channels_first(weight), bias, **options)
    return result.movedim(1, -1).numpy()


@pytest.fixture
def layer(device):
    return {"input": make(IMAGE, DTYPE, device), "weight": make(WEIGHT, DTYPE, device)}


@each_library
def test_each_library_gets_its_own_arrays_back(device, library):
    image, weight, bias = (make(x, DTYPE, device, library) for x in (IMAGE, WEIGHT, BIAS))
    result = wootz.conv2d(image, weight, padding=1, bias=bias)
    assert library_of(result) == ("wootz" if library in ("dlpack", "legacy") else library)
    assert (device_of(result), dtype_of(result)) == (device, DTYPE)
    assert_array_equal(read(result), in_torch(IMAGE, WEIGHT, BIAS, padding=1))


@pytest.mark.parametrize("groups", [1, 2, 8])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_convolutions_agree_with_pytorch(device, axes, groups):
    image = small_integers(2, *(9, 8, 7)[:axes], 8)
    weight = small_integers(16, *(3, 2, 4)[:axes], 8 // groups)
    stride, padding, dilation = (2, 1, 3)[:axes], [1, 0, 2][:axes], (2, 3, 1)[:axes]
    convolve = getattr(wootz, f"conv{axes}d")
    arrays = (make(x, DTYPE, device) for x in (image, weight))
    result = convolve(*arrays, stride, padding, dilation, groups)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    assert_array_equal(read(result), in_torch(image, weight, **options))


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_transposed_convolutions_agree_with_pytorch(device, axes, groups):
    image = small_integers(2, *(5, 4, 3)[:axes], 8)
    w = torch.tensor(small_integers(8, 16 // groups, *(3, 2, 4)[:axes]))
    stride, padding, dilation = (2, 3, 2)[:axes], (1, 0, 2)[:axes], (1, 2, 2)[:axes]
    name, extra = f"conv_transpose{axes}d", (1, 2, 0)[:axes]
    expected = getattr(functional, name)(
        channels_first(image), w, torch.tensor(BIAS), stride, padding, extra, groups, dilation
    )
    weight = w.unflatten(0, (groups, -1)).movedim(1, -1).flatten(0, 1)
    x, weight, bias = (make(each, DTYPE, device) for each in (image, weight.numpy(), BIAS))
    result = getattr(wootz, name)(x, weight, stride, padding, dilation, extra, groups, bias=bias)
    assert_array_equal(read(result), expected.movedim(1, -1).numpy())


def test_the_general_form_dilates_then_pads_and_flips(layer):
    dilated = np.zeros((2, 11, 19, 8))
    dilated[:, ::2, ::3] = IMAGE
    padded = np.pad(dilated[:, 1:, :-2], ((0, 0), (0, 3), (2, 0), (0, 0)))
    expected = in_torch(padded, WEIGHT[:, ::-1, ::-1].copy(), stride=(1, 2), dilation=(3, 1))
    result = wootz.conv_general(
        *layer.values(), (1, 2), ([-1, 2], [3, -2]), (3, 1), (2, 3), 1, True
    )
    assert_array_equal(read(result), expected)


def test_a_pair_of_integers_pads_both_sides_of_each_axis(layer):
    result = wootz.conv_general(**layer, padding=(2, np.int64(1)))
    assert_array_equal(read(result), in_torch(IMAGE, WEIGHT, padding=(2, 1)))


def test_permuted_views_of_pytorchs_layout_work(device):
    x, w = (channels_first(a).contiguous().to(device, torch.float16) for a in (IMAGE, WEIGHT))
    y = x.new_empty(2, 16, 4, 5)
    wootz.conv2d(x.movedim(1, -1), w.movedim(1, -1), out=y.movedim(1, -1))
    assert_array_equal(read(y.movedim(1, -1)), in_torch(IMAGE, WEIGHT))


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(("width", "row_stride"), [(9, 9), (9, 11), (1, 1)])
def test_a_pointwise_layer_with_channels_first(device, batch, width, row_stride):
    rng = np.random.default_rng(0)

    def first(channels, *rng):
        plane = 37 * row_stride + 3
        strides = (channels * plane, row_stride, 1, plane)
        return Guarded(device, Spec((batch, 37, width, channels), strides=strides), *rng)

    image, out = first(19, rng), first(21)
    weight, bias = Guarded(device, Spec((21, 1, 1, 19)), rng), Guarded(device, Spec((21,)), rng)
    wootz.conv2d(image.array, weight.array, bias=bias.array, activation="relu", out=out.array)
    expected = np.maximum(in_torch(image.values, weight.values, bias.values), 0)
    np.testing.assert_allclose(out.read(), expected, atol=1e-5)
    out.assert_guards_intact()


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_a_bias_promotes_nothing_and_the_activation_comes_last(device, layer, activation):
    result = wootz.conv2d(**layer, bias=make(BIAS / 8, "float32", device), activation=activation)
    assert dtype_of(result) == DTYPE
    sums = in_torch(IMAGE, WEIGHT, BIAS / 8)
    expected = reference.Expected(reference.ACTIVATIONS[activation](sums), 2.0**-20 * abs(sums))
    reference.assert_close(read(result), expected, DTYPE)


def test_types_promote_and_out_is_written_in_place(device, layer):
    expected = in_torch(IMAGE, WEIGHT)
    mixed = wootz.conv2d(layer["input"], make(WEIGHT, "bfloat16", device))
    assert dtype_of(mixed) == dtype_of(wootz.conv2d(**layer, out_dtype="float32")) == "float32"
    assert_array_equal(read(mixed), expected)
    target = Guarded(device, Spec(expected.shape, DTYPE, padding=3, offset=1))
    assert wootz.conv2d(**layer, out=target.array) is target.array
    target.assert_guards_intact()
    assert_array_equal(target.read(), expected)


@pytest.mark.parametrize(
    ("op", "options", "kind", "message"),
    [
        ("conv1d", {}, ValueError, r"must be \(N, L, C\) and \(O, L, C / groups\)"),
        ("conv2d", {"groups": 0}, ValueError, "groups is 0; use 1 or more"),
        ("conv2d", {"groups": 2}, ValueError, "the last axis of weight must be 4"),
        ("conv2d", {"stride": 0}, ValueError, "stride is 0; use values from 1"),
        ("conv2d", {"stride": (1, 1, 1)}, ValueError, "input has 2 spatial axes"),
        ("conv2d", {"stride": [1] * 20}, ValueError, "one for each spatial axis"),
        ("conv2d", {"stride": 1.5}, TypeError, "stride is 1.5; pass a Python int"),
        ("conv2d", {"padding": "same"}, TypeError, "padding is 'same'; pass a Python int"),
        ("conv2d", {"padding": ((1, 1), (0, 0))}, TypeError, "pass a Python int"),
        ("conv2d", {"padding": 2**30}, ValueError, "the result is too large"),
        ("conv2d", {"dilation": 2**70}, ValueError, "must fit in 32 bits"),
        ("conv2d", {"dilation": 3}, ValueError, "the filter spans 7 but the padded input only 6"),
        ("conv2d", {"activation": "tanh"}, ValueError, "activation is 'tanh'"),
        ("conv_transpose2d", {"output_padding": -1}, ValueError, "output_padding is -1"),
        ("conv_transpose2d", {"padding": 4}, ValueError, "leaves none of the 8 outputs"),
        ("conv_general", {"padding": ([1, 1], [])}, ValueError, r"the high padding is \[\]"),
        ("conv_general", {"flip": 1}, TypeError, "flip is 1; pass True or False"),
    ],
)
def test_a_bad_option_is_named(layer, op, options, kind, message):
    with pytest.raises(kind, match=f"^{op}: .*{message}"):
        getattr(wootz, op)(**layer, **options)


@pytest.mark.gpu
def test_a_graph_replays_on_new_values():
    image, weight = make(0 * IMAGE, DTYPE, "cuda"), make(WEIGHT, DTYPE, "cuda")
    wootz.conv2d(image, weight, padding=1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = wootz.conv2d(image, weight, padding=1)
    image.copy_(torch.tensor(IMAGE))
    graph.replay()
    assert_array_equal(read(result), in_torch(IMAGE, WEIGHT, padding=1))


@pytest.mark.gpu
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (64, 1), (64, 8), (64, 64)])
def test_an_output_past_2_to_the_31_elements(channels, groups):
    pair, weight = small_integers(2, 32, 32, channels), small_integers(64, 3, 3, channels // groups)
    expected = make(in_torch(pair, weight, padding=1, groups=groups), DTYPE, "cuda")
    try:
        images = make(pair[:1], DTYPE, "cuda").repeat(2**15 + 2, 1, 1, 1)
        images[-1] = make(pair[1], DTYPE, "cuda")
        result = wootz.conv2d(images, make(weight, DTYPE, "cuda"), padding=1, groups=groups)
        assert result.numel() > 2**31
        assert result[-1].equal(expected[1])
        assert all((part == expected[0]).all() for part in result[:-1].split(4096))
    except torch.cuda.OutOfMemoryError:
        pytest.skip("not enough free GPU memory")
    finally:
        images = result = None
        torch.cuda.empty_cache()  # Other workers share the GPU.
