"""Joins the rules of `wootz._gradients` to autograd: how a call saves, and runs its rule."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wootz._gradients.framework import Gradients
from wootz._gradients.saving import results_without_gradients, saved_results, unread_operands
from wootz._torch.framework import PYTORCH


class _Unsaved(NamedTuple):
    """An operand of which the gradients need only the description."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype

    def stand_in(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="meta")


def save(ctx: Any, arguments: dict[str, Any], result: Any) -> None:
    """Takes over `arguments`, which are in the order of the call's inputs."""
    results = result if isinstance(result, tuple) else (result,)
    if len(results) > 1:
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*results_without_gradients(arguments, results))
    unread = unread_operands(arguments, set(compress(arguments, ctx.needs_input_grad)))
    arguments |= saved_results(arguments, results)
    saved = {}
    for name, x in arguments.items():
        if isinstance(x, Tensor):
            if name not in unread:
                saved[name], arguments[name] = x, None
            else:
                arguments[name] = _Unsaved(x.shape, x.stride(), x.dtype)
    ctx.save_for_backward(*saved.values())
    ctx.saved_names, ctx.arguments = list(saved), arguments


def differentiate(
    rule: Callable[..., Gradients], ctx: Any, *g: Tensor
) -> tuple[Tensor | None, ...]:
    """`g` has the gradient of each result."""
    arguments = {
        name: x.stand_in() if isinstance(x, _Unsaved) else x for name, x in ctx.arguments.items()
    }
    arguments.update(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
    needs = dict(zip(arguments, ctx.needs_input_grad, strict=False))
    given = [each for each in g if each is not None]
    if not given:
        return (None,) * len(needs)
    device = given[0].device.type
    is_cast = torch._C._is_any_autocast_enabled() and device != "meta"
    with torch.autocast(device, enabled=False) if is_cast else nullcontext():
        found = rule(PYTORCH, lambda name: needs.get(name, False), *g, **arguments)
    return tuple(
        found[name].reshape(arguments[name].shape).to(arguments[name].dtype) if needed else None
        for name, needed in needs.items()
    )
