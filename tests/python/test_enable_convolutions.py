"""PyTorch's convolutions under `wootz.torch.enable()`."""

import random

import pytest
import torch
from torch.nn import functional

from beneath import DTYPES, assert_near, check, check_left_to_pytorch, on_wootz, scattered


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


def test_training_uses_pytorchs_backward_pass(device):
    x, weight = (
        torch.randn(s, device=device).requires_grad_() for s in [(2, 8, 9, 9), (8, 8, 3, 3)]
    )
    exact = functional.conv2d(x.double(), weight.double()).square().sum()
    with on_wootz("convolution"):
        gradients = torch.autograd.grad(functional.conv2d(x, weight).square().sum(), (x, weight))
    for found, wanted in zip(gradients, torch.autograd.grad(exact, (x, weight)), strict=True):
        assert_near(found, wanted)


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
