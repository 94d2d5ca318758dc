"""The kernel of `expert_layer`'s backward pass, as PyTorch calls and traces it."""

from itertools import compress
from typing import Any

import torch
from torch import Tensor

from wootz._expert_layer import CODING, TRAINED
from wootz._gradients.framework import Gradients, Needs
from wootz._torch.backward_kernels import fill, is_plain_backward, schema

_TYPES = {
    **dict.fromkeys(TRAINED[:4], "Tensor"),
    **dict.fromkeys(TRAINED[4:], "Tensor?"),
    "wanted": "bool[]",
    **dict.fromkeys(("ids", "projections", "d_output"), "Tensor"),
    **dict.fromkeys(CODING, "Tensor?"),
    **dict.fromkeys(("activation", "gate"), "str?"),
    "limit": "float?",
    **dict.fromkeys(("sharpness", "value_offset"), "float"),
    **dict.fromkeys(("mode", "precision"), "str"),
}
SCHEMA = schema("_expert_backward", _TYPES)


def empty(*values: Any) -> list[Tensor]:
    return [torch.empty_like(x) for x in compress(values, values[len(TRAINED)])]


def run(*values: Any) -> list[Tensor]:
    given = dict(zip(_TYPES, values, strict=True), quantize_activations=False)
    return fill("expert_layer_backward", given, TRAINED, empty(*values))


def gradients(needs: Needs, given: dict[str, Any]) -> Gradients:
    g, projections = given.pop("d_output"), given.pop("projections")
    if not given["return_projections"]:  # Only a direct call of the operator leaves them out.
        projections = torch.ops.wootz.expert_layer(**given | {"return_projections": True})[1]
    # The gradient of a sum is a broadcast scalar, which the fast loaders cannot read.
    d_output = g.to(projections.dtype).contiguous()
    given |= {"wanted": list(map(needs, TRAINED)), "projections": projections, "d_output": d_output}
    is_plain = is_plain_backward(g, given["x"], given["up"])
    kernel = run if is_plain else torch.ops.wootz._expert_backward
    found = kernel(*(given[name] for name in _TYPES))
    return dict(zip(filter(needs, TRAINED), found, strict=True))
