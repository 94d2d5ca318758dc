"""Products of matrices that indices pick, and of ranges along K."""

from __future__ import annotations

from typing import Any

from wootz._declaration import Activation, AnyArray, DType, Operand, Precision, operator


@operator("a", "b", "c")
def gather_mm(
    a: Operand,
    b: Operand,
    lhs_indices: AnyArray = None,
    rhs_indices: AnyArray = None,
    *,
    sorted_indices: bool = False,
    c: Operand = None,
    c_indices: AnyArray = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """Returns `activation(alpha * a[lhs_indices] @ b[rhs_indices] + beta * c[c_indices])`.

    An index is a flat position in the batch axes of its operand, of any integer type. An omitted
    array is the range shaped like that batch. The index arrays broadcast together, and the result
    is `(*index_shape, M, N)`. A mixture-of-experts layer is
    `gather_mm(x[:, None, None, :], weights, rhs_indices=experts_of_each_token)`.

    An index of -1 makes that result matrix zero. Any other index out of range raises IndexError on
    the CPU, and makes that result matrix NaN on a GPU. The arguments that are not listed here are
    those of `matmul` and `addmm`.

    Args:
        lhs_indices: Picks matrices of `a`.
        rhs_indices: Picks matrices of `b`.
        sorted_indices: A hint that the indices are in order. The result is right either way.
        c: Without `c_indices`, it broadcasts to the result and may be `out`.
        c_indices: Picks matrices of `c`. A bias for each of E experts is `(E, 1, N)`.
    """


@operator("a", "b")
def segmented_mm(
    a: Operand,
    b: Operand,
    segments: AnyArray,
    *,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """Returns `a[:, begin:end] @ b[begin:end]` for each segment, as `(..., M, N)`.

    The arguments that are not listed here are those of `matmul`.

    Args:
        a: `(M, K)`.
        b: `(K, N)`.
        segments: `(..., 2)` integers, a begin and an end for each result. Ranges may overlap and
            are clipped to `[0, K]`. An empty or reversed one gives zeros.
    """
