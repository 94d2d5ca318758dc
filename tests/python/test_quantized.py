"""The quantized operators from Python. The C++ tests cover sizes and layouts."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import reference
import wootz
from harness import Guarded, Spec
from libraries import dtype_of, each_library, library_of, make, on_each_device, read
from quantized_reference import AFFINE, FLOAT_MODES, SOME_FORMATS, Weights, codes_of, product

INT4, MXFP4, NVFP4 = ("affine", 4, 64), FLOAT_MODES[0], FLOAT_MODES[2]
each_format = pytest.mark.parametrize(
    ("device", "format"),
    on_each_device(lambda device: zip(AFFINE + FLOAT_MODES if device == "cpu" else SOME_FORMATS)),
    ids=str,
)


def normal(*shape, dtype="bfloat16"):
    return reference.rounded(np.random.default_rng(shape).standard_normal(shape), dtype)


def check_product(device, weights, rows, dtype="bfloat16", transpose=True):
    b = weights.values.swapaxes(-1, -2) if transpose else weights.values
    x = normal(*rows, b.shape[-2], dtype=dtype)
    result = wootz.quantized_matmul(
        make(x, dtype, device), *weights.arrays(device), transpose=transpose, **weights.options
    )
    assert dtype_of(result) == dtype
    reference.assert_close(read(result), product(None, x, b, dtype), dtype)


@each_format
def test_dequantize_rounds_each_value_once(device, format):
    weights = Weights.random((2, 5, 256), format)
    values = wootz.dequantize(*weights.arrays(device), **weights.options)
    assert dtype_of(values) == "bfloat16"
    assert_array_equal(read(values), reference.rounded(weights.values.astype("f4"), "bfloat16"))


@each_format
def test_quantize_picks_a_near_code(device, format):
    (mode, bits, group), w = format, normal(2, 5, 256)
    words, *others = wootz.quantize(make(w, "float32", device), group, bits, mode)
    stored = [read(x).astype(dtype_of(x)) for x in others]
    values = Weights(format, codes_of(read(words).astype("u4"), bits), *stored).values
    largest = abs(w).reshape(2, 5, -1, group).max(-1).repeat(group, -1)
    step = {"affine": 2 / (2**bits - 1), "mxfp4": 1 / 3, "mxfp8": 1 / 15, "nvfp4": 1 / 5}[mode]
    assert (dtype_of(words), len(others)) == ("uint32", 1 + (mode == "affine"))
    assert (abs(values - w) <= step * largest).all()


@each_format
@pytest.mark.parametrize("transpose", [True, False])
def test_every_format_multiplies(device, format, transpose):
    check_product(device, Weights.random((77, 256), format), (3,), transpose=transpose)


@pytest.mark.parametrize("rows", [(), (70,), (2, 1, 3)], ids=str)
@pytest.mark.parametrize(("dtype", "scales"), [("float16", "float16"), ("float32", "bfloat16")])
def test_the_result_has_the_type_of_x_and_batches_broadcast(device, rows, dtype, scales):
    check_product(device, Weights.random((4, 24, 128), INT4, scales), rows, dtype)


@each_library
def test_each_library_gets_its_own_arrays_back(device, library):
    w, x, ids = normal(3, 24, 128, dtype="float16"), normal(2, 128, dtype="float16"), [2, 0]
    packed = wootz.quantize(make(w, "float16", device, library))
    values = wootz.dequantize(*packed)
    rows, picks = make(x, "float16", device, library), make(ids, "int32", device, library)
    plain, picked = (
        wootz.quantized_matmul(rows, *packed),
        wootz.gather_qmm(rows, *packed, None, picks),
    )
    owners = set(map(library_of, [*packed, values, plain, picked]))
    assert owners == {"wootz" if library in ("dlpack", "legacy") else library}
    assert_allclose(read(values), w, atol=0.4)
    assert_allclose(read(plain), x @ read(values).swapaxes(1, 2), atol=0.06)
    assert_allclose(read(picked), read(plain)[ids], atol=0.06)


@pytest.mark.parametrize("format", [INT4, MXFP4], ids=str)
def test_gathering_with_a_bias_for_each_expert(device, format):
    weights, x, bias = Weights.random((4, 24, 128), format), normal(5, 1, 1, 128), normal(4, 1, 24)
    ids = np.array([[3, 0], [1, 3], [0, -1], [3, 1], [1, 0]])
    picks, out = make(ids, "int64", device), Guarded(device, Spec((5, 2, 1, 24), "bfloat16"))
    options = {"c": make(bias, "bfloat16", device), "c_indices": picks, "activation": "silu"}
    options |= {"rhs_indices": picks, "out": out.array, **weights.options}
    assert (
        wootz.gather_qmm(make(x, "bfloat16", device), *weights.arrays(device), **options)
        is out.array
    )
    expected = product(bias[ids], x, weights.values.swapaxes(1, 2)[ids], "bfloat16", "silu")
    expected.values[ids < 0] = 0
    reference.assert_close(out.read(), expected, "bfloat16")
    out.assert_guards_intact()


def test_a_global_scale_is_a_number_or_an_array(device):
    weights, x = Weights.random((2, 24, 128), NVFP4), normal(3, 128)
    for given, factors in [
        (np.float32(1344), 0.5),
        (make([2688, 672], "float32", device), np.array([1, 0.25])[:, None, None]),
    ]:
        options = {"mode": "nvfp4", "global_scale": given}
        values = wootz.dequantize(*weights.arrays(device), **options, dtype="float32")
        assert_allclose(read(values), weights.values * factors, rtol=1e-6)
        y = wootz.quantized_matmul(make(x, "bfloat16", device), *weights.arrays(device), **options)
        expected = product(None, x, read(values).swapaxes(1, 2), "bfloat16")
        reference.assert_close(read(y), expected, "bfloat16")


def test_quantize_takes_a_strided_source_and_writes_where_it_is_told(device):
    w = make(normal(12, 128), "float32", device)[::2]
    expected = wootz.quantize(w.contiguous(), out_dtype="float16")
    out = [torch.zeros_like(x.view(torch.int32) if i == 0 else x) for i, x in enumerate(expected)]
    results = wootz.quantize(w, out=out)
    assert all(result is given for result, given in zip(results, out, strict=True))
    assert all(torch.equal(x, y.view(x.dtype)) for x, y in zip(out, expected, strict=True))


@pytest.mark.parametrize("format", AFFINE + FLOAT_MODES, ids=str)
def test_mlx_agrees(format):
    mx = pytest.importorskip("mlx.core")
    w, x = (normal(*shape, dtype="float32").astype("f4") for shape in [(24, 256), (3, 256)])
    options = dict(zip(("mode", "bits", "group_size"), format, strict=True))
    theirs = mx.quantize(mx.array(w), **options)
    arrays = [np.array(each) for each in theirs]
    if format[0] == "affine":  # In the float modes, MLX's CPU rounds scales another way.
        for ours, expected in zip(wootz.quantize(w, **options), arrays, strict=True):
            assert_array_equal(ours, expected)
    values = mx.dequantize(*theirs, **options, dtype=mx.float32)
    assert_allclose(wootz.dequantize(*arrays, **options, dtype="float32"), values, atol=1e-6)
    expected = mx.quantized_matmul(mx.array(x), *theirs, **options)
    assert_allclose(wootz.quantized_matmul(x, *arrays, **options), expected, atol=1e-4)


def times_ones(device, weights, k, **options):
    x = make(np.ones((1, k)), "bfloat16", device)
    return read(wootz.quantized_matmul(x, *weights.arrays(device), **weights.options, **options))


def test_a_column_tail(device):
    scales, biases = (np.full((2048, 5), value, "bfloat16") for value in (0.5, -1))
    weights = Weights(("affine", 4, 32), np.full((2048, 160), 3), scales, biases)
    assert_array_equal(times_ones(device, weights, 2048, transpose=False), np.full((1, 160), 1024))


def test_tiny_n_decodes_scales_as_the_others_do(device):
    weights = Weights(MXFP4, np.full((3, 1024), 2), np.full((3, 32), 128, np.uint8))
    assert_array_equal(times_ones(device, weights, 1024), np.full((1, 3), 2048))


def test_the_nan_scale(device):
    weights = Weights(MXFP4, np.full((3, 32), 2), np.array([[127], [134], [255]], np.uint8))
    values = wootz.dequantize(*weights.arrays(device), mode="mxfp4")
    assert_array_equal(read(values), np.repeat([[1], [128], [np.nan]], 32, 1))
    assert_array_equal(times_ones(device, weights, 32), [[32, 4096, np.nan]])


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("quantized_matmul", {"mode": "int4"}, ValueError, "mode is 'int4'; use 'affine'"),
        ("quantized_matmul", {"bits": 7}, ValueError, "bits is 7"),
        ("quantized_matmul", {"bits": 4.0}, TypeError, "bits is 4.0; pass a Python int"),
        ("quantized_matmul", {"group_size": 32}, ValueError, r"needs scales of shape \(8, 4\)"),
        ("quantized_matmul", {"transpose": False}, ValueError, "128 columns of x must match"),
        ("quantized_matmul", {"w": np.ones((8, 16), "f4")}, TypeError, "w has type float32"),
        ("gather_qmm", {"global_scale": 2.0}, ValueError, "only mode nvfp4"),
        ("gather_qmm", {"global_scale": "2"}, TypeError, "global_scale is a str"),
        ("gather_qmm", {"rhs_indices": np.array([1])}, IndexError, "rhs_indices"),
        ("dequantize", {"dtype": "int8"}, TypeError, "dtype is 'int8'"),
        ("dequantize", {"dtype": "float16", "out_dtype": "float32"}, TypeError, "pass only one"),
        ("quantize", {"w": np.ones((8, 40), "f4")}, ValueError, "not whole groups of 64"),
        ("quantize", {"out": (None, None)}, ValueError, r"pass \(w, scales, biases\)"),
        ("quantize", {"mode": "mxfp4", "out_dtype": "float16"}, ValueError, "omit it"),
    ],
)
def test_a_bad_call_names_its_cause(name, change, error, message):
    arguments = {"w": np.ones((8, 128), "f4")}
    if name != "quantize":
        arguments = dict(zip(("w", "scales", "biases"), wootz.quantize(**arguments), strict=True))
    if name.endswith(("matmul", "qmm")):
        arguments["x"] = np.ones((2, 128), "f4")
    with pytest.raises(error, match=f"^{name}: .*{message}"):
        getattr(wootz, name)(**arguments | change)
