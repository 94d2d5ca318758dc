"""Other libraries' 8-bit products. Each function lays out the operands, and returns the call.

Weights are `(..., N, K)`, with a scale for each row or for each 128 x 128 block.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import wootz
from wootz._bench.libraries import Array
from wootz._bench.quantized_peers import humming_call, humming_layer
from wootz._scaled_mm import SCALE_BLOCK

PACKAGES = {"cublas": "torch", "deepgemm": "deep_gemm", "humming": "humming"}


def _by_columns(scales: Array) -> Array:
    """Each column starts at a multiple of 16 bytes."""
    rows, columns = scales.shape
    return scales.new_empty(columns, -(-rows // 4) * 4).T[:rows].copy_(scales)


def cublas(a: Array, w: Array, w_scales: Array, a_scales: Array) -> Callable[[], Array]:
    torch = import_module("torch")
    if a_scales.shape[1] > 1:
        a_scales = _by_columns(a_scales)
    return partial(torch._scaled_mm, a, w.T, a_scales, w_scales.T, out_dtype=torch.bfloat16)


def deepgemm(a: Array, w: Array, w_scales: Array, a_scales: Array) -> Callable[[], Array]:
    torch, multiply = import_module("torch"), import_module("deep_gemm").fp8_gemm_nt
    left = a, _by_columns(a_scales)

    def call() -> Array:
        out = a.new_empty(len(a), len(w), dtype=torch.bfloat16)
        multiply(left, (w, w_scales), out, compiled_dims="nk")
        return out

    return call


def deepgemm_experts(
    x: Array, w: Array, w_scales: Array, ids: Array, _ends: Array
) -> Callable[[], Array]:
    """It needs rows sorted by expert and padded to whole tiles, and has no quantizing kernel."""
    torch, package = import_module("torch"), import_module("deep_gemm")
    tile = package.get_mk_alignment_for_contiguous_layout()
    rows, ids = x.view(-1, x.shape[-1]), ids.flatten()
    counts = ids.bincount(minlength=len(w))
    padding = -counts % tile
    sorted_ids, order = ids.sort()
    positions = torch.arange(len(ids), device=x.device)
    places = torch.empty_like(order)
    places[order] = positions + (padding.cumsum(0) - padding)[sorted_ids]
    experts = torch.repeat_interleave(counts + padding).int()
    sources = order.new_zeros(len(experts))
    sources[places] = positions // (len(ids) // len(rows))

    def call() -> Array:
        codes, scales = wootz.quantize_fp8(rows)
        codes = codes.view(torch.int32).index_select(0, sources).view(codes.dtype)
        out = rows.new_empty(len(sources), w.shape[1])
        left = codes, scales.T.index_select(1, sources).T
        package.m_grouped_fp8_gemm_nt_contiguous(left, (w, w_scales), out, experts)
        return out.index_select(0, places)

    return call


def humming(a: Array, w: Array, w_scales: Array, a_scales: Array = None) -> Callable[[], Array]:
    call = humming_call(_humming_layer(w, w_scales, a_scales is None), a)
    return partial(call, input_scale=a_scales)


def humming_experts(
    weights_only: bool, x: Array, w: Array, w_scales: Array, ids: Array, _ends: Array
) -> Callable[[], Array]:
    return humming_call(_humming_layer(w, w_scales, weights_only), x, ids)


def _humming_layer(w: Array, scales: Array, weights_only: bool) -> Any:
    torch = import_module("torch")
    inputs: dict[str, Any] = {"dtype": "float8e4m3"}
    weights = dict(inputs)
    if scales.shape[-2] != w.shape[-2]:
        weights["group_size"] = inputs["group_size"] = SCALE_BLOCK
        if weights_only:  # As its own reader of checkpoints does.
            scales = scales.repeat_interleave(SCALE_BLOCK, -2)[..., : w.shape[-2], :]
        else:
            weights["group_size_n"] = SCALE_BLOCK
    tensors = {"weight": w.view(torch.int32), "weight_scale": scales}
    formats = weights, None if weights_only else inputs
    return humming_layer(tensors, w.shape[-1], torch.bfloat16, *formats)
