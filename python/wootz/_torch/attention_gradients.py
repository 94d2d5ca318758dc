"""The kernel of attention's backward pass, as PyTorch calls and traces it."""

from typing import Any

import torch
from torch import Tensor

from wootz._gradients.attention import DIFFERENTIABLE, check_caches
from wootz._gradients.framework import Gradients, Needs
from wootz._torch.backward_kernels import fill, is_plain_backward, schema
from wootz._torch.schemas import to_schema, unpassed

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
SCHEMA = schema("_attention_backward", _TYPES)


def empty(*values: Any) -> list[Tensor]:
    """Each wanted gradient, in its operand's storage order, or else autograd would copy it."""
    operands, wanted = values[: len(DIFFERENTIABLE)], values[len(DIFFERENTIABLE)]
    return [torch.empty_like(x) for x, is_wanted in zip(operands, wanted, strict=True) if is_wanted]


def run(*values: Any) -> list[Tensor]:
    given = dict(zip(_TYPES, values, strict=True))
    check_caches(given, torch.float8_e4m3fn)
    given["window"] = given.pop("window_left"), given.pop("window_right")
    if (number := given.pop("seed_number")) is not None:
        given["seed"] = number
    if given["deterministic"] is None:
        given["deterministic"] = torch.are_deterministic_algorithms_enabled()
    # A sum's gradient is one broadcast value, which the fast kernels cannot read in place.
    if 0 in given["d_output"].stride() or given["d_output"].stride(-1) != 1:
        given["d_output"] = given["d_output"].contiguous()
    return fill("attention_backward", given, DIFFERENTIABLE, empty(*values))


def gradients(op: str, needs: Needs, arguments: dict[str, Any]) -> Gradients:
    results = {name: arguments.pop(name) for name in ("output", "lse", "d_output", "d_lse")}
    given = to_schema(op, arguments | unpassed(op)) if "window" in arguments else arguments
    if not given["return_lse"]:  # Only a direct call of the operator leaves it out.
        lse = getattr(torch.ops.wootz, op)(**given | {"return_lse": True})[1]
        results |= {"lse": lse, "d_lse": None}
    given |= results
    given["wanted"] = [needs(name) for name in DIFFERENTIABLE]
    is_plain = is_plain_backward(given["d_output"], given["output"])
    found = (run if is_plain else torch.ops.wootz._attention_backward)(*map(given.get, _TYPES))
    return dict(zip(filter(needs, DIFFERENTIABLE), found, strict=True))
