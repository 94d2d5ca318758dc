"""The kernel that sums the gradient of `gather_mm`'s `b`, and gathers its rows as it loads them."""

from typing import Any

import torch
from torch import Tensor

from wootz import _core
from wootz._torch.backward_kernels import is_plain_backward

SCHEMA = (
    "_gather_mm_weight_gradient(Tensor a, Tensor d_output, Tensor? lhs_indices, "
    "Tensor rhs_indices, SymInt[] shape, bool is_column_major, ScalarType dtype, str precision)"
    " -> Tensor"
)


def is_column_major(x: Tensor) -> bool:
    """A gradient is made in its operand's storage order, or else autograd would copy it."""
    return x.stride(-1) != 1 and x.stride(-2) == 1


def empty(a: Tensor, *values: Any) -> Tensor:
    (*batch, rows, columns), by_columns, dtype = values[3:6]
    if by_columns:
        return a.new_empty((*batch, columns, rows), dtype=dtype).mT
    return a.new_empty((*batch, rows, columns), dtype=dtype)


def run(*values: Any) -> Tensor:
    given = dict(zip(("a", "d_output", "lhs_indices", "rhs_indices"), values, strict=False))
    found = empty(*values)
    with torch.no_grad():
        given |= {"d_b": found, "precision": values[-1], "stream": None}
        _core.call("gather_mm_weight_gradient", given)
    return found


def gradient(a: Tensor, b: Tensor, g: Tensor, lhs: Tensor, rhs: Tensor, precision: str) -> Any:
    kernel = run if is_plain_backward(g, a) else torch.ops.wootz._gather_mm_weight_gradient
    return kernel(a, g, lhs, rhs, b.shape, is_column_major(b), b.dtype, precision)
