"""Products of 8-bit floats, with a scale for each block."""

from __future__ import annotations

from typing import Any

from wootz._declaration import (
    Activation,
    AnyArray,
    Block,
    DType,
    Operand,
    OptionalArray,
    Precision,
    operator,
)

SCALE_BLOCK = 128


def scale_counts(shape: tuple[int, ...], block: Block) -> tuple[int, ...]:
    """The shape of the scales of an array."""
    counts = [
        min(extent, 1) if size is None else (extent + size - 1) // size
        for extent, size in zip(shape[-2:], block, strict=True)
    ]
    return *shape[:-2], *counts


@operator("x")
def quantize_fp8(  # type: ignore[empty-body]
    x: AnyArray,
    block: Block = (1, 128),
    *,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> tuple[Any, Any]:
    """Returns float8_e4m3fn codes of the shape of `x`, and a float32 scale for each block.

    A block's largest magnitude becomes the code 448. A block of zeros gets a finite scale, and NaN
    stays NaN. The arguments that are not listed here are those of `matmul`.

    Args:
        x: `(..., rows, columns)`, of float32, float16 or bfloat16.
        block: The rows and the columns that share a scale: each 1, 128, or None for the whole
            axis. The last block along an axis may be short.
        out: The codes and the scales to write into and return.
        out_dtype: The type of the scales, which can only be float32.
    """


@operator("a", "c", "b", "a_scales", "b_scales")
def scaled_mm(
    a: Operand,
    b: AnyArray,
    a_scales: OptionalArray,
    b_scales: AnyArray,
    *,
    lhs_indices: AnyArray = None,
    rhs_indices: AnyArray = None,
    c: Operand = None,
    c_indices: AnyArray = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """Returns `activation(A @ B + c)`, where a value is its code times its block's scale.

    The result is bfloat16, or has the type of an ordinary `a`, promoted with that of `c`. The
    indices pick scales with their matrices. They and the other arguments that are not listed here
    are those of `gather_mm`.

    Args:
        a: `(..., M, K)` codes of float8_e4m3fn, or an ordinary array if `a_scales` is None.
        b: `(..., K, N)` codes. It is fastest as the transposed view of `(..., N, K)` weights.
        a_scales: Like `b_scales`, or None.
        b_scales: A scalar array, or one that has along each of the last two axes one entry, one
            for each element (not along K), or one for each 128. Its batch axes broadcast.
    """
