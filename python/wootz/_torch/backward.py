"""Joins the rules of `gradients` to autograd: what a call saves, and how its backward pass runs."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wootz._declaration import DECLARATIONS
from wootz._torch import (
    attention_gradients,
    conv_gradients,
    expert_gradients,
    gradients,
    quantized_gradients,
    scaled_gradients,
)
from wootz._torch.gradients import Gradients
from wootz._torch.schemas import family

# Each is its operator's namesake. `merge_attention` takes lists, and saves them itself.
RULES: dict[str, Callable[..., Gradients]] = {
    name: getattr(module, family(name))
    for module in (
        gradients,
        attention_gradients,
        conv_gradients,
        expert_gradients,
        quantized_gradients,
        scaled_gradients,
    )
    for name in DECLARATIONS
    if hasattr(module, family(name))
}
_FACTORS = {"a", "b", "input", "weight", "x", "w", "scales", "biases"}
_ADDENDS = {"c", "bias"}


class _Unsaved(NamedTuple):
    """An operand of which the gradients need only the description."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype

    def stand_in(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="meta")


def _is_read(name: str, wanted: set[str], reads_all: bool) -> bool:
    """A product or a convolution is linear in each of its factors, and in what is added."""
    if reads_all or name not in _FACTORS | _ADDENDS:
        return True
    return name in _FACTORS and not wanted <= {name} | _ADDENDS


def save(ctx: Any, arguments: dict[str, Any], result: Any) -> None:
    """Takes over `arguments`, which are in the order of the call's inputs."""
    if "return_lse" in arguments:
        arguments["output"], arguments["lse"] = result
        ctx.set_materialize_grads(False)
    if "return_projections" in arguments:
        arguments["projections"] = result[1]
        ctx.mark_non_differentiable(result[1])
        ctx.set_materialize_grads(False)
    wanted = set(compress(arguments, ctx.needs_input_grad))
    activation = arguments.get("activation")
    if activation == "relu" and "weight" in arguments:  # Its result shows where its slope is 0.
        arguments["output"], activation = result, None
    saved = {}
    for name, x in arguments.items():
        if isinstance(x, Tensor):
            if _is_read(name, wanted, activation is not None or "shares" in arguments):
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
    if all(each is None for each in g):
        return (None,) * len(needs)
    device = (arguments["output"] if g[0] is None else g[0]).device.type
    is_cast = torch._C._is_any_autocast_enabled() and device != "meta"
    with torch.autocast(device, enabled=False) if is_cast else nullcontext():
        found = rule(lambda name: needs.get(name, False), *g, **arguments)
    return tuple(
        found[name].reshape(arguments[name].shape).to(arguments[name].dtype) if needed else None
        for name, needed in needs.items()
    )
