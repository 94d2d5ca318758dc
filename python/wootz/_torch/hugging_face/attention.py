"""`attn_implementation="wootz"`."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.utils import logging

from wootz import _core, scaled_dot_product_attention, varlen_attention
from wootz._routing import implementation
from wootz._torch.hugging_face import batching, masks, packing, paged
from wootz._torch.hugging_face.support import takes_short_masks

_logger: Any = logging.get_logger("transformers.wootz")


class _Visible(NamedTuple):
    mask: Tensor | None
    window: tuple[int | None, int] | None = None
    lengths: Tensor | None = None
    offsets: packing.Offsets | None = None


def _meaning_of(
    module: Any, mask: Tensor | None, queries: int, keys: int, is_causal: Any
) -> _Visible:
    """As much of a mask as Wootz can take in other terms."""
    if mask is None:
        hides = queries > 1 and is_causal and takes_short_masks(getattr(module, "config", None))
        return _Visible(None, (None, 0) if hides else None)
    if isinstance(mask, packing.PatternMask):
        if mask.pattern is None or mask.shape[2:] != (queries, keys):
            return _Visible(mask.dense)
        size = mask.pattern.window
        return _Visible(None, (None if size is None else size - 1, 0), None, mask.pattern.offsets)
    if note := masks.causal_note(mask):
        return _Visible(mask if note.is_padded else None, (None, 0), note.lengths)
    return _Visible(mask)


def _with_packing(
    module: Any, visible: _Visible, query: Tensor, is_causal: Any, others: dict[str, Any]
) -> _Visible:
    batch, _, length, _ = query.shape
    if visible.lengths is not None or (visible.mask is not None and batch > 1):
        return visible  # Offsets would count neither a cache's slots nor padding.
    offsets = packing.given_offsets(others, batch * length, bool(is_causal)) or visible.offsets
    if (
        not offsets
        and visible.mask is None
        and visible.window
        and getattr(module, "training", False)
    ):
        offsets = packing.restarts(others.get("position_ids"), batch, length)
    return _Visible(*visible[:3], offsets)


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
    if others.get("output_attentions"):
        _logger.warning_once(
            "`wootz` attention returns no weights for `output_attentions=True`; "
            'use attn_implementation="eager" to get them.'
        )
    sinks = sinks if s_aux is None else s_aux
    if "write_index" in others:
        if not batching.adapt():
            raise ValueError(
                "Wootz does not know the continuous batching of this version of transformers; "
                'install one from 5.16 to 5.27, or use attn_implementation="sdpa"'
            )
        if any(x is not None for x in (position_bias, indices, block_indices)):
            raise ValueError(
                f"{type(module).__name__} adds a bias or selects keys, which Wootz does not do in "
                'continuous batching; use attn_implementation="sdpa"'
            )
        scores = {"scale": scaling, "softcap": softcap, "sinks": sinks}
        return paged.attention(module, query, key, value, others, **scores), None
    batch, heads, length, _ = query.shape
    if batch == 1 and key.shape[0] != 1:  # Learned queries, which every sequence shares.
        batch = key.shape[0]
        query = query.expand(batch, -1, -1, -1)
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    visible = _meaning_of(module, attention_mask, length, key.shape[2], is_causal)
    if length == key.shape[2] > 1:
        visible = _with_packing(module, visible, query, is_causal, others)
    mask, window, lengths, offsets = visible
    if indices is not None:
        mask = masks.both(mask, masks.selected_keys(indices, heads, key.shape[2]))
    if block_indices is not None:
        block = module.config.index_block_size
        mask = masks.both(mask, masks.selected_keys(block_indices, heads, key.shape[2], block))
        if mask.is_floating_point():  # Padding attends evenly, as in "eager": indexers read it.
            mask = mask.clamp(min=torch.finfo(mask.dtype).min)
    if position_bias is not None:
        mask = masks.both(mask, position_bias)

    has_query_sinks = sinks is not None and sinks.dim() == 4
    options: dict[str, Any] = {
        "scale": scaling,
        "window": window,
        "softcap": softcap,
        "dropout": dropout,
    }
    if offsets and mask is None and not has_query_sinks:
        q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (query, key, value))
        packed = varlen_attention(q, k, v, *offsets, sinks=sinks, **options)
        return packed.unflatten(0, (batch, length)), None
    if offsets:
        mask = masks.both(mask, packing.same_sequence(offsets, batch, length, key.shape[2]))

    attend = partial(
        scaled_dot_product_attention, query, key, value, mask=mask, kv_lengths=lengths, **options
    )
    if has_query_sinks:  # Each takes its share afterwards.
        result, lse = attend(return_lse=True, out_dtype="float32")
        result = (result * (lse[..., None] - sinks).sigmoid()).to(query.dtype)
    else:
        out = None
        if length > 1 and implementation(query, key, value, mask, sinks) is _core:
            # In the returned order, to save a copy.
            out = query.new_empty(batch, length, heads, value.shape[3]).transpose(1, 2)
        result = attend(sinks=sinks, out=out)
    return result.transpose(1, 2).contiguous(), None


def paged_attention(module: Any, *arguments: Any, **keywords: Any) -> tuple[Tensor, None]:
    """transformers makes no masks for this name, so a plain call would see padding."""
    if "write_index" not in keywords:
        raise ValueError(
            '"paged|wootz" is for continuous batching; call the model with '
            'attn_implementation="wootz", which serves both'
        )
    return attention(module, *arguments, **keywords)
