"""Backward passes of the quantized operators."""

from typing import Any, NoReturn

import wootz
from wootz._gradients.framework import Arguments, Array, Framework, Gradients, Needs
from wootz._gradients.matrices import Vectors, summed_to, through_activation, with_rank
from wootz._gradients.uses import Uses

_WEIGHTS = "w", "scales", "biases", "global_scale"


def _refuse(op: str, fw: Framework, needs: Needs) -> NoReturn:
    names = " and ".join(filter(needs, _WEIGHTS))
    raise NotImplementedError(
        f"wootz.{op} has no gradient for {names}, since quantized weights cannot be trained; "
        f"pass them {fw.detached}"
    )


def quantize(fw: Framework, needs: Needs, *g: Array, **_: Any) -> Gradients:
    _refuse("quantize", fw, needs)


def dequantize(fw: Framework, needs: Needs, g: Array, **_: Any) -> Gradients:
    _refuse("dequantize", fw, needs)


def _before_activation(
    op: str, fw: Framework, needs: Needs, g: Array, arguments: Arguments
) -> Array:
    """Also leaves `arguments` as the plain function takes them."""
    if any(map(needs, _WEIGHTS)):
        _refuse(op, fw, needs)
    if (number := arguments.pop("global_scale_number", None)) is not None:
        arguments["global_scale"] = number
    activation, arguments["activation"] = arguments["activation"], None
    if activation is None:
        return g
    z = getattr(wootz, op)(**arguments | {"out_dtype": fw.xp.float32})
    return through_activation(fw, g, activation, z)


def _reversed(fw: Framework, arguments: Arguments, g: Array, is_summed: bool) -> Arguments:
    """The arguments of the product that takes `g` back through the same weights."""
    dtype = fw.xp.float32 if is_summed else arguments["x"].dtype
    return arguments | {
        "x": g,
        "c": None,
        "transpose": not arguments["transpose"],
        "out_dtype": dtype,
    }


def quantized_matmul(fw: Framework, needs: Needs, g: Array, **arguments: Any) -> Gradients:
    g = _before_activation("quantized_matmul", fw, needs, g, arguments)
    gradients = {}
    if needs("x"):
        x = with_rank(arguments["x"], 2)
        rows = Vectors(no_rows=arguments["x"].ndim == 1).restore(g)
        parts = wootz.quantized_matmul(
            **_reversed(fw, arguments, rows, rows.shape[:-2] != x.shape[:-2])
        )
        gradients["x"] = fw.sum_to_size(parts, x.shape)
    if needs("c"):
        gradients["c"] = summed_to(fw, g, arguments["c"])
    return gradients


def gather_qmm(fw: Framework, needs: Needs, g: Array, **arguments: Any) -> Gradients:
    g = _before_activation("gather_qmm", fw, needs, g, arguments)
    x, vectors = with_rank(arguments["x"], 2), Vectors(no_rows=arguments["x"].ndim == 1)
    g = vectors.restore(g)
    uses = Uses(fw, g, x, arguments["w"], vectors, arguments)
    gradients = {}
    if needs("x"):
        indices = {"lhs_indices": None, "rhs_indices": uses.b.indices, "c_indices": None}
        parts = wootz.gather_qmm(**_reversed(fw, arguments | indices, uses.flat, uses.repeats_a))
        gradients["x"] = uses.gradient_of_a(parts)
    if needs("c"):
        gradients["c"] = uses.gradient_of_c()
    return gradients
