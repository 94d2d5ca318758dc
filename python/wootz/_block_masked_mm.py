"""Products that skip the blocks which masks drop."""

from __future__ import annotations

from typing import Any

from wootz._declaration import AnyArray, DType, Operand, Precision, operator


@operator("a", "b", "mask_out", "mask_lhs", "mask_rhs")
def block_masked_mm(
    a: Operand,
    b: Operand,
    block_size: int = 64,
    mask_out: AnyArray = None,
    mask_lhs: AnyArray = None,
    mask_rhs: AnyArray = None,
    *,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """Returns `mask_out * ((mask_lhs * a) @ (mask_rhs * b))`, with a mask value for each block.

    A boolean mask keeps or drops a block, and a mask of numbers multiplies it. What lies
    under a false or zero block of an operand never reaches the result, and a dropped block of the
    result is exactly zero. The time follows the blocks that are kept.

    Below, `tm`, `tn` and `tk` count the blocks along M, N and K, rounded up, and `...` is the
    result's batch shape. With a 1-D operand, its mask and `mask_out` omit the missing axis. The
    arguments that are not listed here are those of `matmul`.

    Args:
        block_size: The side of a block: 32, 64 or 128.
        mask_out: Broadcasts to `(..., tm, tn)`.
        mask_lhs: Broadcasts to `(..., tm, tk)`.
        mask_rhs: Broadcasts to `(..., tk, tn)`.
    """
