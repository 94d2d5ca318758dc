"""The backward pass of the convolutions, in the manner of `gradients`, through `conv_general`'s."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from wootz import _core
from wootz._torch.gradients import Gradients, Needs, is_plain_backward
from wootz._torch.schemas import listed, to_schema
from wootz._torch.shapes import per_axis, span

_DIFFERENTIABLE = "input", "weight", "bias"
_GEOMETRY = "stride", "padding_low", "padding_high", "kernel_dilation", "input_dilation"
_TYPES = {
    "input": "Tensor",
    "weight": "Tensor",
    "bias": "Tensor?",
    "wanted": "bool[]",
    **dict.fromkeys(("d_input_strides", "d_weight_strides"), "SymInt[]"),
    "d_output": "Tensor",
    **dict.fromkeys(_GEOMETRY, "SymInt[]"),
    "groups": "SymInt",
    "flip": "bool",
    "activation": "str?",
    "precision": "str",
}
SCHEMA = f"_conv_backward({', '.join(f'{x} {name}' for name, x in _TYPES.items())}) -> Tensor[]"


def empty(*values: Any) -> list[Tensor]:
    operands, wanted, strides = values[:3], values[3], (*values[4:6], [1])
    return [
        x.new_empty_strided(x.shape, steps)
        for x, steps in compress(zip(operands, strides, strict=True), wanted)
    ]


def run(*values: Any) -> list[Tensor]:
    given = dict(zip(_TYPES, values, strict=True))
    del given["d_input_strides"], given["d_weight_strides"]
    found = empty(*values)
    unfilled = iter(found)
    for name, is_wanted in zip(_DIFFERENTIABLE, given.pop("wanted"), strict=True):
        given["d_" + name] = next(unfilled) if is_wanted else None
    given["padding"], given["stream"] = (given.pop("padding_low"), given.pop("padding_high")), None
    with torch.no_grad():
        _core.call("conv_general_backward", given)
    return found


def _dense_strides(x: Tensor) -> Sequence[int]:
    """In its storage order, or else autograd would copy the gradient."""
    return x.stride() if x.is_contiguous() else torch.empty_like(x, device="meta").stride()


def _gradients(needs: Needs, g: Tensor, given: dict[str, Any]) -> Gradients:
    if given["activation"] == "relu":
        g, given["activation"] = torch.ops.aten.threshold_backward(g, given["output"], 0), None
    given |= {f"d_{name}_strides": _dense_strides(given[name]) for name in ("input", "weight")}
    for name in _DIFFERENTIABLE:
        if (x := given[name]) is not None and x.is_meta:  # It was not saved, and is not read.
            given[name] = g.new_empty((), dtype=x.dtype).expand(x.shape)
    given |= {name: listed(given[name]) for name in _GEOMETRY}
    given |= {"wanted": [needs(name) for name in _DIFFERENTIABLE], "d_output": g}
    is_plain = is_plain_backward(g, given["input"], given["weight"])
    found = (run if is_plain else torch.ops.wootz._conv_backward)(*(given[x] for x in _TYPES))
    return dict(zip(filter(needs, _DIFFERENTIABLE), found, strict=True))


def conv_general(needs: Needs, g: Tensor, **given: Any) -> Gradients:
    if "padding" in given:
        given |= to_schema("conv_general", given | {"out": None, "stream": None})
    return _gradients(needs, g, given)


def conv(needs: Needs, g: Tensor, *, padding: Any, dilation: Any, **given: Any) -> Gradients:
    general = {"padding_low": padding, "padding_high": padding, "kernel_dilation": dilation}
    return _gradients(needs, g, given | general | {"input_dilation": 1, "flip": False})


def conv_transpose(needs: Needs, g: Tensor, **given: Any) -> Gradients:
    options = (listed(given[name]) for name in ("padding", "dilation", "output_padding"))
    lows, highs = [], []
    for _, taps, dropped, tap_gap, added in per_axis(given["input"], given["weight"], *options):
        lows.append(span(taps, tap_gap) - 1 - dropped)
        highs.append(lows[-1] + added)
    geometry = 1, lows, highs, given["dilation"], given["stride"]
    return _gradients(needs, g, given | dict(zip(_GEOMETRY, geometry, strict=True), flip=True))
