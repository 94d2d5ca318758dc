"""Keys and values in float8_e4m3fn. The C++ tests have their random shapes and strides."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import wootz
import wootz.torch
from wootz import scaled_dot_product_attention as attention

FP8 = torch.float8_e4m3fn


def operands(device, dtype=torch.bfloat16):
    q = torch.randn(2, 4, 5, 32, device=device).to(dtype)
    return q, *torch.randn(2, 2, 2, 90, 32, device=device).to(FP8)


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("is_paged", [False, True])
@pytest.mark.parametrize("as_arrays", [False, True])
def test_no_path_loses_the_scales(device, queries, is_paged, as_arrays):
    q, k, v = (torch.zeros(1, 1, rows, 16, device=device) for rows in (queries, 2, 2))
    q[..., 0], k[:, :, 1, 0], v[:, :, 1] = 1, 4, 8
    scale = partial(torch.tensor, device=device) if as_arrays else float
    options = {"scale": math.log(3), "k_scale": scale(0.25), "v_scale": scale(0.5)}
    if is_paged:
        k, v = (x.transpose(0, 2).flip(0) for x in (k, v))
        options["page_table"] = torch.tensor([[1, 0]], device=device)
        options["kv_lengths"] = torch.tensor([2], device=device)
    result = attention(q.bfloat16(), k.to(FP8), v.to(FP8), **options)
    assert_close(result, torch.full_like(q, 3, dtype=torch.bfloat16))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_every_code_keeps_its_value(device, dtype):
    v = torch.arange(256, dtype=torch.uint8, device=device).view(FP8).view(2, 1, 1, 128)
    q = torch.zeros(v.shape, dtype=dtype, device=device)
    assert_close(attention(q, q.to(FP8), v), v.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_scales_for_each_head_in_a_packed_call(device):
    q, k, v = operands(device, torch.float32)
    k_scale, v_scale = torch.tensor([[0.5, -0.2], [3.0, 0.1]], device=device)
    decoded = (x.double() * scale[:, None, None] for x, scale in ((k, k_scale), (v, v_scale)))
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.double(), *decoded, enable_gqa=True
    )
    q, k, v, expected = (x.transpose(1, 2).flatten(0, 1) for x in (q, k, v, expected))
    offsets = torch.arange(3, device=device)
    result = wootz.varlen_attention(
        q, k, v, 5 * offsets, 90 * offsets, k_scale=k_scale, v_scale=v_scale
    )
    assert_close(result, expected.float())


def test_numpy_arrays():
    q, k, v = operands("cpu", torch.float32)
    codes = (x.view(torch.uint8).numpy().view(ml_dtypes.float8_e4m3fn) for x in (k, v))
    result = attention(q.numpy(), *codes, k_scale=np.float32(2), v_scale=np.ones(2, np.float32))
    assert np.array_equal(result, attention(q, k, v, k_scale=2))


def test_compiled_calls_and_autocast(device):
    q, k, v = operands(device)
    call = partial(attention, k_scale=0.5, v_scale=torch.full((1,), 2.0, device=device))
    expected = call(q, k, v)
    assert torch.equal(torch.compile(call, backend="aot_eager", fullgraph=True)(q, k, v), expected)
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(call(q.float(), k, v), expected)


def test_a_gradient_is_refused(device):
    q, k, v = operands(device)
    result = attention(q.requires_grad_(), k, v, k_scale=0.5)
    with pytest.raises(NotImplementedError, match="8-bit cache has no backward pass"):
        result.sum().backward()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"k_scale": math.inf}, ValueError, "k_scale is inf"),
        ({"v_scale": torch.ones(3)}, ValueError, r"v_scale has shape \(3,\).*\(2,\)"),
        ({"k_scale": torch.ones(2).half()}, TypeError, "k_scale has type float16.*float32"),
        ({"k_scale": "big"}, TypeError, "k_scale"),
    ],
)
def test_bad_scales_are_named(options, error, words):
    with pytest.raises(error, match=words):
        attention(*operands("cpu"), **options)


def test_only_caches_have_8_bits_and_scales():
    q, k, v = operands("cpu")
    with pytest.raises(TypeError, match="q has type float8_e4m3fn"):
        attention(q.to(FP8), k, v)
    with pytest.raises(ValueError, match=r"v_scale is for a float8_e4m3fn cache.*bfloat16"):
        attention(q, k, v.bfloat16(), v_scale=0.5)
