"""The backward pass of attention, in the manner of `gradients`. One kernel finds them all."""

from typing import Any

import torch
from torch import Tensor

from wootz import _core
from wootz._torch.gradients import Gradients, Needs, is_plain_backward
from wootz._torch.schemas import to_schema, unpassed

_DIFFERENTIABLE = "q", "k", "v", "mask", "sinks"
_TYPES = {
    **dict.fromkeys(("q", "k", "v"), "Tensor"),
    **dict.fromkeys(("mask", "sinks"), "Tensor?"),
    "wanted": "bool[]",
    **dict.fromkeys(("output", "lse", "d_output"), "Tensor"),
    **dict.fromkeys(("d_lse", "q_offsets", "kv_offsets", "kv_lengths", "page_table"), "Tensor?"),
    **dict.fromkeys(("window_left", "window_right", "seed_number"), "SymInt?"),
    **dict.fromkeys(("scale", "softcap"), "float?"),
    "dropout": "float",
    "seed": "Tensor?",
    "deterministic": "bool?",
    "precision": "str",
}
SCHEMA = (
    f"_attention_backward({', '.join(f'{x} {name}' for name, x in _TYPES.items())}) -> Tensor[]"
)


def empty(*values: Any) -> list[Tensor]:
    """Each wanted gradient, in its operand's storage order, or else autograd would copy it."""
    operands, wanted = values[: len(_DIFFERENTIABLE)], values[len(_DIFFERENTIABLE)]
    return [torch.empty_like(x) for x, is_wanted in zip(operands, wanted, strict=True) if is_wanted]


def run(*values: Any) -> list[Tensor]:
    given = dict(zip(_TYPES, values, strict=True))
    if given["page_table"] is not None:
        raise NotImplementedError(
            "attention over a paged cache has no backward pass; pass k and v whole where you train"
        )
    if torch.float8_e4m3fn in (given["k"].dtype, given["v"].dtype):
        raise NotImplementedError(
            "attention over an 8-bit cache has no backward pass; use 16 or 32 bits where you train"
        )
    found = empty(*values)
    unfilled = iter(found)
    for name, is_wanted in zip(_DIFFERENTIABLE, given.pop("wanted"), strict=True):
        given["d_" + name] = next(unfilled) if is_wanted else None
    given["window"], given["stream"] = (given.pop("window_left"), given.pop("window_right")), None
    if (number := given.pop("seed_number")) is not None:
        given["seed"] = number
    if given["deterministic"] is None:
        given["deterministic"] = torch.are_deterministic_algorithms_enabled()
    with torch.no_grad():
        # A sum's gradient is one broadcast value, which the fast kernels cannot read in place.
        if 0 in given["d_output"].stride() or given["d_output"].stride(-1) != 1:
            given["d_output"] = given["d_output"].contiguous()
        _core.call("attention_backward", given)
    return found


def _gradients(
    op: str, needs: Needs, g: Tensor | None, d_lse: Tensor | None, arguments: dict[str, Any]
) -> Gradients:
    output, lse = arguments.pop("output"), arguments.pop("lse")
    given = to_schema(op, arguments | unpassed(op)) if "window" in arguments else arguments
    if not given["return_lse"]:  # Only a direct call of the operator leaves it out.
        lse, d_lse = getattr(torch.ops.wootz, op)(**given | {"return_lse": True})[1], None
    wanted = [needs(name) for name in _DIFFERENTIABLE]
    g = torch.zeros_like(output) if g is None else g
    given |= {"wanted": wanted, "output": output, "lse": lse, "d_output": g, "d_lse": d_lse}
    is_plain = is_plain_backward(g, output)
    found = (run if is_plain else torch.ops.wootz._attention_backward)(*map(given.get, _TYPES))
    return dict(zip(filter(needs, _DIFFERENTIABLE), found, strict=True))


def scaled_dot_product_attention(
    needs: Needs, g: Tensor | None, d_lse: Tensor | None = None, **arguments: Any
) -> Gradients:
    return _gradients("scaled_dot_product_attention", needs, g, d_lse, arguments)


def varlen_attention(
    needs: Needs, g: Tensor | None, d_lse: Tensor | None = None, **arguments: Any
) -> Gradients:
    return _gradients("varlen_attention", needs, g, d_lse, arguments)
