"""PyTorch's kernels for attention, and FlashAttention-4 where that is installed."""

from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from wootz._bench.libraries import Array


def sdpa(backend: str | None, is_causal: bool, q: Array, k: Array, v: Array, mask: Array) -> Array:
    """`backend` names an SDPBackend, which fails if it cannot run. None lets PyTorch choose."""
    attention = import_module("torch.nn.attention")
    shape, group = (*q.shape[:3], v.shape[3]), q.shape[1] // k.shape[1]
    if backend == "EFFICIENT_ATTENTION" and group > 1:  # It has no grouped heads.
        if mask is None and not is_causal:
            q = q.reshape(*k.shape[:2], -1, q.shape[3])
        else:
            k, v = (x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (k, v))
    choice = attention.sdpa_kernel(getattr(attention.SDPBackend, backend)) if backend else None
    with choice or nullcontext():
        result = import_module("torch.nn.functional").scaled_dot_product_attention(
            q, k, v, attn_mask=mask, is_causal=is_causal, enable_gqa=q.shape[1] != k.shape[1]
        )
    return result.reshape(shape)


@cache
def has_flash4() -> bool:
    return bool(find_spec("flash_attn") and find_spec("flash_attn.cute"))


def flash4(
    is_causal: bool, window: int | None, q: Array, k: Array, v: Array, *_others: Array
) -> Array:
    """Its causal mask is aligned as Wootz's is."""
    result, _ = import_module("flash_attn.cute").flash_attn_func(
        *(x.transpose(1, 2) for x in (q, k, v)),
        causal=is_causal,
        window_size=(None, None) if window is None else (window - 1, 0),
    )
    return result.transpose(1, 2)


Lengths = tuple[tuple[int, ...], tuple[int, ...]]  # Of the queries, and of the keys.


def packed_flash4(lengths: Lengths, q: Array, k: Array, v: Array, *offsets: Array) -> Array:
    names = "cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k"
    given = dict(zip(names, (*offsets, *map(max, lengths)), strict=True))
    return import_module("flash_attn.cute").flash_attn_varlen_func(q, k, v, causal=True, **given)[0]


def packed_flash(lengths: Lengths, *arrays: Array) -> Array:
    """The kernel of `torch.nn.attention.varlen`, whose own arguments differ between versions."""
    kernel = import_module("torch").ops.aten._flash_attention_forward
    return kernel(*arrays, *map(max, lengths), 0.0, True, False)[0]


def each_sequence(lengths: Lengths, q: Array, k: Array, v: Array, *_offsets: Array) -> Array:
    torch, results = import_module("torch"), []
    splits = (x.split(sizes) for x, sizes in zip((q, k, v), (*lengths, lengths[1]), strict=True))
    for arrays in zip(*splits, strict=True):
        queries, keys = len(arrays[0]), len(arrays[1])
        mask = None
        if 1 < queries < keys:
            mask = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries)
        x, y, z = (each.transpose(0, 1)[None] for each in arrays)
        results.append(sdpa(None, queries == keys, x, y, z, mask)[0].transpose(0, 1))
    return torch.cat(results)


@cache
def compiled_flex() -> Any:
    import_module("torch._dynamo").config.recompile_limit = 256  # Each row is compiled anew.
    flex = import_module("torch.nn.attention.flex_attention").flex_attention
    return import_module("torch").compile(flex, dynamic=False, fullgraph=True)


class CausalFlex:
    """Compiled FlexAttention. The first call builds the block mask, so that is not timed."""

    def __init__(self, window: int | None, documents: int | None) -> None:
        self.window, self.documents = window, documents
        self.block_mask: Any = None

    def __call__(self, q: Array, k: Array, v: Array, *_others: Array) -> Array:
        if self.block_mask is None:
            self.block_mask = self.build_mask(q.shape[2], k.shape[2], q.device)
        is_grouped = q.shape[1] != k.shape[1]
        return compiled_flex()(q, k, v, block_mask=self.block_mask, enable_gqa=is_grouped)

    def build_mask(self, queries: int, keys: int, device: Any) -> Any:
        window, documents, shift = self.window, self.documents, keys - queries

        def is_visible(_batch: Array, _head: Array, query: Array, key: Array) -> Array:
            position = query + shift
            visible = key <= position
            if window is not None:
                visible = visible & (key > position - window)
            if documents is not None:
                visible = visible & (key * documents // keys == position * documents // keys)
            return visible

        create = import_module("torch.nn.attention.flex_attention").create_block_mask
        return create(is_visible, None, None, queries, keys, device=device)
