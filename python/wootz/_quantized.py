"""Quantized weights, in MLX's layout."""

from __future__ import annotations

from typing import Any, NamedTuple

from wootz._declaration import (
    Activation,
    AnyArray,
    DType,
    Operand,
    Precision,
    QuantizationMode,
    Scale,
    operator,
)


class Choices(NamedTuple):
    """What a mode allows, with its defaults first."""

    bits: tuple[int, ...]
    group_sizes: tuple[int, ...]


MODES = {
    "affine": Choices((4, 2, 3, 5, 6, 8), (64, 32, 128)),
    "mxfp4": Choices((4,), (32,)),
    "mxfp8": Choices((8,), (32,)),
    "nvfp4": Choices((4,), (16,)),
}


@operator("w", "global_scale")
def quantize(  # type: ignore[empty-body]
    w: AnyArray,
    group_size: int | None = None,
    bits: int | None = None,
    mode: QuantizationMode = "affine",
    global_scale: Scale = None,
    *,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> tuple[Any, ...]:
    """Returns `(w, scales, biases)`, without the biases in the modes other than "affine".

    The new `w` is `(..., N, K * bits / 32)` of uint32. The others are `(..., N, K / group_size)`.
    The arguments that are not listed here are those of `matmul`.

    Args:
        w: `(..., N, K)`, of float32, float16 or bfloat16. K is a multiple of `group_size`.
        group_size: How many neighbours along K share a scale: 64, 32 or 128 for "affine", 32 for
            "mxfp4" and "mxfp8", and 16 for "nvfp4". The first is the default.
        bits: 4, 2, 3, 5, 6 or 8 for "affine". The other modes have the bits of their names.
        mode: In "affine" a value is `code * scale + bias`. In the others, codes are small floats
            and scales are uint8.
        global_scale: For "nvfp4", the largest magnitude in a matrix, which spreads the scales over
            their range. A number, or a float32 array that broadcasts to the batch axes.
        out: The arrays to write into and return.
        out_dtype: The type of affine scales and biases. The default is that of `w`.
    """


@operator("w", "scales", "biases", "global_scale")
def dequantize(
    w: AnyArray,
    scales: AnyArray,
    biases: AnyArray = None,
    group_size: int | None = None,
    bits: int | None = None,
    mode: QuantizationMode = "affine",
    global_scale: Scale = None,
    dtype: DType = None,
    *,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """Returns the `(..., N, K)` values of quantized weights, each rounded once from float32.

    The arguments that are not listed here are those of `quantize` and `matmul`.

    Args:
        w: The packed codes, as uint32 or int32.
        dtype: The result's type, like `out_dtype`. The default is that of affine scales, and
            bfloat16 in the other modes.
    """


@operator("x", "c", "scales", "biases", "global_scale")
def quantized_matmul(
    x: Operand,
    w: AnyArray,
    scales: AnyArray,
    biases: AnyArray = None,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: QuantizationMode = "affine",
    *,
    global_scale: Scale = None,
    c: Operand = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """Returns `activation(x @ W.T + c)`, where `W` is `dequantize(w, scales, biases, ...)`.

    The weights are decoded as they are read, and batch axes broadcast. The result has the type of
    `x`, promoted with that of `c`. The arguments that are not listed here are those of `quantize`
    and `addmm`.

    Args:
        x: `(..., M, K)` or `(K,)`, of float32, float16 or bfloat16.
        w: The packed codes of `(..., N, K)` weights, as uint32 or int32.
        scales: In "affine", they and the biases may have any of the three float types.
        transpose: If False, the product is `x @ W`: `W` is `(..., K, N)`, grouped along N.
    """


@operator("x", "c", "scales", "biases", "global_scale")
def gather_qmm(
    x: Operand,
    w: AnyArray,
    scales: AnyArray,
    biases: AnyArray = None,
    lhs_indices: AnyArray = None,
    rhs_indices: AnyArray = None,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: QuantizationMode = "affine",
    *,
    sorted_indices: bool = False,
    global_scale: Scale = None,
    c: Operand = None,
    c_indices: AnyArray = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """Returns `activation(x[lhs_indices] @ W[rhs_indices].T + c[c_indices])` for quantized `W`.

    The indices are those of `gather_mm`, and the other arguments those of `quantized_matmul`.
    """
