"""What the kernels of the backward passes share."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from wootz import _core


def schema(name: str, types: Mapping[str, str]) -> str:
    return f"{name}({', '.join(f'{x} {argument}' for argument, x in types.items())}) -> Tensor[]"


def fill(
    binding: str, given: dict[str, Any], operands: Sequence[str], gradients: list[Tensor]
) -> list[Tensor]:
    """There is a gradient for each of the operands that the flags in `given["wanted"]` pick."""
    unfilled = iter(gradients)
    for name, is_wanted in zip(operands, given.pop("wanted"), strict=True):
        given["d_" + name] = next(unfilled) if is_wanted else None
    given["stream"] = None
    with torch.no_grad():
        _core.call(binding, given)
    return gradients


def is_plain_backward(*tensors: Tensor) -> bool:
    """Whether nothing traces or records the kernel, so that it may skip the dispatcher."""
    is_traced = torch._C._len_torch_dispatch_stack() or torch.is_grad_enabled()
    return not (is_traced or any(map(torch._C._dispatch_isTensorSubclassLike, tensors)))
