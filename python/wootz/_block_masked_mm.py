"""Products that skip the blocks which masks drop."""

from typing import Any

from wootz._matmul import Precision
from wootz._routing import implementation


def block_masked_mm(
    a: Any,
    b: Any,
    block_size: int = 64,
    mask_out: Any = None,
    mask_lhs: Any = None,
    mask_rhs: Any = None,
    *,
    out: Any = None,
    out_dtype: object = None,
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
    return implementation(a, b, mask_out, mask_lhs, mask_rhs).block_masked_mm(
        a, b, block_size, mask_out, mask_lhs, mask_rhs, out, out_dtype, precision, stream
    )
