"""`torch._scaled_mm` under `enable()`."""

import pytest
import torch

import wootz.torch
from beneath import check_left_to_pytorch, layout, on_wootz
from fp8_reference import assert_within_its_terms, coded, coded_weights, decoded

TENSORS, ROWS, BLOCKS = [(None, None)] * 2, [(1, None)] * 2, [(1, 128), (128, 128)]


def operands(blocks, device, m=20, n=256, k=512):
    if device == "cuda" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("these are the scales that PyTorch takes on Hopper")
    a, a_scales = coded((m, k), blocks[0], device)
    b, b_scales = coded_weights((n, k), blocks[1], device)
    return a, b, a_scales.T.contiguous().T, b_scales


@pytest.mark.parametrize(
    ("blocks", "dtype", "has_bias"),
    [
        (TENSORS, torch.float32, False),
        (TENSORS, torch.float16, True),
        (ROWS, torch.bfloat16, True),
        (BLOCKS, torch.bfloat16, False),
    ],
)
def test_it_gives_what_stock_gives(device, blocks, dtype, has_bias):
    a, b, a_scales, b_scales = given = operands(blocks, device)
    bias = torch.randn(256, dtype=dtype, device=device) if has_bias else None
    out = torch.empty(20, 256, dtype=dtype, device=device)
    with on_wootz("_scaled_mm"):
        result = torch._scaled_mm(*given, bias, out_dtype=dtype)
        assert torch._scaled_mm(*given, bias, out_dtype=dtype, out=out).equal(result)
    x, w = decoded(a, a_scales), decoded(b, b_scales)
    assert_within_its_terms(result, x @ w + (bias if has_bias else 0), x.abs() @ w.abs())
    assert layout(result) == layout(out)
    if device == "cuda" or blocks is TENSORS:  # Not every version has the others on a CPU.
        assert layout(result) == layout(torch._scaled_mm(*given, bias, out_dtype=dtype))


@pytest.mark.parametrize(
    "change",
    [
        lambda a, b: {"use_fast_accum": True},
        lambda a, b: {"scale_result": torch.ones((), device=a.device)},
        lambda a, b: {"input": a.to(torch.float8_e5m2)},
        lambda a, b: {"input": a[:, :256]},
        lambda a, b: {"mat2": b.contiguous()},
        lambda a, b: {"mat2": b[:, :7]},
        lambda a, b: {"scale_a": torch.ones(3, 1, device=a.device)},
        lambda a, b: {"scale_a": torch.ones((), device=a.device).half()},
        lambda a, b: {"bias": torch.ones(1, device=a.device).bfloat16()},
    ],
)
def test_the_rest_stays_with_pytorch(device, change):
    names = "input", "mat2", "scale_a", "scale_b"
    given = dict(zip(names, operands(TENSORS, device), strict=True))
    given |= change(given["input"], given["mat2"])
    check_left_to_pytorch(torch._scaled_mm, **given, out_dtype=torch.bfloat16)


def test_a_cpu_keeps_pytorchs_kernel():
    wootz.torch.report(clear=True)
    with wootz.torch.enable():
        torch._scaled_mm(*operands(TENSORS, "cpu"), out_dtype=torch.float32)
    assert [row.reason for row in wootz.torch.report().rows if row.operator == "_scaled_mm"] == [
        "not yet timed on this kind of processor"
    ]
