"""Calls that are long enough to claim their tiles, alone and beside another stream's kernel."""

from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import wootz

# The portable path has a block for each tile.
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("_hopper")]


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def product(m=5000, n=4104, k=3000, layout=lambda x: x):
    a, b = layout(normal(m, k)), normal(n, k).T
    return partial(wootz.matmul, a, b), a.double() @ b.double()


def transposed_product():
    return product(layout=lambda x: x.T.contiguous().T)


def short_sums():
    return product(120000, 1536, 40)


def long_rows():
    return product(3, 70000, 3072)


def product_with_c():
    c, a, b = normal(4100, 8200), normal(4100, 2048), normal(2048, 8200)
    return partial(wootz.addmm, c, a, b, beta=8), 8 * c.double() + a.double() @ b.double()


def segments_that_are_mostly_empty():
    a, b = normal(65536, 1024).T, normal(65536, 2048)
    ends = [0] * 5 + [10000, 10001] + [10001] * 5 + [65536] * 3
    bounds = list(zip([0, *ends], ends, strict=False))
    expected = torch.stack([a[:, i:j].double() @ b[i:j].double() for i, j in bounds])
    return partial(wootz.segmented_mm, a, b, torch.tensor(bounds, device="cuda")), expected


def gathered_rows():
    a, b = normal(6000, 1, 512), normal(7, 512, 2048)
    indices = torch.randint(7, (6000,), device="cuda")
    expected = (a[:, 0].double() @ b.double())[indices, torch.arange(6000), None]
    return partial(wootz.gather_mm, a, b, rhs_indices=indices), expected


def quantized_product():
    x, weights = normal(2000, 4096), wootz.quantize(normal(8192, 4096))
    expected = x.double() @ wootz.dequantize(*weights, dtype=torch.float32).double().T
    return partial(wootz.quantized_matmul, x, *weights), expected


def convolution():
    x, weight = normal(64, 60, 60, 128), normal(320, 3, 3, 128)
    planes = (each.double().movedim(-1, 1) for each in (x, weight))
    expected = functional.conv2d(*planes, padding=1).movedim(1, -1)
    return partial(wootz.conv2d, x, weight, padding=1), expected


def attention(mask=None):
    q, k, v = (normal(5, 24, 1500, 128) for _ in range(3))
    attend = partial(functional.scaled_dot_product_attention, is_causal=bool(mask))
    entries = zip(q.double(), k.double(), v.double(), strict=True)
    expected = torch.stack([attend(*entry) for entry in entries])
    return partial(wootz.scaled_dot_product_attention, q, k, v, mask=mask), expected


def causal_attention():
    return attention("causal")


@pytest.mark.parametrize(
    "case",
    [
        *(product, transposed_product, short_sums, long_rows, product_with_c),
        *(segments_that_are_mostly_empty, gathered_rows, quantized_product, convolution),
        *(attention, causal_attention),
    ],
)
def test_every_tile_is_done_whichever_blocks_start(case, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    call, expected = case()
    alone, beside = (torch.full_like(expected, torch.nan, dtype=torch.bfloat16) for _ in range(2))
    call(out=alone)
    assert (alone - expected).abs().max() <= 2**-7 * expected.abs().max()
    with import_module("busy_card").holding(21, 0.01):
        call(out=beside)
    assert torch.equal(alone, beside)
