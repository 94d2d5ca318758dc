"""The functions of the extension, computed by `torch.ops.wootz`. `torch.compile` traces them."""

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from wootz import _core
from wootz._arrays import dtype_name
from wootz._torch.eager import only_the_extension_takes
from wootz._torch.operators import DECLARATIONS, ops

_DTYPES = {name: getattr(torch, name) for name in _core.operand_types}


def _operator(name: str) -> Callable[..., Any]:
    """`ops.<name>`, but for the dispatcher's leniency with numbers and with meta tensors."""
    op = getattr(ops, name).default
    options = [
        (place, each.name, Integral if "int" in str(each.type) else Real)
        for place, each in enumerate(op._schema.arguments[:-2])
        if "int" in str(each.type) or "float" in str(each.type)
    ]

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return op(*arguments)
        if isinstance(arguments[0], Tensor) and not arguments[0].is_meta:
            for option, value in zip(DECLARATIONS[name].names, arguments, strict=True):
                if isinstance(value, Tensor) and value.is_meta:
                    raise ValueError(f"{name}: {option} is on meta, but the first operand is not")
        for place, option, kind in options:
            for value in _listed(arguments[place]):
                if not isinstance(value, kind | torch.SymInt | torch.SymFloat | None):
                    wanted = "int" if kind is Integral else "float"
                    raise TypeError(f"{name}: {option} is {value!r}; pass a Python {wanted}")
        return op(*arguments)

    return call


_OPERATORS = {name: _operator(name) for name in DECLARATIONS}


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
        if not torch.compiler.is_compiling() and only_the_extension_takes(arguments):
            return getattr(_core, name)(*arguments)
        if out is not None or stream is not None:
            raise ValueError(f"{name}: out and stream cannot be compiled; leave them out")
        return call(*operands, _parse_dtype(name, out_dtype), precision)

    return function


def _listed(option: int | Sequence[int]) -> list[int]:
    return list(option) if isinstance(option, (list, tuple)) else [option]  # type: ignore[list-item]


def _conv(axes: int, input: Tensor, weight: Tensor, *options: Any) -> Any:
    geometry = [_listed(option) for option in options[:3]]
    return _OPERATORS[f"conv{axes}d"](input, weight, *geometry, *options[3:])


def _conv_transpose(axes: int, input: Tensor, weight: Tensor, *options: Any) -> Any:
    geometry = [_listed(option) for option in options[:4]]
    return _OPERATORS[f"conv_transpose{axes}d"](input, weight, *geometry, *options[4:])


def _conv_general(input: Tensor, weight: Tensor, stride: Any, padding: Any, *options: Any) -> Any:
    padding = _listed(padding)
    lows, highs = padding if padding and isinstance(padding[0], (list, tuple)) else [padding] * 2
    geometry = [_listed(option) for option in (stride, lows, highs, *options[:2])]
    return _OPERATORS["conv_general"](input, weight, *geometry, *options[2:])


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
    output, lse = _OPERATORS["scaled_dot_product_attention"](
        q, k, v, scale, mask, sinks, left, right, *options
    )
    return_lse = options[-3]
    return (output, lse) if return_lse else output


matmul = _dispatched("matmul", _OPERATORS["matmul"])
addmm = _dispatched("addmm", _OPERATORS["addmm"])
gather_mm = _dispatched("gather_mm", _OPERATORS["gather_mm"])
segmented_mm = _dispatched("segmented_mm", _OPERATORS["segmented_mm"])
block_masked_mm = _dispatched("block_masked_mm", _OPERATORS["block_masked_mm"])
conv = _dispatched("conv", _conv)
conv_transpose = _dispatched("conv_transpose", _conv_transpose)
conv_general = _dispatched("conv_general", _conv_general)
scaled_dot_product_attention = _dispatched("scaled_dot_product_attention", _attention)
merge_attention = _dispatched("merge_attention", _OPERATORS["merge_attention"])
