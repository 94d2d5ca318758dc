"""Attention in transformers' continuous batching, which reads the pool of pages in place.

A step packs the new tokens of its requests. It lists the slots of the pool that they are written
to, and either the slots of all their keys or, if every request decodes, a table of their pages.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wootz import merge_attention, varlen_attention

Attend = Callable[..., Any]  # `varlen_attention`, with the step's queries and the layer's options.
_NOTE = "_wootz_pool"


class Pool(NamedTuple):
    """One layer's part of the cache. Its arrays are `(slots, Hkv, D)`."""

    cache: Any
    layer: int
    group: int  # Of the layers that share their slots.
    kind: str
    keys: Tensor
    values: Tensor
    page_size: int
    window: int | None
    new_slot: int  # In a window's list of slots, it stands for one of the step's own tokens.


def pool_of(cache: Any, layer: int) -> Pool | None:
    """None for a cache of latents, which the model expands before its attention."""
    if not hasattr(cache, "layer_to_allocator"):
        group, index = cache.layer_index_to_group_indices[layer]
        window = cache.sliding_windows[layer] if cache.sliding_windows[layer] > 1 else None
        kind = "sliding_attention" if window else "full_attention"
        arrays = cache.key_cache[index], cache.value_cache[index]
        return Pool(
            cache, layer, group, kind, *arrays, cache.block_size, window, cache.sentinel_index
        )
    owner = cache.layer_to_allocator[layer]
    if not hasattr(owner, "_kv_token_views"):
        return None
    keys, values = owner._kv_token_views[layer]
    window = getattr(owner, "sliding_window", None)
    sizes = owner.tokens_per_page, window, owner.sentinel_index
    return Pool(cache, layer, owner.index, owner.layer_type, keys[: len(values)], values, *sizes)


def defer_update(pool: Pool, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """For a model that updates its cache itself, and would get a copy of all that it holds."""
    key = key.view_as(key)
    setattr(key, _NOTE, (pool, value))
    return key, value


def as_pages(slots: Tensor, size: int) -> Tensor:
    whole = slots[: len(slots) // size * size]
    return torch.unflatten(whole, 0, (-1, size)).transpose(1, 2)


def read_pages(attend: Attend, keys: Tensor, values: Tensor, size: int, **options: Any) -> Any:
    return attend(as_pages(keys, size), as_pages(values, size), **options)


def read_window(
    attend: Attend, keys: Tensor, values: Tensor, new: tuple[Tensor, Tensor], **pages: Tensor
) -> Tensor:
    """The step's tokens would overwrite keys that they still see, so they are read apart."""
    part = partial(attend, return_lse=True, out_dtype="float32")
    parts = read_pages(part, keys, values, 1, sinks=None, **pages), part(*new)
    outputs, lses = zip(*parts, strict=True)
    merged, _ = merge_attention(
        [x.transpose(0, 1)[None] for x in outputs], [x[None] for x in lses], out_dtype=keys.dtype
    )
    return merged[0].transpose(0, 1).contiguous()  # type: ignore[no-any-return]


def _of_kind(given: Any, pool: Pool) -> Any:
    return given[pool.kind] if isinstance(given, dict) else given


def _longest(step: dict[str, Any], side: str) -> Any:
    return step.get(f"max_length_{side}", step.get(f"max_seqlen_{side}"))


class _Places(NamedTuple):
    written: Tensor
    pages: dict[str, Tensor]  # Empty if no request has a past.


def _find_places(pool: Pool, step: dict[str, Any], tokens: int) -> _Places:
    offsets = _of_kind(step["cu_seq_lens_k"], pool)
    lengths = offsets.diff()
    if (tables := step.get("block_table")) is not None:
        table = tables[pool.group][: len(lengths)]
        last = (lengths - 1).clamp(min=0).long()
        page = table.gather(1, last[:, None] // pool.page_size)[:, 0]
        spare = _spare_slot(pool)
        written = torch.where(lengths > 0, page * pool.page_size + last % pool.page_size, spare)
        return _Places(written[:tokens], {"kv_lengths": lengths, "page_table": table})
    written, slots = step["write_index"][pool.group], step["read_index"][pool.group]
    if slots.numel() == 0:
        return _Places(written, {})
    size = 1 if pool.window else pool.page_size
    keys = torch.arange(0, _of_kind(_longest(step, "k"), pool), size, device=slots.device)
    table = slots[(offsets[:-1, None] + keys).clamp(max=len(slots) - 1)]
    if not pool.window:
        table = table // size
    elif _longest(step, "q") == 1:
        own = written[step["cu_seq_lens_q"][:-1, None].clamp(max=len(written) - 1)]
        table = torch.where(table == pool.new_slot, own, table)
    else:
        table = torch.where(table == pool.new_slot, -1, table)
    return _Places(written, {"kv_lengths": lengths, "page_table": table.int()})


def _spare_slot(pool: Pool) -> int:
    """Where the tokens that only pad a step are written."""
    owners = getattr(pool.cache, "layer_to_allocator", None)
    return int((owners[pool.layer] if owners else pool.cache).write_trash_index)


def _places(pool: Pool, step: dict[str, Any], tokens: int) -> _Places:
    """A group's first layer finds them in each pass, so that a graph holds that too."""
    known = vars(pool.cache).setdefault("_wootz_places", {})
    last_layer, places = known.get(pool.group, (pool.layer, None))
    if pool.layer <= last_layer:
        places = _find_places(pool, step, tokens)
    known[pool.group] = pool.layer, places
    return places  # type: ignore[no-any-return]


def _pool_for(module: Any, key: Tensor, value: Tensor, step: dict[str, Any]) -> Pool | None:
    if step.get("cache") is not None:
        return pool_of(step["cache"], module.layer_idx)
    pool, given_value = getattr(key, _NOTE, (None, value))
    if given_value is not value or (pool is None and isinstance(step["cu_seq_lens_k"], dict)):
        raise ValueError(
            f"{type(module).__name__} changes its keys or values after it has cached them, so "
            'Wootz cannot read its pages; use attn_implementation="sdpa"'
        )
    return pool


def packed(x: Tensor) -> Tensor:
    return x[0].transpose(0, 1)


def attending(query: Tensor, offsets: Tensor, window: int | None, **options: Any) -> Attend:
    left = None if window is None else window - 1
    return partial(varlen_attention, packed(query), q_offsets=offsets, window=(left, 0), **options)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, step: dict[str, Any], **options: Any
) -> Tensor:
    """Takes the step's own keys and values, and returns `(1, tokens, Hq, Dv)`."""
    pool = _pool_for(module, key, value, step)
    new = packed(key), packed(value)
    attend = attending(query, step["cu_seq_lens_q"], pool and pool.window, **options)
    if pool is None:
        return attend(*new, kv_offsets=step["cu_seq_lens_k"])[None]  # type: ignore[no-any-return]
    written, pages = _places(pool, step, len(new[0]))
    values = pool.values[..., : value.shape[3]]
    result = None
    if not pages:
        result = attend(*new)
    elif pool.window and _longest(step, "q") > 1:
        result = read_window(attend, pool.keys, values, new, **pages)
    pool.keys.index_copy_(0, written, new[0])
    values.index_copy_(0, written, new[1])
    if result is None:
        result = read_pages(
            attend, pool.keys, values, 1 if pool.window else pool.page_size, **pages
        )
    return result[None]  # type: ignore[no-any-return]
