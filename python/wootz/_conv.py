"""Convolutions on arrays whose channels come last."""

from __future__ import annotations

from typing import Any

from wootz._declaration import (
    Activation,
    AnyArray,
    DType,
    Operand,
    Padding,
    PerAxis,
    Precision,
    Size,
    listed,
    operator,
)


def for_each_axis(option: PerAxis, axes: int) -> list[int]:
    values = listed(option)
    return values * axes if len(values) == 1 else values


def span(count: int, dilation: int) -> int:
    return 0 if count == 0 else (count - 1) * dilation + 1


@operator("input", "weight", "bias")
def conv1d(
    input: Operand,
    weight: Operand,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: Size = 1,
    *,
    bias: AnyArray = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """`conv2d` along one axis: `input` is `(N, L, C)`, and `weight` `(O, KL, C / groups)`."""


@operator("input", "weight", "bias")
def conv2d(
    input: Operand,
    weight: Operand,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: Size = 1,
    *,
    bias: AnyArray = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """Returns `activation(cross_correlation(input, weight) + bias)`, of shape `(N, H', W', O)`.

    `stride`, `padding` and `dilation` are an integer, or one for each spatial axis. The result has
    the library and the device of `input`, and the promoted type of `input` and `weight`. The
    arguments that are not listed here are those of `matmul`.

    Args:
        input: `(N, H, W, C)`, with any strides. For PyTorch's layout, pass `x.movedim(1, -1)`.
        weight: `(O, KH, KW, C / groups)`. It must not be larger than the padded input.
        stride: The distance between the windows of neighbouring outputs.
        padding: Zeros on both sides. A negative value crops.
        dilation: The distance between the filter's taps.
        groups: Channels and filters fall into this many groups, and a filter sees only its own.
        bias: `(O,)`, of any of the three types.
        activation: Applied last. "gelu" is the erf form.
    """


@operator("input", "weight", "bias")
def conv3d(
    input: Operand,
    weight: Operand,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: Size = 1,
    *,
    bias: AnyArray = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """`conv2d` on volumes: `input` is `(N, D, H, W, C)`, `weight` `(O, KD, KH, KW, C / groups)`."""


@operator("input", "weight", "bias")
def conv_transpose1d(
    input: Operand,
    weight: Operand,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    output_padding: PerAxis = 0,
    groups: Size = 1,
    *,
    bias: AnyArray = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """`conv_transpose2d` along one axis: `input` is `(N, L, C)`."""


@operator("input", "weight", "bias")
def conv_transpose2d(
    input: Operand,
    weight: Operand,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    output_padding: PerAxis = 0,
    groups: Size = 1,
    *,
    bias: AnyArray = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """The transpose of `conv2d`: tap `t` adds input `i` to `i * stride + t * dilation - padding`.

    The arguments that are not listed here are those of `conv2d`.

    Args:
        weight: `(O, KH, KW, C / groups)`, as for `conv2d`. PyTorch's transposed weight `w` becomes
            `w.unflatten(0, (groups, -1)).movedim(1, -1).flatten(0, 1)`.
        padding: Outputs that are dropped on both sides.
        output_padding: More outputs at the high end.
    """


@operator("input", "weight", "bias")
def conv_transpose3d(
    input: Operand,
    weight: Operand,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    output_padding: PerAxis = 0,
    groups: Size = 1,
    *,
    bias: AnyArray = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """`conv_transpose2d` on volumes: `input` is `(N, D, H, W, C)`."""


@operator("input", "weight", "bias")
def conv_general(
    input: Operand,
    weight: Operand,
    stride: PerAxis = 1,
    padding: Padding = 0,
    kernel_dilation: PerAxis = 1,
    input_dilation: PerAxis = 1,
    groups: Size = 1,
    flip: bool = False,
    *,
    bias: AnyArray = None,
    activation: Activation | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """A convolution along one to three axes, of which all the others are cases.

    The arguments that are not listed here are those of `conv2d`.

    Args:
        padding: May also be `(lows, highs)`, each with a value for every axis. It applies after
            `input_dilation`, and a negative value crops.
        kernel_dilation: The distance between the filter's taps.
        input_dilation: The distance between the input's samples. Zeros lie between them, and cost
            no work.
        flip: Reverses the filter along its spatial axes.
    """
