"""The operators in float64 NumPy, and how far a result may be from them."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

DTYPES = ["float32", "float16", "bfloat16"]

_erfc = np.vectorize(math.erfc, otypes=[float])


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * _erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * _sigmoid(x),
}


class Expected(NamedTuple):
    values: np.ndarray
    error: np.ndarray  # What float32 arithmetic may add, before the result is rounded.


def rounded(values, dtype):
    """As float64, after rounding to the type."""
    return np.asarray(values).astype(dtype).astype(np.float64)


def promoted(*dtypes):
    return dtypes[0] if len(set(dtypes)) == 1 else "float32"


def addmm(c, a, b, alpha=1.0, beta=1.0, activation=None, precision="float32"):
    """From float64 arrays. `c` is None for a plain product."""
    alpha, beta = float(np.float32(alpha)), float(np.float32(beta))
    values = alpha * (a @ b)
    magnitude = abs(alpha) * (abs(a) @ abs(b))
    # Rounding errors of random terms add up to a few units of 2^-24 of the magnitude. Tensor cores
    # truncate instead of rounding, so there the error grows with the root of the sum's length.
    error = magnitude * (2.0**-21 + 2.0**-26 * math.sqrt(a.shape[-1]))
    # Where terms repeat, as with a stride of 0, each addition can round the same way.
    error = error + abs(values) * 2.0**-25 * a.shape[-1]
    if precision == "tf32":
        error = error + magnitude * 2.0**-9  # Both operands may be truncated to 11 bits.
    if c is not None and beta != 0:
        values = values + beta * c
        error = error + 2.0**-23 * (abs(beta * c) + abs(values))
    if activation not in (None, "relu"):
        error = 1.13 * error + 2.0**-21 * abs(values)  # The steepest slope, and the function's own.
    return Expected(np.asarray(ACTIVATIONS[activation](values)), np.asarray(error))


def half_ulp(values, dtype):
    info = ml_dtypes.finfo(dtype)
    _, exponent = np.frexp(np.maximum(abs(values), float(info.smallest_normal)))
    return np.ldexp(float(info.eps) / 4, exponent)


def assert_close(actual, expected, dtype):
    """`actual` is a float64 copy of a result of the given type."""
    values, error = expected
    np.testing.assert_equal(actual.shape, values.shape)
    allowed = error + half_ulp(abs(values) + error, dtype)
    wrong = ~(abs(actual - values) <= allowed)
    if wrong.any():
        indices = np.argwhere(wrong)
        first = tuple(indices[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements are wrong ({np.isnan(actual).sum()} are NaN), "
            f"between {indices.min(0)} and {indices.max(0)}; at {first} there is {actual[first]} "
            f"instead of {values[first]} +- {allowed[first]:.3g}"
        )
