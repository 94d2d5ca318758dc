"""Registers `torch.ops.wootz`: each operator's kernel, shapes, autocast rule and backward pass."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from wootz import _core
from wootz._arrays.torch import no_backward_message
from wootz._declaration import DECLARATIONS
from wootz._torch import attention_gradients, backward, merge_gradients, shapes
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
    shape = getattr(shapes, re.sub(r"\dd$", "", name))
    torch.library.register_fake(op, by_name(shape), lib=_library)
    cast = [names.index(each) for each in DECLARATIONS[name].named("Operand")]
    for device, key in _AUTOCAST_KEYS.items():
        _library.impl(name, partial(_autocast, op, device, cast), key)
    setup: Callable[..., None]
    differentiate: Callable[..., Any]
    if rule := backward.RULES.get(name):
        setup, differentiate = partial(_save, names), partial(backward.differentiate, rule)
    elif name == "merge_attention":
        setup, differentiate = merge_gradients.save, merge_gradients.differentiate
    else:
        setup, differentiate = _remember_inputs, partial(_refuse_backward, name, names)
    torch.library.register_autograd(op, differentiate, setup_context=setup, lib=_library)


def _run(name: str, **given: Any) -> Any:
    with torch.no_grad():  # Below autograd, an operand may still say that it requires grad.
        result = _core.call(name, from_schema(name, given))
    if given.get("return_lse", True):
        return result
    return result, result.new_empty(0, dtype=torch.float32)


def autocast_operand(x: Any, device: str) -> Any:
    is_eligible = x is not None and x.is_floating_point() and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype(device)) if is_eligible else x


def _autocast(op: Any, device: str, cast: Sequence[int], *arguments: Any) -> Any:
    key = getattr(torch._C.DispatchKey, _AUTOCAST_KEYS[device])
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        return op(
            *(autocast_operand(x, device) if i in cast else x for i, x in enumerate(arguments))
        )


def _save(names: Sequence[str], ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    backward.save(ctx, dict(zip(names, inputs, strict=True)), output)


def _remember_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    def describe(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x.shape, x.dtype
        return [describe(item) for item in x] if isinstance(x, list) else None

    ctx.descriptions = [describe(x) for x in inputs]


def _refuse_backward(op: str, names: Sequence[str], ctx: Any, *g: Tensor) -> tuple[Any, ...]:
    """`torch.compile` traces this even for inference, so only running the result may raise."""
    needs = ctx.needs_input_grad
    wanted = [n for n, x in zip(names, needs, strict=False) if x is True or (x and any(x))]
    message = no_backward_message(op, wanted)

    def refuse(need: Any, description: Any) -> Any:
        if isinstance(need, list | tuple):
            return [refuse(*item) for item in zip(need, description, strict=True)]
        return ops._no_backward(g, message, *description) if need else None

    return tuple(refuse(*item) for item in zip(needs, ctx.descriptions, strict=False))


def _raise_no_backward(g: Sequence[Tensor], message: str, *description: Any) -> NoReturn:
    raise NotImplementedError(message)


_library.define("_no_backward(Tensor[] g, str message, SymInt[] shape, ScalarType dtype) -> Tensor")
_library.impl("_no_backward", _raise_no_backward, "CompositeExplicitAutograd")
torch.library.register_fake(
    "wootz::_no_backward",
    lambda g, message, shape, dtype: g[0].new_empty(shape, dtype=dtype),
    lib=_library,
)

_library.define(attention_gradients.SCHEMA, tags=[torch.Tag.pt2_compliant_tag])
_library.impl("_attention_backward", attention_gradients.run, "CompositeExplicitAutograd")
torch.library.register_fake("wootz::_attention_backward", attention_gradients.empty, lib=_library)
torch.library.register_autograd(
    "wootz::_attention_backward", attention_gradients.refuse_second_order, lib=_library
)

for _name in DECLARATIONS:
    _define(_name)
