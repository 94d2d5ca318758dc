"""The operators on tensors without data: empty results of the right shape and type.

Each function has the arguments of its operator in `torch.ops.wootz`. Sizes may be symbolic. Only
what decides a shape is checked here; the rest is checked when the operator runs on data.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def _result(shape: Sequence[int], out_dtype: torch.dtype | None, *operands: Any) -> Tensor:
    first: Tensor = operands[0]
    dtype = first.dtype
    for operand in operands:
        if operand is not None:
            dtype = torch.promote_types(dtype, operand.dtype)
    return first.new_empty(shape, dtype=out_dtype or dtype)


def _product_shape(op: str, a: Tensor, b: Tensor, *batches: Sequence[int]) -> tuple[int, ...]:
    def describe() -> str:
        return f"{op}: a has shape {tuple(a.shape)} and b {tuple(b.shape)}; they must share K"

    torch._check_value(a.dim() > 0 and b.dim() > 0, describe)
    torch._check_value(a.shape[-1] == b.shape[-min(b.dim(), 2)], describe)
    batch = torch.broadcast_shapes(*(batches or (a.shape[:-2], b.shape[:-2])))
    return (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])


def matmul(a: Tensor, b: Tensor, out_dtype: torch.dtype | None, precision: str) -> Tensor:
    return _result(_product_shape("matmul", a, b), out_dtype, a, b)


def addmm(c: Tensor, a: Tensor, b: Tensor, *options: Any) -> Tensor:
    return _result(_product_shape("addmm", a, b), options[-2], c, a, b)


def gather_mm(
    a: Tensor,
    b: Tensor,
    lhs_indices: Tensor | None,
    rhs_indices: Tensor | None,
    sorted_indices: bool,
    c: Tensor | None,
    c_indices: Tensor | None,
    *options: Any,
) -> Tensor:
    batches = (
        a.shape[:-2] if lhs_indices is None else lhs_indices.shape,
        b.shape[:-2] if rhs_indices is None else rhs_indices.shape,
        () if c_indices is None else c_indices.shape,
    )
    return _result(_product_shape("gather_mm", a, b, *batches), options[-2], a, b, c)


def segmented_mm(a: Tensor, b: Tensor, segments: Tensor, *options: Any) -> Tensor:
    return _result(_product_shape("segmented_mm", a, b, segments.shape[:-1]), options[-2], a, b)


def block_masked_mm(a: Tensor, b: Tensor, *options: Any) -> Tensor:
    return _result(_product_shape("block_masked_mm", a, b), options[-2], a, b)


def _per_axis(input: Tensor, weight: Tensor, *options: Sequence[int]) -> "zip[tuple[int, ...]]":
    """For each spatial axis: its samples, its taps, and the value of each option."""
    axes = input.dim() - 2
    values = [list(option) * axes if len(option) == 1 else option for option in options]
    torch._check_value(
        all(len(value) == axes for value in (weight.shape[1:-1], *values)),
        lambda: f"input has {axes} spatial axes, so weight and each option must have as many",
    )
    return zip(input.shape[1:-1], weight.shape[1:-1], *values, strict=True)


def _span(count: int, dilation: int) -> int:
    return 0 if count == 0 else (count - 1) * dilation + 1


def conv_general(
    input: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding_low: Sequence[int],
    padding_high: Sequence[int],
    kernel_dilation: Sequence[int],
    input_dilation: Sequence[int],
    *options: Any,
) -> Tensor:
    geometry = stride, padding_low, padding_high, kernel_dilation, input_dilation
    extents = [
        (_span(samples, sample_gap) + low + high - _span(taps, tap_gap)) // step + 1
        for samples, taps, step, low, high, tap_gap, sample_gap in _per_axis(
            input, weight, *geometry
        )
    ]
    return _result((input.shape[0], *extents, weight.shape[0]), options[-2], input, weight)


def conv(
    input: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    *options: Any,
) -> Tensor:
    return conv_general(input, weight, stride, padding, padding, dilation, [1], *options)


def conv_transpose(
    input: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
    *options: Any,
) -> Tensor:
    extents = [
        _span(samples, step) + _span(taps, tap_gap) - 1 - 2 * dropped + added
        for samples, taps, step, dropped, tap_gap, added in _per_axis(
            input, weight, stride, padding, dilation, output_padding
        )
    ]
    return _result((input.shape[0], *extents, weight.shape[0]), options[-2], input, weight)


def scaled_dot_product_attention(
    q: Tensor, k: Tensor, v: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    return_lse, out_dtype, _ = options[-3:]
    output = _result((*q.shape[:-1], v.shape[-1]), out_dtype, q, k, v)
    return output, q.new_empty(q.shape[:-1] if return_lse else (0,), dtype=torch.float32)


def merge_attention(
    outputs: Sequence[Tensor], lses: Sequence[Tensor], out_dtype: torch.dtype | None, precision: str
) -> tuple[Tensor, Tensor]:
    output = _result(outputs[0].shape, out_dtype, *outputs)
    return output, output.new_empty(output.shape[:-1], dtype=torch.float32)
