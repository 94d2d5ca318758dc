"""The functions of the extension, computed by `torch.ops.wootz`. `torch.compile` traces them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from wootz import _core
from wootz._arrays import dtype_name
from wootz._torch.operators import ops

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


def _is_foreign(argument: Any) -> bool:
    """Whether the dispatcher cannot take this argument, or would lose its tangent."""
    if isinstance(argument, (list, tuple)):
        return any(_is_foreign(item) for item in argument)
    if isinstance(argument, Tensor):
        return forward_ad.unpack_dual(argument).tangent is not None
    return hasattr(argument, "__dlpack__")


def _parse_dtype(op: str, dtype: Any) -> torch.dtype | None:
    if dtype is None or dtype in _DTYPES.values():
        return dtype  # type: ignore[no-any-return]
    name = dtype_name(dtype)
    if name not in _DTYPES:
        raise TypeError(f"{op}: out_dtype is {dtype!r}; use float32, float16 or bfloat16")
    return _DTYPES[name]


def _dispatched(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    """`_core.<name>`, from a `call` that takes the same arguments but for `out` and `stream`."""

    def function(*arguments: Any) -> Any:
        out, out_dtype, precision, stream = arguments[-4:]
        operands = arguments[:-4]
        if not torch.compiler.is_compiling() and (
            out is not None
            or stream is not None
            or torch._C._are_functorch_transforms_active()
            or _is_foreign(operands)
        ):
            return getattr(_core, name)(*arguments)
        if out is not None or stream is not None:
            raise ValueError(f"{name}: out and stream cannot be compiled; leave them out")
        return call(*operands, _parse_dtype(name, out_dtype), precision)

    return function


def _listed(option: int | Sequence[int]) -> list[int]:
    return list(option) if isinstance(option, (list, tuple)) else [option]  # type: ignore[list-item]


def _conv(axes: int, input: Tensor, weight: Tensor, *options: Any) -> Any:
    geometry = [_listed(option) for option in options[:3]]
    return getattr(ops, f"conv{axes}d")(input, weight, *geometry, *options[3:])


def _conv_transpose(axes: int, input: Tensor, weight: Tensor, *options: Any) -> Any:
    geometry = [_listed(option) for option in options[:4]]
    return getattr(ops, f"conv_transpose{axes}d")(input, weight, *geometry, *options[4:])


def _conv_general(input: Tensor, weight: Tensor, stride: Any, padding: Any, *options: Any) -> Any:
    padding = _listed(padding)
    lows, highs = padding if padding and isinstance(padding[0], (list, tuple)) else [padding] * 2
    geometry = [_listed(option) for option in (stride, lows, highs, *options[:2])]
    return ops.conv_general(input, weight, *geometry, *options[2:])


def _attention(
    q: Tensor, k: Tensor, v: Tensor, scale: Any, mask: Any, sinks: Any, window: Any, *options: Any
) -> Any:
    left, right = (None, None) if window is None else window
    if isinstance(mask, str):
        if mask != "causal":
            raise ValueError(
                f"scaled_dot_product_attention: mask is {mask!r}; use None, 'causal' or an array"
            )
        mask, right = None, 0 if right is None else min(right, 0)
    output, lse = ops.scaled_dot_product_attention(
        q, k, v, scale, mask, sinks, left, right, *options
    )
    return_lse = options[-3]
    return (output, lse) if return_lse else output


matmul = _dispatched("matmul", ops.matmul.default)
addmm = _dispatched("addmm", ops.addmm.default)
gather_mm = _dispatched("gather_mm", ops.gather_mm.default)
segmented_mm = _dispatched("segmented_mm", ops.segmented_mm.default)
block_masked_mm = _dispatched("block_masked_mm", ops.block_masked_mm.default)
conv = _dispatched("conv", _conv)
conv_transpose = _dispatched("conv_transpose", _conv_transpose)
conv_general = _dispatched("conv_general", _conv_general)
scaled_dot_product_attention = _dispatched("scaled_dot_product_attention", _attention)
merge_attention = _dispatched("merge_attention", ops.merge_attention.default)
