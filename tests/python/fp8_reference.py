"""8-bit operands, and the float64 values that they stand for."""

import torch

import wootz


def decoded(codes, scales):
    scales = scales.double()[(None,) * (codes.dim() - scales.dim())]
    for axis in range(-min(codes.dim(), 2), 0):
        if scales.shape[axis] not in (1, codes.shape[axis]):
            scales = scales.repeat_interleave(128, axis).narrow(axis, 0, codes.shape[axis])
    return codes.double() * scales


def coded(shape, block, device="cpu"):
    """Codes, and scales that differ by up to 2^8."""
    codes, scales = wootz.quantize_fp8(torch.randn(shape), block)
    return codes.to(device), (scales * (8 * torch.rand_like(scales) - 4).exp2()).to(device)


def coded_weights(shape, block, device="cpu"):
    """Stored as `shape`, which is `(..., N, K)`, and seen as `(..., K, N)`."""
    return tuple(x.mT for x in coded(shape, block, device))


def assert_within_its_terms(result, exact, magnitudes, rounding=0.0):
    """Hopper's sums of 8-bit products keep about 13 bits."""
    bound = (rounding + (2**-10 if result.is_cuda else 2**-19)) * magnitudes
    assert result.shape == exact.shape
    assert ((result - exact).abs() <= bound + torch.finfo(result.dtype).eps * exact.abs()).all()
