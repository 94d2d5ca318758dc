"""`_core.call`, computed by `torch.ops.wootz`. `torch.compile` traces it."""

from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from wootz import _core
from wootz._arrays import dtype_name
from wootz._declaration import DECLARATIONS, listed
from wootz._torch.dtypes import FLOATS, FLOATS_BY_NAME
from wootz._torch.eager import only_the_extension_takes
from wootz._torch.operators import ops
from wootz._torch.schemas import Arguments, to_schema

_DTYPE_ARGUMENTS = {name: each.named("DType") for name, each in DECLARATIONS.items()}
_SAVING_FLAGS = {name: each.saving_flag for name, each in DECLARATIONS.items()}
_OPERATORS = {name: getattr(ops, name).default for name in DECLARATIONS}


def call(name: str, arguments: Arguments) -> Any:
    is_compiling = torch.compiler.is_compiling()
    if not is_compiling and only_the_extension_takes(name, arguments):
        return _core.call(name, arguments)
    if arguments["out"] is not None or arguments["stream"] is not None:
        raise ValueError(f"{name}: out and stream cannot be compiled; leave them out")
    given = to_schema(name, arguments)
    for each in _DTYPE_ARGUMENTS[name]:
        given[each] = _parse_dtype(f"{name}: {each}", given[each])
    if not is_compiling:
        _check(name, given)
    if name == "quantize" and given["mode"] != "affine":
        return _OPERATORS[name](*given.values())[:2]
    flag = _SAVING_FLAGS[name]
    if given.get(flag, True):
        return _OPERATORS[name](*given.values())
    given[flag] = torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in given.values()
    )
    return _OPERATORS[name](*given.values())[0]


def _check(name: str, given: Arguments) -> None:
    """The dispatcher is lenient with numbers and with meta tensors."""
    first = next(iter(given.values()))
    has_data = isinstance(first, Tensor) and not first.is_meta
    for each in _OPERATORS[name]._schema.arguments:
        value, type = given[each.name], str(each.real_type).lower()
        if has_data and isinstance(value, Tensor) and value.is_meta:
            raise ValueError(f"{name}: {each.name} is on meta, but the first operand is not")
        for wanted, kind in ("int", Integral), ("float", Real):
            for number in listed(value) if wanted in type else ():
                if not isinstance(number, kind | torch.SymInt | torch.SymFloat | None):
                    raise TypeError(f"{name}: {each.name} is {number!r}; pass a Python {wanted}")


def _parse_dtype(argument: str, dtype: Any) -> Any:
    if dtype is None or dtype in FLOATS:
        return dtype
    name = dtype_name(dtype)
    if name not in FLOATS_BY_NAME:
        raise TypeError(f"{argument} is {dtype!r}; use float32, float16 or bfloat16")
    return FLOATS_BY_NAME[name]
