"""Backward passes of the quantized operators. They are called as those of `gradients` are."""

from typing import Any, NoReturn

import torch
from torch import Tensor

import wootz
from wootz._torch.gradients import (
    Gradients,
    Needs,
    Uses,
    Vectors,
    summed_to,
    through_activation,
    with_rank,
)

_WEIGHTS = "w", "scales", "biases", "global_scale"


def _refuse(op: str, needs: Needs) -> NoReturn:
    names = " and ".join(filter(needs, _WEIGHTS))
    raise NotImplementedError(
        f"wootz.{op} has no gradient for {names}, since quantized weights cannot be trained; "
        "pass them detached"
    )


def quantize(needs: Needs, *g: Tensor, **_: Any) -> Gradients:
    _refuse("quantize", needs)


def dequantize(needs: Needs, g: Tensor, **_: Any) -> Gradients:
    _refuse("dequantize", needs)


def _before_activation(op: str, needs: Needs, g: Tensor, arguments: dict[str, Any]) -> Tensor:
    """Also leaves `arguments` as the plain function takes them."""
    if any(map(needs, _WEIGHTS)):
        _refuse(op, needs)
    if (number := arguments.pop("global_scale_number", None)) is not None:
        arguments["global_scale"] = number
    activation, arguments["activation"] = arguments["activation"], None
    if activation is None:
        return g
    z = getattr(wootz, op)(**arguments | {"out_dtype": torch.float32})
    return through_activation(g, activation, z)


def _reversed(arguments: dict[str, Any], g: Tensor, is_summed: bool) -> dict[str, Any]:
    """The arguments of the product that takes `g` back through the same weights."""
    dtype = torch.float32 if is_summed else arguments["x"].dtype
    return arguments | {
        "x": g,
        "c": None,
        "transpose": not arguments["transpose"],
        "out_dtype": dtype,
    }


def quantized_matmul(needs: Needs, g: Tensor, **arguments: Any) -> Gradients:
    g = _before_activation("quantized_matmul", needs, g, arguments)
    gradients = {}
    if needs("x"):
        x = with_rank(arguments["x"], 2)
        rows = Vectors(no_rows=arguments["x"].dim() == 1).restore(g)
        parts = wootz.quantized_matmul(
            **_reversed(arguments, rows, rows.shape[:-2] != x.shape[:-2])
        )
        gradients["x"] = parts.sum_to_size(x.shape)
    if needs("c"):
        gradients["c"] = summed_to(g, arguments["c"])
    return gradients


def gather_qmm(needs: Needs, g: Tensor, **arguments: Any) -> Gradients:
    g = _before_activation("gather_qmm", needs, g, arguments)
    x, vectors = with_rank(arguments["x"], 2), Vectors(no_rows=arguments["x"].dim() == 1)
    g = vectors.restore(g)
    uses = Uses(g, x, arguments["w"], vectors, arguments)
    gradients = {}
    if needs("x"):
        indices = {"lhs_indices": None, "rhs_indices": uses.b.indices, "c_indices": None}
        parts = wootz.gather_qmm(**_reversed(arguments | indices, uses.flat, uses.repeats_a))
        gradients["x"] = uses.gradient_of_a(parts)
    if needs("c"):
        gradients["c"] = uses.gradient_of_c()
    return gradients
