"""`_core.call`, with autocast and gradients, for tensors that have data.

The dispatcher would take several times as long, and would convert options that the extension
refuses.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from wootz import _core
from wootz._declaration import ARRAY_KINDS, DECLARATIONS
from wootz._gradients import RULES
from wootz._torch import backward, merge_gradients
from wootz._torch.operators import autocast_operand
from wootz._torch.schemas import Arguments, unpassed


def call(name: str, arguments: Arguments) -> Any:
    if only_the_extension_takes(name, arguments):
        return _core.call(name, arguments)
    if torch._C._is_any_autocast_enabled():
        arguments = arguments | {x: autocast(arguments[x]) for x in _OPERANDS[name]}
    if torch.is_grad_enabled():
        return _WITH_GRADIENTS[name](arguments)
    return _core.call(name, arguments)


def _with_gradients(name: str) -> Callable[[Arguments], Any]:
    rule, others, flag = RULES[name], unpassed(name), DECLARATIONS[name].saving_flag
    names = [each for each in DECLARATIONS[name].kinds if each not in others]

    def forward(ctx: Any, *values: Any) -> Any:
        arguments = dict(zip(names, values, strict=False))
        is_hidden = arguments.get(flag) is False  # The backward pass needs that result anyway.
        if is_hidden:
            arguments[flag] = True
        result = _core.call(name, arguments | others)
        backward.save(ctx, arguments, result)
        return result[0] if is_hidden else result

    def differentiate(ctx: Any, *g: Tensor) -> Any:
        return backward.differentiate(rule, ctx, *g)

    members = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    function: Any = type(f"wootz_{name}", (torch.autograd.Function,), members)
    # The Python half of `apply` serves only torch.func, whose tensors never get here.
    apply, values_of = super(torch.autograd.Function, function).apply, itemgetter(*names)
    return lambda arguments: apply(*values_of(arguments))


def autocast(x: Any) -> Any:
    device = x.device.type if isinstance(x, Tensor) else ""
    is_cast = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
    return autocast_operand(x, device) if is_cast else x


def only_the_extension_takes(name: str, arguments: Arguments) -> bool:
    """Whether a call has something that neither autograd nor the dispatcher can pass on."""
    return (
        arguments["out"] is not None
        or arguments["stream"] is not None
        or torch._C._are_functorch_transforms_active()
        or _is_foreign(_ARRAYS_OF[name](arguments))
    )


def _is_foreign(arguments: Any) -> bool:
    """Whether autograd cannot see one of these arrays, or would lose its tangent."""
    for x in arguments:
        if x is None:
            continue
        if isinstance(x, Tensor):
            if forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None:
                return True
        elif _is_foreign(x) if isinstance(x, list | tuple) else hasattr(x, "__dlpack__"):
            return True
    return False


_OPERANDS = {name: each.named("Operand") for name, each in DECLARATIONS.items()}
_ARRAYS_OF = {name: itemgetter(*each.named(*ARRAY_KINDS)) for name, each in DECLARATIONS.items()}
_WITH_GRADIENTS = {name: _with_gradients(name) for name in RULES if name != "merge_attention"}
_WITH_GRADIENTS["merge_attention"] = merge_gradients.call_eagerly
