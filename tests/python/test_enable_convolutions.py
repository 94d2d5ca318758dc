"""PyTorch's convolutions under `wootz.torch.enable()`."""

import random

import pytest
import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from beneath import (
    DTYPES,
    assert_near,
    check,
    check_left_to_pytorch,
    in_float64,
    layout,
    on_wootz,
    poison,
    scattered,
)

backward = torch.ops.aten.convolution_backward


@pytest.fixture(autouse=True)
def _without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def draw(rng, axes, transposed, dtype, device):
    def each(*values):
        return [rng.choice(values) for _ in range(axes)]

    def tensor(*shape):
        x = scattered(rng, shape, dtype, device)
        last = x.movedim(1, -1).contiguous().movedim(-1, 1)
        return rng.choice([x, last, x.contiguous()])

    groups, channels, filters = rng.choice([1, 1, 2, 8]), rng.choice([1, 3, 8]), rng.choice([1, 8])
    taps, stride, dilation = each(1, 2, 3), each(1, 2), each(1, 1, 2)
    extents = [(t - 1) * d + rng.choice([1, 3, 6]) for t, d in zip(taps, dilation, strict=True)]
    padding = [rng.randrange((t + 1) // 2) for t in taps]
    extra = [rng.randrange(s) if transposed else 0 for s in stride]
    x = tensor(rng.choice([1, 2]), groups * channels, *extents)
    first = (groups * channels, filters) if transposed else (groups * filters, channels)
    weight = tensor(*first, *taps)
    bias = rng.choice([None, scattered(rng, [groups * filters], dtype, device)])
    return x, weight, bias, stride, padding, dilation, transposed, extra, groups


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_any_geometry_and_layout(device, axes, transposed, dtype):
    rng = random.Random(f"{axes} {transposed} {dtype}")
    for _ in range(4 if device == "cuda" else 40):
        check("convolution", torch.convolution, *draw(rng, axes, transposed, dtype, device))


def test_a_permuted_image_gives_pytorchs_memory_format(device):
    x = torch.rand(8, 8, 3, device=device).permute(2, 0, 1)[None]
    weight = torch.randn(4, 3, 3, 3, device=device)
    for image in x, x.clone(memory_format=torch.channels_last):
        check("convolution", functional.conv2d, image, weight)
        with torch.backends.cudnn.flags(enabled=False):  # This also allows TF32 in cuDNN.
            check("convolution", functional.conv2d, image, weight)


def test_the_strides_of_single_elements_can_decide_the_format(device):
    x, weight = torch.randn(2, 8, 1, 1, device=device), torch.randn(8, 8, 3, 3, device=device)
    for strides in (8, 1, 8, 8), (8, 1, 1, 1), (8, 1, 0, 0), (8, 1, 8, 8):
        check("convolution", functional.conv2d, x.as_strided(x.shape, strides), weight, padding=2)


def backward_arguments(rng, *layer, wanted=(True, True, True)):
    x, weight, _, *options = layer
    result = torch.convolution(*layer)
    g = scattered(rng, result.shape, x.dtype, x.device)
    return rng.choice([g, g.clone(), result.copy_(g)]), x, weight, [g.shape[1]], *options, wanted


def stock_gradients(*arguments):
    """None if PyTorch fails, as its CPU kernel for emulated types does on a few weights."""
    try:
        return backward(*arguments)
    except RuntimeError as error:
        if "grad_weight must be contiguous" not in str(error):
            raise
        return None


def check_backward(*arguments):
    stock = stock_gradients(*arguments)
    poison(stock)
    with on_wootz("convolution_backward"):
        found = backward(*arguments)
    exact = backward(
        *tree_map_only(torch.Tensor, lambda x: x.cpu().double().contiguous(), arguments)
    )
    # cuDNN's strides follow no rule when those of an operand fit both formats.
    fit_both = any(1 in (x.shape[1], x.shape[2:].numel()) for x in arguments[:3])
    for i, (ours, right, is_wanted) in enumerate(zip(found, exact, arguments[-1], strict=True)):
        if is_wanted:
            assert stock is None or layout(ours) == layout(stock[i]) or (ours.is_cuda and fit_both)
            assert_near(ours.cpu(), right)
        else:
            assert ours is None


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_gradients_of_any_geometry_and_layout(device, axes, transposed):
    rng = random.Random(f"{axes} {transposed}")
    for dtype in DTYPES * (1 if device == "cuda" else 30):
        wanted = [device == "cuda" or rng.random() < 0.7 for _ in range(3)]
        layer = draw(rng, axes, transposed, dtype, device)
        check_backward(*backward_arguments(rng, *layer, wanted=wanted))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_gradients_have_pytorchs_memory_format(device, memory_format, transposed):
    x, weight = (
        torch.randn(shape, device=device).bfloat16().contiguous(memory_format=memory_format)
        for shape in [(2, 16, 9, 9), (16, 16, 3, 3)]
    )
    check_backward(x, x, weight, [16], [1], [1], [1], transposed, [0], 1, [True] * 3)


@pytest.mark.parametrize("convolve", [functional.conv2d, functional.conv_transpose2d])
def test_training_with_a_penalty_on_gradients(device, convolve):
    def gradients(*operands):
        leaves = [x.requires_grad_() for x in operands]
        loss = convolve(*leaves, stride=2, groups=2).square().mean()
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        return *first, *torch.autograd.grad(sum(x.square().sum() for x in first), leaves)

    operands = [torch.randn(shape, device=device) for shape in [(2, 8, 9, 9), (8, 4, 3, 3), 8]]
    exact = gradients(*in_float64(operands))
    with on_wootz("convolution", "convolution_backward"):
        found = gradients(*operands)
    for ours, right in zip(found, exact, strict=True):
        assert_near(ours, right)


def test_the_overloads_with_out_write_it(device):
    x, weight = torch.randn(2, 8, 9, 9, device=device), torch.randn(8, 8, 3, 3, device=device)
    options = [1], [1], [1], False, [0], 1
    gradient_arguments = x, x, weight, [8], *options, [True] * 3
    out, *gradients = (torch.full_like(each, torch.nan) for each in (x, x, weight, x[0, :, 0, 0]))
    with on_wootz("convolution", "convolution_backward"):
        torch.ops.aten.convolution(x, weight, None, *options, out=out)
        backward(*gradient_arguments, **{f"out{i}": each for i, each in enumerate(gradients)})
    assert_near(out, torch.convolution(x.double(), weight.double(), None, *options))
    for found, right in zip(gradients, backward(*in_float64(gradient_arguments)), strict=True):
        assert_near(found, right)


@pytest.mark.gpu
def test_gradients_follow_the_tf32_setting(monkeypatch):
    x = torch.full((8, 64, 32, 32), 1 + 2**-16, device="cuda")
    weight = torch.ones(64, 64, 3, 3, device="cuda")
    arguments = x, x, weight, None, [1], [1], [1], False, [0], 1, [True, False, False]
    for allows, expected in (False, 576 * (1 + 2**-16)), (True, 576):
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allows)
        with on_wootz("convolution_backward"):
            found = backward(*arguments)[0][0, 0, 5, 5].item()
        assert found == pytest.approx(expected, rel=2**-18)


@pytest.mark.parametrize("transposed", [False, True])
def test_unusual_and_invalid_backward_calls_stay_with_pytorch(device, transposed):
    x, weight = torch.ones(2, 4, 6, 6, device=device), torch.ones(4, 4, 1, 1, device=device)
    for tensors, stride, groups in [
        ((x[0], x, weight), 1, 1),
        ((x, x, weight), 0, 1),
        ((x, x, weight), 1, 3),
        ((x[:0], x[:0], weight), 1, 1),
        (in_float64((x, x, weight)), 1, 1),
    ]:
        options = [stride], [0], [1], transposed, [0], groups, [True] * 3
        check_left_to_pytorch(backward, *tensors, [4], *options)


def test_unusual_and_invalid_calls_stay_with_pytorch(device):
    x, weight = torch.randn(2, 4, 6, 6, device=device), torch.randn(4, 4, 3, 3, device=device)
    for arguments, options in [
        ((x, weight), {"padding": -1}),
        ((x, weight), {"stride": 0}),
        ((x, weight), {"dilation": 0}),
        ((x, weight), {"groups": 0}),
        ((x, weight), {"groups": 2}),
        ((x, weight), {"dilation": 4}),
        ((x, weight.half()), {}),
        ((x, weight, x[0, :, 0, 0].half()), {}),
        ((x, weight, x[0, :1, 0, 0]), {}),
        ((x[:0], weight), {}),
        ((x.double(), weight.double()), {}),
    ]:
        check_left_to_pytorch(functional.conv2d, *arguments, **options)
    wide = torch.randn(8, 3, 3, 8, device=device).bfloat16().permute(0, 3, 1, 2)
    check_left_to_pytorch(functional.conv2d, wide, wide, stride=0)
    check_left_to_pytorch(functional.conv_transpose2d, x, weight, output_padding=1)
    check_left_to_pytorch(functional.conv_transpose2d, x, weight, padding=5)
    check_left_to_pytorch(functional.conv1d, x[0, ..., :2].mT, weight[:, :2, 0], stride=0)
