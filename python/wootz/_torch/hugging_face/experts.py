"""`experts_implementation="wootz"`."""

from typing import Any

import torch
from torch import Tensor, nn

import wootz
from wootz._gradients.gathered import MOST_MATRICES
from wootz._torch.hugging_face.gates import gate_options


def _project(module: Any, name: str, x: Tensor, ids: Tensor) -> Any:
    weights = getattr(module, name)
    bias = getattr(module, f"{name}_bias").unsqueeze(1) if module.has_bias else None
    if isinstance(weights, nn.Module):  # They are quantized.
        return weights(x, ids, bias)
    weights = weights if module.is_transposed else weights.mT
    return wootz.gather_mm(x, weights, None, ids, c=bias, c_indices=None if bias is None else ids)


def _layer_options(
    module: Any, first: str, x: Tensor, ids: Tensor, shares: Tensor
) -> dict[str, Any] | None:
    """Those of `expert_layer`, or None if it cannot compute this module."""
    options = gate_options(module)
    if options is None or getattr(module, "has_post_expert_norm", False):
        return None
    trains = torch.is_grad_enabled() and (
        x.requires_grad or any(each.requires_grad for each in (shares, *module.parameters()))
    )
    for role, name in ("up", first), ("down", "down_proj"):
        weights = getattr(module, name)
        if hasattr(weights, "layer_options"):  # They are quantized.
            coding = weights.layer_options(role, x, ids, trains)
            if coding is None or any(options.get(key, y) != y for key, y in coding[1].items()):
                return None
            options |= coding[0] | coding[1]
        elif weights.shape[0] > MOST_MATRICES and torch.is_grad_enabled():
            return None
        else:
            options[role] = weights.mT if module.is_transposed else weights
        options[role + "_bias"] = getattr(module, name + "_bias") if module.has_bias else None
    return options


def experts(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """For each of T tokens, the weighted sum of its experts' results. Nothing is sorted here."""
    ids = top_k_index
    if getattr(module, "_is_expert_parallel", True):  # Older versions do not say.
        ids = ids.masked_fill(ids >= module.num_experts, -1)  # Another rank's experts.
    tokens, top_k = ids.shape
    first = "gate_up_proj" if module.has_gate else "up_proj"
    if (options := _layer_options(module, first, hidden_states, ids, top_k_weights)) is not None:
        result: Tensor = wootz.expert_layer(
            hidden_states, ids, top_k_weights, out_dtype=hidden_states.dtype, **options
        )
        return result
    hidden = _project(module, first, hidden_states[:, None, None], ids).flatten(0, 2)
    hidden = module._apply_gate(hidden) if module.has_gate else module.act_fn(hidden)
    hidden = hidden.view(tokens, top_k, 1, hidden.shape[-1])
    weights = top_k_weights[:, :, None, None]
    if getattr(module, "has_post_expert_norm", False):
        rows = _project(module, "down_proj", hidden, ids).flatten(0, 2)
        rows = module._apply_post_expert_norm(rows, ids.flatten().clamp(min=0))
        results = rows.view(tokens, top_k, 1, rows.shape[-1]) * weights
    elif module.has_bias or hidden.shape[-1] > hidden_states.shape[-1]:
        results = _project(module, "down_proj", hidden, ids) * weights
    else:  # Weighting the narrower side moves less memory.
        results = _project(module, "down_proj", (hidden * weights).to(hidden.dtype), ids)
    return results.sum((1, 2)).to(hidden_states.dtype)  # type: ignore[no-any-return]
