"""Backward passes of the convolutions, through the kernel of `conv_general`'s."""

from typing import Any

from wootz._conv import for_each_axis, span
from wootz._gradients.framework import Array, Framework, Gradients, Needs

DIFFERENTIABLE = "input", "weight", "bias"


def conv_general(fw: Framework, needs: Needs, g: Array, **given: Any) -> Gradients:
    if given["activation"] == "relu":
        g, given["activation"] = fw.relu_backward(g, given["output"]), None
    given["d_output"] = g
    return fw.conv_backward(needs, given)


def conv(fw: Framework, needs: Needs, g: Array, *, dilation: Any, **given: Any) -> Gradients:
    general = {"kernel_dilation": dilation, "input_dilation": 1, "flip": False}
    return conv_general(fw, needs, g, **given | general)


def conv_transpose(
    fw: Framework, needs: Needs, g: Array, *, dilation: Any, output_padding: Any, **given: Any
) -> Gradients:
    filters = given["weight"].shape[1:-1]
    options = (for_each_axis(x, len(filters)) for x in (given["padding"], dilation, output_padding))
    lows, highs = [], []
    for taps, dropped, tap_gap, added in zip(filters, *options, strict=True):
        lows.append(span(taps, tap_gap) - 1 - dropped)
        highs.append(lows[-1] + added)
    general = {"stride": 1, "padding": (lows, highs), "flip": True}
    general |= {"kernel_dilation": dilation, "input_dilation": given["stride"]}
    return conv_general(fw, needs, g, **given | general)
