"""Registers `torch.ops.wootz`: each operator's kernel, shapes, autocast rule and backward pass."""

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor

from wootz import _core
from wootz._declaration import DECLARATIONS, family
from wootz._gradients import RULES
from wootz._torch import (
    attention_gradients,
    backward,
    conv_gradients,
    expert_gradients,
    gather_gradients,
    merge_gradients,
    shapes,
)
from wootz._torch.dtypes import FLOATS
from wootz._torch.schemas import from_schema, schema

ops = torch.ops.wootz

_library = torch.library.Library("wootz", "DEF")
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


def _define(name: str) -> None:
    """Its shape is its namesake in `shapes`."""
    _library.define(schema(name), tags=[torch.Tag.pt2_compliant_tag])
    op = getattr(ops, name).default
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    names = list(defaults)

    def by_name(function: Callable[..., Any]) -> Callable[..., Any]:
        """The dispatcher leaves out trailing arguments that have their default values."""
        return lambda *given: function(**defaults | dict(zip(names, given, strict=False)))

    _library.impl(name, by_name(partial(_run, name)), "CompositeExplicitAutograd")
    shape = getattr(shapes, family(name))
    torch.library.register_fake(op, by_name(shape), lib=_library)
    cast = [names.index(each) for each in DECLARATIONS[name].named("Operand")]
    for device, key in _AUTOCAST_KEYS.items():
        _library.impl(name, partial(_autocast, op, device, cast), key)
    setup: Callable[..., None]
    differentiate: Callable[..., Any]
    if name == "merge_attention":
        setup, differentiate = merge_gradients.save, merge_gradients.differentiate
    else:
        rule = RULES[name]
        setup, differentiate = partial(_save, names), partial(backward.differentiate, rule)
    torch.library.register_autograd(op, differentiate, setup_context=setup, lib=_library)


def _run(name: str, **given: Any) -> Any:
    with torch.no_grad():  # Below autograd, an operand may still say that it requires grad.
        result = _core.call(name, from_schema(name, given))
    results = result if isinstance(result, tuple) else (result,)
    if len(results) == DECLARATIONS[name].most_results:
        return result
    # A schema's results are fixed, so an empty array stands for one that is missing.
    return *results, results[0].new_empty(0, dtype=torch.float32)


def autocast_operand(x: Any, device: str) -> Any:
    return x.to(torch.get_autocast_dtype(device)) if x is not None and x.dtype in FLOATS else x


def _autocast(op: Any, device: str, cast: Sequence[int], *arguments: Any) -> Any:
    key = getattr(torch._C.DispatchKey, _AUTOCAST_KEYS[device])
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        return op(
            *(autocast_operand(x, device) if i in cast else x for i, x in enumerate(arguments))
        )


def _save(names: Sequence[str], ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    backward.save(ctx, dict(zip(names, inputs, strict=True)), output)


def _define_backward(name: str, of: str, module: ModuleType) -> None:
    """A kernel that finds all of an operator's gradients."""

    def refuse(ctx: Any, g: Sequence[Tensor]) -> NoReturn:
        raise NotImplementedError(f"the gradients of Wootz's {of} have no gradients of their own")

    _library.define(module.SCHEMA, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, module.run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"wootz::{name}", module.empty, lib=_library)
    torch.library.register_autograd(f"wootz::{name}", refuse, lib=_library)


_define_backward("_attention_backward", "attention", attention_gradients)
_define_backward("_conv_backward", "convolutions", conv_gradients)
_define_backward("_expert_backward", "expert kernel", expert_gradients)
_define_backward("_gather_mm_weight_gradient", "gathered weights", gather_gradients)
for _name in DECLARATIONS:
    _define(_name)
