"""The functions of the extension, with autocast and gradients, for tensors that have data.

The dispatcher would take several times as long, and would convert options that the extension
refuses.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from wootz import _core
from wootz._torch import backward
from wootz._torch.operators import DECLARATIONS, autocast_operand


def _with_gradients(name: str) -> Callable[..., Any]:
    compute, (names, _, rule) = getattr(_core, name), DECLARATIONS[name]
    if rule is None:  # The extension makes the backward pass say so.
        return compute  # type: ignore[no-any-return]

    def forward(ctx: Any, *arguments: Any) -> Any:
        result = compute(*arguments[:-2], None, *arguments[-2:], None)
        backward.save(names, ctx, arguments)
        return result

    def differentiate(ctx: Any, g: Tensor) -> Any:
        return backward.differentiate(rule, ctx, g)

    members = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    function: Any = type(f"wootz_{name}", (torch.autograd.Function,), members)
    # The Python half of `apply` serves only torch.func, whose tensors never get here.
    apply = super(torch.autograd.Function, function).apply
    return lambda *arguments: apply(*arguments[:-4], *arguments[-3:-1])


def _eager(name: str, declared_as: str | None = None) -> Callable[..., Any]:
    """A function with several declarations takes its count of axes first."""
    compute = getattr(_core, name)
    differentiable = compute if declared_as else _with_gradients(name)
    cast = [place + bool(declared_as) for place in DECLARATIONS[declared_as or name].cast]

    def function(*arguments: Any) -> Any:
        if only_the_extension_takes(arguments):
            return compute(*arguments)
        if torch._C._is_any_autocast_enabled():
            arguments = tuple(
                _autocast(x) if place in cast else x for place, x in enumerate(arguments)
            )
        return differentiable(*arguments) if torch.is_grad_enabled() else compute(*arguments)

    return function


def _autocast(x: Any) -> Any:
    device = x.device.type if isinstance(x, Tensor) else ""
    is_cast = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
    return autocast_operand(x, device) if is_cast else x


def only_the_extension_takes(arguments: tuple[Any, ...]) -> bool:
    """Whether a call has something that neither autograd nor the dispatcher can pass on."""
    out, _, _, stream = arguments[-4:]
    return (
        out is not None
        or stream is not None
        or torch._C._are_functorch_transforms_active()
        or _is_foreign(arguments[:-4])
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


matmul = _eager("matmul")
addmm = _eager("addmm")
gather_mm = _eager("gather_mm")
segmented_mm = _eager("segmented_mm")
block_masked_mm = _eager("block_masked_mm")
conv = _eager("conv", "conv1d")
conv_transpose = _eager("conv_transpose", "conv_transpose1d")
conv_general = _eager("conv_general")
scaled_dot_product_attention = _eager("scaled_dot_product_attention")
merge_attention = _eager("merge_attention")
