"""The backward pass of `expert_layer`, in the manner of `gradients`."""

from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import wootz
from wootz import _core
from wootz._expert_layer import CODING, TRAINED
from wootz._torch.gradients import Gradients, Needs, is_plain_backward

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
SCHEMA = f"_expert_backward({', '.join(f'{x} {name}' for name, x in _TYPES.items())}) -> Tensor[]"

_ACTIVATIONS: dict[str | None, Any] = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}


def empty(*values: Any) -> list[Tensor]:
    return [torch.empty_like(x) for x in compress(values, values[len(TRAINED)])]


def run(*values: Any) -> list[Tensor]:
    given: dict[str, Any] = dict(zip(_TYPES, values, strict=True)) | {
        "quantize_activations": False,
        "stream": None,
    }
    found = empty(*values)
    unfilled = iter(found)
    for name, is_wanted in zip(TRAINED, given.pop("wanted"), strict=True):
        given["d_" + name] = next(unfilled) if is_wanted else None
    with torch.no_grad():
        _core.call("expert_layer_backward", given)
    return found


def _project(rows: Tensor, name: str, ids: Tensor, given: dict[str, Any]) -> Any:
    weights, scales, bias = (given[name + part] for part in ("", "_scales", "_bias"))
    options: dict[str, Any] = {"rhs_indices": ids, "precision": given["precision"]}
    if bias is not None:
        options |= {"c": bias[:, None], "c_indices": ids}
    if scales is None:
        return wootz.gather_mm(rows, weights.mT, **options)
    if weights.is_floating_point():
        return wootz.scaled_mm(
            rows, weights.mT, None, scales.mT if scales.dim() > 1 else scales, **options
        )
    return wootz.gather_qmm(
        rows,
        weights,
        scales,
        given[name + "_offsets"],
        group_size=rows.shape[-1] // scales.shape[-1],
        bits=32 * weights.shape[-1] // rows.shape[-1],
        mode=given["mode"],
        global_scale=given[name + "_global_scale"],
        **options,
    )


def _in_steps(x: Tensor, ids: Tensor, shares: Tensor, gate: str | None, **given: Any) -> Any:
    """The layer from operators whose gradients have gradients."""
    sharpness, limit = given["sharpness"], given["limit"]
    gates = values = _project(x[:, None, None], "up", ids, given)
    if gate in ("halves", "interleaved"):
        gates, values = (
            gates.chunk(2, -1) if gate == "halves" else (gates[..., ::2], gates[..., 1::2])
        )
    if limit is not None:
        gates, values = gates.clamp(max=limit), values.clamp(-limit, limit)
    gated = _ACTIVATIONS[given["activation"]](sharpness * gates) / sharpness
    gated = gated if gate is None else gated * (values + given["value_offset"])
    results = _project(gated, "down", ids, given)[:, :, 0]
    return (results * shares.masked_fill(ids < 0, 0)[..., None]).sum(1)


def _has_row_scales(name: str, given: dict[str, Any]) -> bool:
    """Of 8-bit weights, which only `scaled_mm` can differentiate."""
    weights, scales = given[name], given[name + "_scales"]
    return bool(weights.is_floating_point() and scales.shape[-2:-1] == weights.shape[1:2])


def _differentiate_steps(wanted: list[str], g: Tensor, given: dict[str, Any]) -> Gradients:
    records = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views of their own, since the shares usually depend on x.
        own = {
            name: given[name] if records else given[name].detach().requires_grad_()
            for name in wanted
        }
        own = {name: x.view_as(x) for name, x in own.items()}
        result = _in_steps(**given | own)
    found = torch.autograd.grad(
        result, list(own.values()), g.to(result.dtype), create_graph=records
    )
    return dict(zip(wanted, found, strict=True))


def expert_layer(needs: Needs, g: Tensor, *_: Tensor, **given: Any) -> Gradients:
    coded = [name for name in ("up", "down") if given[name + "_scales"] is not None]
    if names := " and ".join(filter(needs, (*coded, *CODING))):
        raise NotImplementedError(
            f"wootz.expert_layer has no gradient for {names}, since quantized weights cannot be "
            "trained; pass them detached"
        )
    wanted = list(filter(needs, TRAINED))
    if torch.is_grad_enabled() or any(_has_row_scales(name, given) for name in coded):
        return _differentiate_steps(wanted, g, given)

    projections = given.pop("projections")
    if not given["return_projections"]:  # Only a direct call of the operator leaves them out.
        projections = torch.ops.wootz.expert_layer(**given | {"return_projections": True})[1]
    # The gradient of a sum is a broadcast scalar, which the fast loaders cannot read.
    d_output = g.to(projections.dtype).contiguous()
    given |= {"wanted": list(map(needs, TRAINED)), "projections": projections, "d_output": d_output}
    is_plain = is_plain_backward(g, given["x"], given["up"])
    kernel = run if is_plain else torch.ops.wootz._expert_backward
    return dict(zip(wanted, kernel(*(given[name] for name in _TYPES)), strict=True))
