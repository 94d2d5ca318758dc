"""Joins `merge_attention` to autograd, which `backward` cannot: its operands come in lists."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wootz import _core
from wootz._gradients.attention import merge_attention
from wootz._torch.framework import PYTORCH


def _gradients(ctx: Any, g: Tensor, d_lse: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    saved = ctx.saved_tensors
    outputs, lses = saved[: len(saved) // 2], saved[len(saved) // 2 :]
    found = merge_attention(PYTORCH, lambda _: True, g, d_lse, outputs=outputs, lses=lses)
    return found["outputs"], found["lses"]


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
