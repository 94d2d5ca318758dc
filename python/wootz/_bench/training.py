"""Turns a forward call into both passes, through PyTorch's autograd."""

from collections.abc import Callable
from importlib import import_module

import ml_dtypes
import numpy as np

from wootz._bench.libraries import Array, tensor_of
from wootz._bench.matmul import TOLERANCE
from wootz._bench.workload import Call

ATTENTION_PASSES = 3.5  # The work of both, in forward passes.


def with_backward(call: Call, operands: int = 3) -> Call:
    """The first inputs get their gradients, and the last one is the result's. The new call returns
    the gradient of the first."""

    def train(*inputs: Array) -> Array:
        torch = import_module("torch")
        *arrays, g = map(tensor_of, inputs)
        leaves = [x.detach().requires_grad_() for x in arrays[:operands]]
        found = torch.autograd.grad(call(*leaves, *arrays[operands:]), leaves, g)[0]
        if not isinstance(inputs[0], np.ndarray):
            return found
        is_bfloat16 = found.dtype == torch.bfloat16
        return (
            found.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
            if is_bfloat16
            else found.numpy()
        )

    return train


def attention_sample(
    scores: Array, k: Array, v: Array, d_out: Array | None, dtype: str
) -> Callable[[Array], bool]:
    """Checks some rows of a head's result, or with `d_out` those of the gradient of its queries."""
    weights = np.exp(scores)
    weights /= weights.sum(1, keepdims=True)
    terms, values = weights, v
    typical = np.linalg.norm(weights, axis=1, keepdims=True)
    if d_out is not None:
        d_weights = d_out @ v.T
        terms = weights * (d_weights - (weights * d_weights).sum(1, keepdims=True))
        values = k / np.sqrt(k.shape[1])
        typical = 2 * typical * np.sqrt(v.shape[1] / k.shape[1])
    expected = terms @ values
    tolerance = TOLERANCE[dtype] * (abs(expected) + typical)
    return lambda found: bool((abs(found - expected) <= tolerance).all())
