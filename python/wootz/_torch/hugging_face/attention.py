"""`attn_implementation="wootz"`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.utils import logging

from wootz import _core, scaled_dot_product_attention
from wootz._routing import implementation
from wootz._torch.hugging_face import masks
from wootz._torch.hugging_face.support import takes_short_masks

_logger: Any = logging.get_logger("transformers.wootz")


def _check(module: Any, dropout: float, others: dict[str, Any]) -> None:
    if dropout:
        raise ValueError(
            f"Wootz's attention has no dropout, and got {dropout}; call model.eval(), "
            'or train with attn_implementation="sdpa"'
        )
    if others.get("cache") is not None:
        raise ValueError(
            f"{type(module).__name__} passes a paged cache to its attention, which Wootz's does "
            'not take; use attn_implementation="sdpa"'
        )
    if others.get("output_attentions"):
        _logger.warning_once(
            "`wootz` attention returns no weights for `output_attentions=True`; "
            'use attn_implementation="eager" to get them.'
        )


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
    indices: Tensor | None = None,
    block_indices: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Returns `(B, Lq, Hq, Dv)`, and no weights."""
    _check(module, dropout, others)
    batch, heads, length, _ = query.shape
    if batch == 1 and key.shape[0] != 1:  # Learned queries, which every sequence shares.
        batch = key.shape[0]
        query = query.expand(batch, -1, -1, -1)
    mask, window, lengths = attention_mask, None, None
    if mask is None:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        if length > 1 and is_causal and takes_short_masks(getattr(module, "config", None)):
            window = None, 0
    elif note := masks.causal_note(mask):
        mask, window, lengths = mask if note.is_padded else None, (None, 0), note.lengths
    if indices is not None:
        mask = masks.both(mask, masks.selected_keys(indices, heads, key.shape[2]))
    if block_indices is not None:
        block = module.config.index_block_size
        mask = masks.both(mask, masks.selected_keys(block_indices, heads, key.shape[2], block))
        if mask.is_floating_point():  # Padding attends evenly, as in "eager": indexers read it.
            mask = mask.clamp(min=torch.finfo(mask.dtype).min)
    if position_bias is not None:
        mask = masks.both(mask, position_bias)

    sinks = sinks if s_aux is None else s_aux
    attend = partial(
        scaled_dot_product_attention,
        query,
        key,
        value,
        scale=scaling,
        mask=mask,
        window=window,
        softcap=softcap,
        kv_lengths=lengths,
    )
    if sinks is not None and sinks.dim() == 4:  # One for each query takes its share afterwards.
        result, lse = attend(return_lse=True, out_dtype="float32")
        result = (result * (lse[..., None] - sinks).sigmoid()).to(query.dtype)
    else:
        out = None
        if length > 1 and implementation(query) is _core:  # In the returned order, to save a copy.
            out = query.new_empty(batch, length, heads, value.shape[3]).transpose(1, 2)
        result = attend(sinks=sinks, out=out)
    return result.transpose(1, 2).contiguous(), None
