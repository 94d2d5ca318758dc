"""Turns a forward call into both passes, through PyTorch's autograd."""

from collections.abc import Callable, Sequence
from importlib import import_module

import ml_dtypes
import numpy as np

from wootz._bench.libraries import Array, tensor_of
from wootz._bench.sampling import TOLERANCE
from wootz._bench.workload import Call

# The work of both, in forward passes.
ATTENTION_PASSES = 3.5
CONV_PASSES = 3


def _array_of(tensor: Array) -> Array:
    torch = import_module("torch")
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def gradients_of(call: Call, operands: Sequence[int]) -> Call:
    """The new call takes the result's gradient last, and returns those of the numbered inputs."""

    def train(*inputs: Array) -> Array:
        *arrays, g = map(tensor_of, inputs)
        for i in operands:
            arrays[i] = arrays[i].detach().requires_grad_()
        leaves = [arrays[i] for i in operands]
        found = import_module("torch").autograd.grad(call(*arrays), leaves, g)
        return tuple(map(_array_of, found)) if isinstance(inputs[0], np.ndarray) else found

    return train


def with_backward(call: Call) -> Call:
    """Of attention: finds the gradients of q, k and v, and returns the first."""
    train = gradients_of(call, range(3))
    return lambda *inputs: train(*inputs)[0]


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
