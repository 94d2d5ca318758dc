"""Attention, experts and GPT-2's linear layer for Hugging Face transformers."""

import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.moe import ExpertsInterface
from transformers.masking_utils import causal_mask_function, sdpa_mask
from transformers.pytorch_utils import Conv1D

import wootz
from wootz import _core
from wootz._routing import implementation

# Keywords with which a model asks for attention over other keys than its mask shows.
_UNSUPPORTED = frozenset({"indices", "block_indices", "cache"})

WootzConv1D = Conv1D  # Models pickled after the first release's `accelerate` refer to it.


@cache
def _check_attention_is_replaceable(config_module: str) -> None:
    """A model with attention of its own would accept our name, and then misread our masks."""
    name = config_module.replace(".configuration_", ".modeling_")
    names = vars(sys.modules[name]) if name in sys.modules else {}
    if "ALL_ATTENTION_FUNCTIONS" not in names and any(x.endswith("Attention") for x in names):
        raise ValueError(
            f"{name} does not use transformers' AttentionInterface; "
            'load this model without attn_implementation="wootz"'
        )


def make_mask(batch_size: int, q_length: int, kv_length: int, **options: Any) -> Any:
    """The mask of "sdpa", which models know how to handle: None, or 4-D and boolean.

    A causal one also carries what lets `attention` skip the empty part of a static cache. A model
    that derives another mask from it loses only that.
    """
    if torch.compiler.is_compiling():
        return sdpa_mask(batch_size, q_length, kv_length, **options)
    _check_attention_is_replaceable(type(options.get("config")).__module__)
    if options.get("mask_function", causal_mask_function) is not causal_mask_function:
        return sdpa_mask(batch_size, q_length, kv_length, **options)

    length = options.get("q_offset", 0) + (q_length - options.get("kv_offset", 0))
    is_padded = options.get("attention_mask") is not None
    is_static = isinstance(length, Tensor)
    if is_static:  # To see whether the mask can be left out, the host would wait for the GPU.
        options["allow_is_causal_skip"] = False
    elif not is_padded and options.get("allow_is_causal_skip", True) and length == q_length:
        return None  # Some versions of sdpa_mask never say so while a graph is captured.
    mask = sdpa_mask(batch_size, q_length, kv_length, **options)
    if mask is not None and (is_static or length <= kv_length):
        lengths = length.expand(batch_size) if is_static else None
        if not is_static and length < kv_length:
            lengths = torch.full((batch_size,), length, device=mask.device)
        mask._wootz_causal = lengths, is_padded  # type: ignore[attr-defined]
    return mask


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Returns `(B, Lq, Hq, Dv)`, and no weights."""
    if dropout:
        raise ValueError(
            f"Wootz's attention has no dropout, and got {dropout}; call model.eval(), "
            'or train with attn_implementation="sdpa"'
        )
    for name in _UNSUPPORTED:
        if others.get(name) is not None:
            raise ValueError(
                f"{type(module).__name__} passes {name} to its attention, which Wootz's does not "
                'take; use attn_implementation="sdpa"'
            )
    batch, heads, length, _ = query.shape
    if batch == 1 and key.shape[0] != 1:  # Learned queries, which every sequence shares.
        batch = key.shape[0]
        query = query.expand(batch, -1, -1, -1)
    route = implementation(query)
    mask, window, lengths = attention_mask, None, None
    if mask is None:
        if length > 1 and (getattr(module, "is_causal", True) if is_causal is None else is_causal):
            window = None, 0
            if key.shape[2] > length:  # As in PyTorch, the first query sees the first key.
                key, value = key[:, :, :length], value[:, :, :length]
                position_bias = None if position_bias is None else position_bias[..., :length]
    elif not torch.compiler.is_compiling() and hasattr(mask, "_wootz_causal"):
        lengths, is_padded = mask._wootz_causal
        mask, window = mask if is_padded else None, (None, 0)
    if position_bias is not None:
        mask = _add_mask(position_bias, mask)

    out = None
    if length > 1 and route is _core:  # Written in the order that is returned, to save a copy.
        out = query.new_empty(batch, length, heads, value.shape[3]).transpose(1, 2)
    options = scaling, mask, sinks if s_aux is None else s_aux, window, softcap, lengths
    result = route.scaled_dot_product_attention(
        query, key, value, *options, None, False, out, None, "float32", None
    )
    return result.transpose(1, 2).contiguous(), None


def _add_mask(bias: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return bias
    return bias.where(mask, -torch.inf) if mask.dtype == torch.bool else bias + mask


def _project(module: Any, name: str, x: Tensor, ids: Tensor) -> Any:
    weights = getattr(module, name)
    weights = weights if module.is_transposed else weights.mT
    if not module.has_bias:
        return wootz.gather_mm(x, weights, None, ids)
    bias = getattr(module, f"{name}_bias").unsqueeze(1)
    return wootz.gather_mm(x, weights, None, ids, c=bias, c_indices=ids)


def experts(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """For each of T tokens, the weighted sum of its experts' results. Nothing is sorted here."""
    ids = top_k_index
    if getattr(module, "_is_expert_parallel", True):  # Older versions do not say.
        ids = ids.masked_fill(ids >= module.num_experts, -1)  # Another rank's experts.
    tokens, top_k = ids.shape
    first = "gate_up_proj" if module.has_gate else "up_proj"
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


def register() -> None:
    AttentionInterface.register("wootz", attention)
    AttentionMaskInterface.register("wootz", make_mask)
    ExpertsInterface.register("wootz", experts)
