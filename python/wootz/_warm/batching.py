"""Runs a model's layers as the steps of continuous batching do."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from wootz._torch.hugging_face import paged

# Attention has all its plans by this many tokens, with a short and with a long past.
_MOST_QUERIES = 65
_PAGE_SIZE = 256
_PAGE_COUNTS = 1, 1024
_PROBE_TOKENS = 16
_NAME = "wootz_warming"


def run_probe(model: Any, _batch: int, _tokens: int) -> None:
    """transformers sizes its pool from one plain call."""
    ids = torch.zeros(1, _PROBE_TOKENS, dtype=torch.long, device="meta")
    model(input_ids=ids, use_cache=True)


def run_step(model: Any, _batch: int, tokens: int) -> None:
    """A step packs its tokens into one row, and wants the logits of some of them."""
    AttentionInterface.register(_NAME, _attention)
    config = model.config.get_text_config()
    before, config._attn_implementation_internal = config._attn_implementation, _NAME
    try:
        model(input_ids=torch.zeros(1, tokens, dtype=torch.long, device="meta"), use_cache=False)
    finally:
        config._attn_implementation_internal = before


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: Any, **given: Any
) -> tuple[Tensor, None]:
    """Makes each kind of call that `paged.attention` can."""
    window = given.get("sliding_window") or getattr(module, "sliding_window", None)
    scores = {
        "scale": given.get("scaling"),
        "softcap": given.get("softcap"),
        "sinks": given.get("s_aux", given.get("sinks")),
    }
    few, *own = (x[:, :, :_MOST_QUERIES].contiguous() for x in (query, key, value))
    offsets = torch.empty(2, dtype=torch.int32, device="meta")
    attend = paged.attending(few, offsets, window, **scores)
    new = paged.packed(own[0]), paged.packed(own[1])
    keys, values = (x.new_empty(4 * _PAGE_SIZE, *x.shape[1:]) for x in new)
    attend(*new)
    attend(keys, values, kv_offsets=offsets)
    for count in _PAGE_COUNTS:
        pages = {"kv_lengths": offsets[:1], "page_table": offsets.new_empty(1, count)}
        paged.read_pages(attend, keys, values, 1 if window else _PAGE_SIZE, **pages)
        if window:
            paged.read_window(attend, keys, values, new, **pages)
    return query.new_empty(1, query.shape[2], query.shape[1], value.shape[3]), None
