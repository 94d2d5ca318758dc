"""Causal attention over a server's cache, beside peers that get it contiguous and unquantized."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from importlib import import_module

import wootz
from wootz._bench import BenchError
from wootz._bench.attention import Arrays, Attention, AttentionSizes
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.workload import Call, Check, Inputs

CACHE_SCALE = 0.125


@dataclass(frozen=True, kw_only=True)
class PagedAttention(AttentionSizes):
    op: str = "paged_attention"
    page: int
    cache: str | None = None
    latent: int | None = None  # The values are this many first columns of the keys.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_sizes("page", *(["latent"] if self.latent is not None else []))
        self.require_choice("cache", (None, "fp8"))
        _ = self.paged  # It checks the other fields.
        if self.latent and (self.latent > self.d or self.lq > 1):
            raise BenchError(f"latent must be at most d, {self.d}, and needs an lq of 1")

    @cached_property
    def paged(self) -> Attention:
        sizes = {each.name: getattr(self, each.name) for each in fields(AttentionSizes)}
        return Attention(**sizes, dv=self.latent, causal=True, page_size=self.page)

    @cached_property
    def contiguous(self) -> Attention:
        return replace(self.paged, page_size=None)

    @property
    def flops(self) -> int:
        return self.paged.flops

    @property
    def input_bytes(self) -> int:
        cache = self.b * self.hkv * self.lk * self.d * (1 if self.latent else 2)
        queries = self.b * self.hq * self.lq * self.d
        return cache * (1 if self.cache else self.element_bytes) + queries * self.element_bytes

    @property
    def output_bytes(self) -> int:
        return self.paged.output_bytes

    @property
    def bytes_held(self) -> int:
        return self.paged.bytes_held

    @property
    def shape(self) -> str:
        return self.paged.shape + " latent" * bool(self.latent) + " fp8" * bool(self.cache)

    def scaled(self, flops: float) -> "PagedAttention":
        x = self.paged.scaled(flops)
        return replace(self, b=x.b, hq=x.hq, hkv=x.hkv, lq=x.lq, lk=x.lk)

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        return self.paged.make_inputs(new_array)

    def all_inputs(self, library: Library, new_array: Callable[[Shape, str], Array]) -> Inputs:
        x = Arrays(*self.contiguous.all_inputs(library, new_array))
        lengths, table = library.from_numpy(self.paged.lengths), self.paged.shuffled_table(library)
        pools = [self.paged.pool(library, cache, table) for cache in (x.k, x.v)]
        if self.cache:
            pools = [in_8_bits(pool) for pool in pools]
            k, v = (library.cast(in_8_bits(cache), self.dtype) for cache in (x.k, x.v))
            x = x._replace(k=library.cast(k * CACHE_SCALE, self.dtype))
            x = x._replace(v=library.cast(v * CACHE_SCALE, self.dtype))
        if self.latent:
            x, pools[1] = x._replace(v=x.k[..., : self.latent]), pools[0][..., : self.latent]
        return x._replace(lengths=lengths, page_table=table, k_pool=pools[0], v_pool=pools[1])

    def wootz_call(self) -> Call:
        scale = CACHE_SCALE if self.cache else None

        def attend(*inputs: Array) -> Array:
            x = Arrays(*inputs)
            return wootz.scaled_dot_product_attention(
                x.q,
                x.k_pool,
                x.v_pool,
                mask="causal",
                kv_lengths=x.lengths,
                page_table=x.page_table,
                k_scale=scale,
                v_scale=scale,
            )

        return attend

    def peers(self, library: Library) -> dict[str, Call]:
        if self.latent and library.name == "torch":
            return {"cublas+softmax" if library.device != "cpu" else "torch": two_products}
        return self.contiguous.peers(library)

    def checker(self, inputs: Inputs, library: Library) -> Check:
        return self.contiguous.checker(inputs, library)


def in_8_bits(x: Array) -> Array:
    if hasattr(x, "astype"):
        return (x / CACHE_SCALE).astype(import_module("ml_dtypes").float8_e4m3fn)
    return (x / CACHE_SCALE).to(import_module("torch").float8_e4m3fn)


def two_products(q: Array, k: Array, v: Array, *_others: Array) -> Array:
    """For one query, so the heads that share their keys are the rows of one matrix."""
    rows = q.reshape(*k.shape[:2], -1, q.shape[3]) * q.shape[3] ** -0.5
    return ((rows @ k.mT).softmax(-1) @ v).reshape(*q.shape[:3], -1)
