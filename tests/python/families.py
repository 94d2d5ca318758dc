"""A call of each family of kernels, for tests of what holds for all of them.

A family takes a source of operands and a size, and gives a call that also takes keywords.
"""

from functools import partial
from zlib import crc32

import pytest
import torch

import wootz


class RandomOperands:
    """Normal values, so that a sum in another order has other bits."""

    def __init__(self, device, seed):
        self.device = device
        self.generator = torch.Generator().manual_seed(seed)

    def floats(self, *shape):
        return torch.randn(shape, generator=self.generator).bfloat16().to(self.device)

    def integers(self, end, *shape):
        return torch.randint(end, shape, generator=self.generator).to(self.device)

    def booleans(self, *shape):
        return (torch.rand(shape, generator=self.generator) < 0.7).to(self.device)


def fused(new, n):
    c, a, b = new.floats(2 * n), new.floats(2 * n, n), new.floats(n, 2 * n)
    return partial(wootz.addmm, c, a, b, activation="relu")


def split_k(new, n):
    return partial(wootz.matmul, new.floats(32, 32 * n), new.floats(32 * n, 24))


def repacked(new, n):
    return partial(wootz.matmul, new.floats(4 * n, 2 * n + 1), new.floats(2 * n + 1, 4 * n))


def gathered(new, n):
    a, b = new.floats(n, 1, 1, 64), new.floats(4, 64, n)
    return partial(wootz.gather_mm, a, b, rhs_indices=new.integers(4, n, 2))


def segmented(new, n):
    a, b = new.floats(n, 64).T, new.floats(n, n)
    return partial(wootz.segmented_mm, a, b, new.integers(n, 16, 2))


def masked(new, n):
    a, b, blocks = new.floats(n, n), new.floats(n, n), -(-n // 32)
    return partial(wootz.block_masked_mm, a, b, 32, mask_rhs=new.booleans(blocks, blocks))


def quantized(new, n):
    words, scales = new.integers(2**31, n, 4 * n).int(), new.floats(n, n // 2)
    return partial(wootz.quantized_matmul, new.floats(5, 32 * n), words, scales, -8 * scales)


def conv(new, n):
    channels_first = new.floats(1, 32, n // 8, n).permute(0, 2, 3, 1)
    return partial(wootz.conv2d, channels_first, new.floats(32, 3, 3, 32), padding=1)


def transposed_conv(new, n):
    """Its outputs have different numbers of taps, so a back end may compute them in parts."""
    channels_first = new.floats(1, 36, n // 8, n // 2).permute(0, 2, 3, 1)
    return partial(wootz.conv_transpose2d, channels_first, new.floats(32, 3, 3, 36), stride=2)


def attention(new, n):
    q, k, v = (new.floats(1, 2, n, 64) for _ in range(3))
    return partial(wootz.scaled_dot_product_attention, q, k, v, mask=new.booleans(n, n))


def split_decoding(new, n):
    q, k, v = new.floats(1, 4, 1, 64), new.floats(1, 1, 32 * n, 64), new.floats(1, 1, 32 * n, 64)
    return partial(wootz.scaled_dot_product_attention, q, k, v)


FAMILIES = [
    fused,
    split_k,
    repacked,
    gathered,
    segmented,
    masked,
    quantized,
    conv,
    transposed_conv,
    attention,
    split_decoding,
]
each_family = pytest.mark.parametrize("family", FAMILIES)


def call_of(family, device, seed=0):
    """On a GPU it is large enough for the plan that its name says."""
    return family(RandomOperands(device, seed), 96 if device == "cpu" else 512)


def checksums_of_all(device, seed):
    """Of each family's result. Seeds start with different ones, so that they compile at once."""
    first = seed % len(FAMILIES)
    results = {f.__name__: call_of(f, device, seed)() for f in FAMILIES[first:] + FAMILIES[:first]}
    return {name: crc32(x.cpu().view(torch.int16).numpy()) for name, x in results.items()}
