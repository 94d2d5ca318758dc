"""The operators on tensors without data: empty results of the right shape and type.

Each function gets the arguments of its operator in `torch.ops.wootz`, by name. Sizes may be
symbolic, which those of C++ cannot. Only what decides a shape is checked here.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wootz._conv import for_each_axis, span
from wootz._quantized import MODES
from wootz._scaled_mm import scale_counts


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


def matmul(a: Tensor, b: Tensor, out_dtype: Any, **_: Any) -> Tensor:
    return _result(_product_shape("matmul", a, b), out_dtype, a, b)


def addmm(c: Tensor, a: Tensor, b: Tensor, out_dtype: Any, **_: Any) -> Tensor:
    return _result(_product_shape("addmm", a, b), out_dtype, c, a, b)


def gather_mm(a: Tensor, b: Tensor, c: Tensor | None, out_dtype: Any, **given: Any) -> Tensor:
    own = {"lhs_indices": a.shape[:-2], "rhs_indices": b.shape[:-2], "c_indices": ()}
    batches = [batch if given[name] is None else given[name].shape for name, batch in own.items()]
    return _result(_product_shape("gather_mm", a, b, *batches), out_dtype, a, b, c)


def expert_layer(x: Tensor, ids: Tensor, **given: Any) -> tuple[Tensor, Tensor]:
    up, down = given["up"], given["down"]
    torch._check_value(
        (x.dim(), ids.dim(), up.dim(), down.dim()) == (2, 2, 3, 3),
        lambda: "expert_layer: x and ids must have two axes, and up and down three",
    )
    ordinary = [given[name] for name in ("up", "down") if given[name + "_scales"] is None]
    dtype = _result((), None, x, *ordinary).dtype
    result = x.new_empty((x.shape[0], down.shape[1]), dtype=given["out_dtype"] or dtype)
    if not given["return_projections"]:
        return result, x.new_empty(0, dtype=torch.float32)
    return result, x.new_empty((*ids.shape, up.shape[1]), dtype=dtype)


def segmented_mm(a: Tensor, b: Tensor, segments: Tensor, out_dtype: Any, **_: Any) -> Tensor:
    return _result(_product_shape("segmented_mm", a, b, segments.shape[:-1]), out_dtype, a, b)


def block_masked_mm(a: Tensor, b: Tensor, out_dtype: Any, **_: Any) -> Tensor:
    return _result(_product_shape("block_masked_mm", a, b), out_dtype, a, b)


def _bits_and_group(mode: str, bits: int | None, group_size: int | None) -> tuple[int, int]:
    torch._check_value(mode in MODES, lambda: f"mode is {mode!r}; use one of {list(MODES)}")
    return bits or MODES[mode].bits[0], group_size or MODES[mode].group_sizes[0]


def quantize(
    w: Tensor, mode: str, bits: Any, group_size: Any, out_dtype: Any, **_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    bits, group = _bits_and_group(mode, bits, group_size)
    *rows, columns = w.shape
    words = w.new_empty((*rows, columns * bits // 32), dtype=torch.uint32)
    if mode != "affine":
        scales = w.new_empty((*rows, columns // group), dtype=torch.uint8)
        return words, scales, w.new_empty(0, dtype=torch.float32)
    scales = _result((*rows, columns // group), out_dtype, w)
    return words, scales, torch.empty_like(scales)


def dequantize(
    w: Tensor, scales: Tensor, mode: str, bits: Any, group_size: Any, **given: Any
) -> Tensor:
    columns = w.shape[-1] * 32 // _bits_and_group(mode, bits, group_size)[0]
    default = scales.dtype if mode == "affine" else torch.bfloat16
    dtype = given["out_dtype"] or given.get("dtype") or default
    return w.new_empty((*w.shape[:-1], columns), dtype=dtype)


def _decoded(x: Tensor, transpose: bool, **given: Any) -> Tensor:
    """The right operand of a quantized product."""
    values = dequantize(out_dtype=x.dtype, **given)
    return values.mT if transpose else values


def quantized_matmul(x: Tensor, c: Tensor | None, out_dtype: Any, **given: Any) -> Tensor:
    return _result(_product_shape("quantized_matmul", x, _decoded(x, **given)), out_dtype, x, c)


def gather_qmm(x: Tensor, out_dtype: Any, **given: Any) -> Tensor:
    return gather_mm(x, _decoded(x, **given), out_dtype=out_dtype, **given)


def quantize_fp8(x: Tensor, block_rows: Any, block_columns: Any, **_: Any) -> tuple[Tensor, Tensor]:
    block = block_rows, block_columns
    torch._check_value(
        x.dim() >= 2 and set(block) <= {1, 128, None},
        lambda: (
            f"quantize_fp8: x has shape {tuple(x.shape)} and block is {block}; pass a matrix, "
            "and extents of 1, 128 or None"
        ),
    )
    scales = x.new_empty(scale_counts(x.shape, block), dtype=torch.float32)
    return x.new_empty(x.shape, dtype=torch.float8_e4m3fn), scales


def scaled_mm(a: Tensor, b: Tensor, a_scales: Tensor | None, **given: Any) -> Tensor:
    dtype = a.dtype if a_scales is None else torch.bfloat16
    return gather_mm(a.to(dtype), b.to(dtype), **given)


def _per_axis(input: Tensor, weight: Tensor, *options: Sequence[int]) -> "zip[tuple[int, ...]]":
    """For each spatial axis: its samples, its taps, and the value of each option."""
    axes = input.dim() - 2
    values = [for_each_axis(option, axes) for option in options]
    torch._check_value(
        all(len(value) == axes for value in (weight.shape[1:-1], *values)),
        lambda: f"input has {axes} spatial axes, so weight and each option must have as many",
    )
    return zip(input.shape[1:-1], weight.shape[1:-1], *values, strict=True)


def conv_general(input: Tensor, weight: Tensor, out_dtype: Any, **given: Any) -> Tensor:
    geometry = "stride", "padding_low", "padding_high", "kernel_dilation", "input_dilation"
    axes = _per_axis(input, weight, *(given[name] for name in geometry))
    for step in given["stride"]:
        torch._check_value(step > 0, lambda: "stride must be 1 or more")
    extents = [
        (span(samples, sample_gap) + low + high - span(taps, tap_gap)) // step + 1
        for samples, taps, step, low, high, tap_gap, sample_gap in axes
    ]
    return _result((input.shape[0], *extents, weight.shape[0]), out_dtype, input, weight)


def conv(padding: Sequence[int], dilation: Sequence[int], **given: Any) -> Tensor:
    sides: dict[str, Any] = {"padding_low": padding, "padding_high": padding}
    return conv_general(kernel_dilation=dilation, input_dilation=[1], **given | sides)


def conv_transpose(input: Tensor, weight: Tensor, out_dtype: Any, **given: Any) -> Tensor:
    geometry = "stride", "padding", "dilation", "output_padding"
    axes = _per_axis(input, weight, *(given[name] for name in geometry))
    extents = [
        span(samples, step) + span(taps, tap_gap) - 1 - 2 * dropped + added
        for samples, taps, step, dropped, tap_gap, added in axes
    ]
    return _result((input.shape[0], *extents, weight.shape[0]), out_dtype, input, weight)


def _attended(q: Tensor, k: Tensor, v: Tensor, out_dtype: Any) -> Tensor:
    caches = (x for x in (k, v) if x.dtype != torch.float8_e4m3fn)
    return _result((*q.shape[:-1], v.shape[-1]), out_dtype, q, *caches)


def scaled_dot_product_attention(
    q: Tensor, k: Tensor, v: Tensor, return_lse: bool, out_dtype: Any, **_: Any
) -> tuple[Tensor, Tensor]:
    output = _attended(q, k, v, out_dtype)
    return output, q.new_empty(q.shape[:-1] if return_lse else (0,), dtype=torch.float32)


def varlen_attention(
    q: Tensor, k: Tensor, v: Tensor, return_lse: bool, out_dtype: Any, **_: Any
) -> tuple[Tensor, Tensor]:
    output = _attended(q, k, v, out_dtype)
    return output, q.new_empty(
        (q.shape[1], q.shape[0]) if return_lse else (0,), dtype=torch.float32
    )


def merge_attention(outputs: Sequence[Tensor], out_dtype: Any, **_: Any) -> tuple[Tensor, Tensor]:
    output = _result(outputs[0].shape, out_dtype, *outputs)
    return output, output.new_empty(output.shape[:-1], dtype=torch.float32)
