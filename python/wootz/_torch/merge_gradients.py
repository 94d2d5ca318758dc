"""The backward pass of `merge_attention`, whose operands come in lists."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wootz import _core


def _gradients(ctx: Any, g: Tensor, d_lse: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The result is a mean of the parts, weighted by the softmax of their lses."""
    saved = ctx.saved_tensors
    outputs, lses = saved[: len(saved) // 2], torch.stack(saved[len(saved) // 2 :])
    is_empty = lses.isneginf()  # Such a part's output may hold anything.
    weights = lses.masked_fill(is_empty.all(0), 0).softmax(0).masked_fill(is_empty, 0)
    g = g.float()
    d_weights = torch.stack([(g * x).sum(-1) for x in outputs]).masked_fill(is_empty, 0)
    d_lses = weights * (d_weights - (weights * d_weights).sum(0) + d_lse)
    d_outputs = [(w[..., None] * g).to(x.dtype) for w, x in zip(weights, outputs, strict=True)]
    return d_outputs, list(d_lses.masked_fill(is_empty, 0).unbind())


def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*inputs[0], *inputs[1])


def differentiate(ctx: Any, g: Tensor, d_lse: Tensor) -> tuple[Any, ...]:
    return (*_gradients(ctx, g, d_lse), None, None)[: len(ctx.needs_input_grad)]


class _Merge(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: dict[str, Any], *arrays: Tensor) -> Any:
        result = _core.call("merge_attention", arguments)
        ctx.save_for_backward(*arrays)
        return result

    @staticmethod
    def backward(ctx: Any, *g: Tensor) -> Any:
        d_outputs, d_lses = _gradients(ctx, *g)
        return None, *d_outputs, *d_lses


def call_eagerly(arguments: dict[str, Any]) -> Any:
    lists = [x for x in (arguments["outputs"], arguments["lses"]) if isinstance(x, list | tuple)]
    return _Merge.apply(arguments, *(x for arrays in lists for x in arrays))
