"""PyTorch, as the rules of `wootz._gradients` see it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import wootz
from wootz._gradients.framework import Arguments, Framework, Gradients
from wootz._torch import attention_gradients, conv_gradients, expert_gradients, gather_gradients


def _matmul(x: Tensor, y: Tensor, **options: Any) -> Any:
    is_plain = not any(map(torch._C._dispatch_isTensorSubclassLike, (x, y)))
    multiply: Any = wootz.matmul if is_plain else torch.ops.wootz.matmul
    return multiply(x, y, **options)


def _gelu_backward(g: Tensor, z: Tensor, is_tanh: bool) -> Any:
    return torch.ops.aten.gelu_backward(g, z, approximate="tanh" if is_tanh else "none")


def _pull_back(function: Callable[..., Tensor], operands: Arguments, g: Tensor) -> Gradients:
    records = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views of their own, since one operand may depend on another.
        own = {name: x if records else x.detach().requires_grad_() for name, x in operands.items()}
        own = {name: x.view_as(x) for name, x in own.items()}
        result = function(**own)
    found = torch.autograd.grad(
        result, list(own.values()), g.to(result.dtype), create_graph=records
    )
    return dict(zip(own, found, strict=True))


PYTORCH = Framework(
    xp=torch,
    ops=torch.ops.wootz,
    matmul=_matmul,
    detached="detached",
    astype=Tensor.to,
    as_indices=Tensor.long,
    arange=lambda count, like: torch.arange(count, device=like.device),
    full=lambda like, shape, value, dtype: like.new_full(shape, value, dtype=dtype),
    masked_fill=Tensor.masked_fill,
    pad_matrices=lambda x, rows, columns: functional.pad(x, (0, columns, 0, rows)),
    sort=partial(torch.sort, stable=True),
    sum_to_size=Tensor.sum_to_size,
    is_column_major=gather_gradients.is_column_major,
    activations={
        "relu": functional.relu,
        "gelu": functional.gelu,
        "gelu_tanh": partial(functional.gelu, approximate="tanh"),
        "silu": functional.silu,
    },
    sigmoid=torch.sigmoid,
    softmax=torch.softmax,
    relu_backward=lambda g, result: torch.ops.aten.threshold_backward(g, result, 0),
    gelu_backward=_gelu_backward,
    is_recorded=torch.is_grad_enabled,
    pull_back=_pull_back,
    attention_backward=attention_gradients.gradients,
    conv_backward=conv_gradients.gradients,
    expert_backward=expert_gradients.gradients,
    weight_gradient=gather_gradients.gradient,
)
