"""Steps that the rules of all products share."""

from math import prod
from typing import NamedTuple

from wootz._gradients.framework import Array, Framework


class Vectors(NamedTuple):
    """Which of the result's matrix axes are missing, because an operand is a vector."""

    no_rows: bool = False
    no_columns: bool = False

    @property
    def matrix_rank(self) -> int:
        return 2 - self.no_rows - self.no_columns

    def restore(self, x: Array) -> Array:
        """`x`, which broadcasts to a shape that lacks these axes, with both matrix axes."""
        x = with_rank(x, self.matrix_rank)
        x = x[..., None] if self.no_columns else x
        return x[..., None, :] if self.no_rows else x


def with_rank(x: Array, rank: int) -> Array:
    return x if x.ndim >= rank else x[(None,) * (rank - x.ndim)]


def as_matrices(a: Array, b: Array) -> tuple[Array, Array, Vectors]:
    vectors = Vectors(a.ndim == 1, b.ndim == 1)
    return with_rank(a, 2), Vectors(no_columns=vectors.no_columns).restore(b), vectors


def merged(x: Array, begin: int, end: int) -> Array:
    """With one axis for those of that range."""
    shape = x.shape
    return x.reshape(*shape[:begin], prod(shape[begin:end]), *shape[end:])


def is_empty(x: Array) -> bool:
    return bool(prod(x.shape) == 0)


def scaled(x: Array, factor: float) -> Array:
    return x if factor == 1 else x * factor


def summed_to(fw: Framework, x: Array, like: Array) -> Array:
    """Sums what broadcasting repeated, in a type that is no narrower than that of `like`."""
    return fw.sum_to_size(fw.astype(x, fw.xp.promote_types(x.dtype, like.dtype)), like.shape)


def through_activation(fw: Framework, g: Array, activation: str, z: Array) -> Array:
    """The gradient of the float32 `z`, from the gradient `g` of `activation(z)`."""
    if activation == "relu":
        return fw.masked_fill(g, z <= 0, 0)
    if activation == "silu":
        sigmoid = fw.sigmoid(z)
        return fw.astype(g * sigmoid * (1 + z * (1 - sigmoid)), g.dtype)
    return fw.astype(fw.gelu_backward(fw.astype(g, z.dtype), z, activation == "gelu_tanh"), g.dtype)
