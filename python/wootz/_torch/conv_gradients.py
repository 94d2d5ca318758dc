"""The kernel of the convolutions' backward pass, as PyTorch calls and traces it."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from wootz._declaration import listed
from wootz._gradients.conv import DIFFERENTIABLE
from wootz._gradients.framework import Gradients, Needs
from wootz._torch.backward_kernels import fill, is_plain_backward, schema
from wootz._torch.schemas import padding_sides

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
SCHEMA = schema("_conv_backward", _TYPES)


def empty(*values: Any) -> list[Tensor]:
    operands, wanted, strides = values[:3], values[3], (*values[4:6], [1])
    return [
        x.new_empty_strided(x.shape, steps)
        for x, steps in compress(zip(operands, strides, strict=True), wanted)
    ]


def run(*values: Any) -> list[Tensor]:
    given = dict(zip(_TYPES, values, strict=True))
    del given["d_input_strides"], given["d_weight_strides"]
    given["padding"] = given.pop("padding_low"), given.pop("padding_high")
    return fill("conv_general_backward", given, DIFFERENTIABLE, empty(*values))


def _dense_strides(x: Tensor) -> Sequence[int]:
    """In its storage order, or else autograd would copy the gradient."""
    return x.stride() if x.is_contiguous() else torch.empty_like(x, device="meta").stride()


def gradients(needs: Needs, given: dict[str, Any]) -> Gradients:
    g = given["d_output"]
    if "padding" in given:
        given["padding_low"], given["padding_high"] = padding_sides(given["padding"])
    given |= {f"d_{name}_strides": _dense_strides(given[name]) for name in ("input", "weight")}
    for name in DIFFERENTIABLE:
        if (x := given[name]) is not None and x.is_meta:  # It was not saved, and is not read.
            given[name] = g.new_empty((), dtype=x.dtype).expand(x.shape)
    given |= {name: listed(given[name]) for name in _GEOMETRY}
    given["wanted"] = [needs(name) for name in DIFFERENTIABLE]
    is_plain = is_plain_backward(g, given["input"], given["weight"])
    found = (run if is_plain else torch.ops.wootz._conv_backward)(*(given[x] for x in _TYPES))
    return dict(zip(filter(needs, DIFFERENTIABLE), found, strict=True))
