"""Matrix products."""

from __future__ import annotations

from typing import Any

from wootz._declaration import Activation, DType, Operand, Precision, operator
from wootz._device_code import DeviceFunction


@operator("a", "b")
def matmul(
    a: Operand,
    b: Operand,
    *,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
    epilogue: DeviceFunction | None = None,
) -> Any:
    """Returns `a @ b`, as in NumPy: batch axes broadcast, and 1-D operands are vectors.

    Sums are held in float32 and rounded once. The result belongs to the library and the device
    of `a`.

    Args:
        a: `(..., M, K)` or `(K,)`, of float32, float16 or bfloat16, with any strides.
        b: `(..., K, N)` or `(K,)`, on the same device.
        out: An array to write into and return. It must not overlap `a` or `b`.
        out_dtype: The result's type, as a name or any library's dtype. The default is the type of
            `out`, or else the promoted type of `a` and `b`.
        precision: "tf32" lets a GPU round float32 operands to 11 significant bits.
        stream: The CUDA stream, as an object or a handle. The default is the current stream of
            the library of `a`.
        epilogue: CUDA code that gives each result from its `value`, `batch`, `row` and `column`.
    """


@operator("c", "a", "b")
def addmm(
    c: Operand,
    a: Operand,
    b: Operand,
    alpha: float = 1.0,
    beta: float = 1.0,
    *,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
    epilogue: DeviceFunction | None = None,
) -> Any:
    """Returns `activation(alpha * a @ b + beta * c)`, computed in float32 and rounded once.

    The result belongs to the library and the device of `c`, and has the promoted type of all three
    operands. The arguments that are not listed here are those of `matmul`.

    Args:
        c: Broadcasts to the product's shape, so a bias is `(N,)`. It is not read when `beta` is 0.
        alpha: Scales the product.
        beta: Scales `c`.
        activation: Applied last. "gelu" is the erf form.
        out: An array to write into and return. It may be `c` itself.
        epilogue: Runs before the activation, and also sees `alpha * a @ b` as `product`, and `c`.
    """
