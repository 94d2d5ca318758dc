"""The kernel that sums the gradient of `gather_mm`'s `b`, and gathers its rows as it loads them."""

from typing import Any

import torch
from torch import Tensor

from wootz import _core

MOST_MATRICES = 4096
SCHEMA = (
    "_gather_mm_weight_gradient(Tensor a, Tensor d_output, Tensor? lhs_indices, "
    "Tensor rhs_indices, SymInt[] shape, bool is_column_major, ScalarType dtype, str precision)"
    " -> Tensor"
)


def empty(a: Tensor, *values: Any) -> Tensor:
    (*batch, rows, columns), is_column_major, dtype = values[3:6]
    if is_column_major:
        return a.new_empty((*batch, columns, rows), dtype=dtype).mT
    return a.new_empty((*batch, rows, columns), dtype=dtype)


def run(*values: Any) -> Tensor:
    given = dict(zip(("a", "d_output", "lhs_indices", "rhs_indices"), values, strict=False))
    found = empty(*values)
    with torch.no_grad():
        given |= {"d_b": found, "precision": values[-1], "stream": None}
        _core.call("gather_mm_weight_gradient", given)
    return found
