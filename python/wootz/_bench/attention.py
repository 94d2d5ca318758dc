"""Attention: its inputs, peers and reference."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

import wootz
from wootz._bench import BenchError, attention_peers
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.sampling import spread
from wootz._bench.shrinking import SKINNY, shrink
from wootz._bench.training import ATTENTION_PASSES, attention_sample, with_backward
from wootz._bench.workload import Call, Check, Inputs, Workload

LONGEST_OVER_SHORTEST = 64  # Of uneven lengths.


class Arrays(NamedTuple):
    """The inputs. Those that a workload does not need are None."""

    q: Array
    k: Array
    v: Array
    mask: Array = None
    peer_mask: Array = None  # All that is hidden or added, ready to add to the scores.
    lengths: Array = None
    even_lengths: Array = None
    page_table: Array = None
    k_pool: Array = None
    v_pool: Array = None


@dataclass(frozen=True, kw_only=True)
class AttentionSizes(Workload):
    b: int
    hq: int
    hkv: int
    lq: int
    lk: int
    d: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_sizes("b", "hq", "hkv", "lq", "lk", "d")
        if self.hq % self.hkv:
            raise BenchError(f"hq must be a multiple of hkv, {self.hkv}, not {self.hq}")


@dataclass(frozen=True, kw_only=True)
class Attention(AttentionSizes):
    op: str = "attention"
    dv: int | None = None
    causal: bool = False
    window: int | None = None
    documents: int | None = None
    bias: bool = False
    uneven: bool = False
    page_size: int | None = None
    backward: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        optional = ("dv", "window", "documents", "page_size")
        self.require_sizes(*(name for name in optional if getattr(self, name) is not None))
        for flag in ("causal", "bias", "uneven", "backward"):
            self.require_choice(flag, (False, True))
        if self.page_size and self.lk % self.page_size:
            raise BenchError(f"lk must be a multiple of page_size, {self.page_size}, not {self.lk}")
        if self.is_causal and self.lq > self.lk:
            raise BenchError(f"causal attention needs lq to be at most lk, {self.lk}")
        if self.documents and (self.bias or self.uneven):
            raise BenchError("documents do not go with bias or uneven")
        if self.backward and self.page_size:
            raise BenchError("pages have no backward pass")

    @property
    def value_size(self) -> int:
        return self.dv or self.d

    @property
    def is_causal(self) -> bool:
        return bool(self.causal or self.window or self.documents)

    @property
    def peers_need_mask(self) -> bool:
        """PyTorch's own causal mask is aligned at the top left."""
        is_offset = self.causal and self.lq not in (1, self.lk)
        has_torch_peers = not (self.page_size or self.uneven)
        return has_torch_peers and bool(self.window or self.documents or self.bias or is_offset)

    @cached_property
    def lengths(self) -> Array:
        if not self.uneven:
            return np.full(self.b, self.lk, np.int32)
        lengths = np.geomspace(self.lk, self.lk / LONGEST_OVER_SHORTEST, self.b).round()
        return np.random.default_rng(0).permutation(lengths.clip(min(self.lq, self.lk))).astype("i")

    @property
    def even_lengths(self) -> Array:
        return np.full(self.b, round(self.lengths.mean()), np.int32)

    def seen(self, length: int) -> tuple[Array, Array]:
        """For each query, its first key and the one after its last."""
        position = np.arange(self.lq) + length - self.lq
        first = np.zeros_like(position)
        if self.documents:
            first = -(-(position * self.documents // length * length) // self.documents)
        if self.window:
            first = np.maximum(first, position + 1 - self.window)
        return first, position + 1 if self.is_causal else np.full(self.lq, length)

    @cached_property
    def useful(self) -> tuple[int, int]:
        """For one head of the batch: the scores that count, and the keys in them."""
        scores = keys = 0
        for length, count in zip(*np.unique(self.lengths, return_counts=True), strict=True):
            first, end = self.seen(length)
            scores += int(count * (end - first).sum())
            keys += int(count * (length - first[0]))
        return scores, keys

    @property
    def flops(self) -> int:
        forward = 2 * self.hq * self.useful[0] * (self.d + self.value_size)
        return int(ATTENTION_PASSES * forward) if self.backward else forward

    @property
    def input_bytes(self) -> int:
        cache = self.hkv * self.useful[1] * (self.d + self.value_size)
        elements = self.hq * self.lq * (self.b * self.d + self.bias * self.lk) + cache
        elements += self.backward * self.b * self.hq * self.lq * self.value_size
        return elements * self.element_bytes + bool(self.documents) * self.lq * self.lk

    @property
    def output_bytes(self) -> int:
        result = self.b * self.hq * self.lq * self.value_size * self.element_bytes
        return self.input_bytes if self.backward else result

    @property
    def bytes_held(self) -> int:
        caches = self.b * self.lk * (2 if self.page_size else 1) - self.useful[1]
        peer_mask = self.peers_need_mask * (self.hq if self.bias else 1) * self.lq * self.lk
        unread = self.hkv * caches * (self.d + self.value_size) + peer_mask
        return self.bytes_moved + unread * self.element_bytes

    @property
    def shape(self) -> str:
        head = f"{self.d}/{self.dv}" if self.dv else self.d
        flags = [name for name in ("causal", "bias", "uneven", "backward") if getattr(self, name)]
        sizes = {"window": self.window, "documents": self.documents, "pages of": self.page_size}
        options = flags + [f"{name} {size}" for name, size in sizes.items() if size]
        return " ".join([f"{self.b}x{self.hq}/{self.hkv} {self.lq}x{self.lk}x{head}", *options])

    def scaled(self, flops: float) -> "Attention":
        """Drops sequences, then key heads, then shrinks the lengths. Peers that skip nothing get
        four times the operations, and holding a byte counts as 16."""

        def excess(each: Attention) -> float:
            dense = 2 * each.hq * each.lq * int(each.lengths.sum()) * (each.d + each.value_size)
            return max(each.flops, dense / 4, 16 * each.bytes_held) / flops

        fewest = min(self.b, 8) if self.uneven else 1
        narrow = replace(self, b=min(self.b, max(fewest, int(self.b / excess(self)))))
        hkv = min(self.hkv, max(2, int(self.hkv / excess(narrow))))
        smaller = narrow = replace(narrow, hkv=hkv, hq=self.hq // self.hkv * hkv)
        factor, page = 1.0, self.page_size or 1
        while excess(smaller) > 1 and factor * max(self.lq, self.lk) > SKINNY:
            factor *= 0.99
            lk = -(-shrink(self.lk, factor) // page) * page
            lq = min(shrink(self.lq, factor), lk if self.is_causal else self.lq)
            window = self.window and max(1, self.window * lk // self.lk)
            smaller = replace(narrow, lq=lq, lk=lk, window=window)
        return smaller

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        q = new_array((self.b, self.hq, self.lq, self.d), self.dtype)
        k = new_array((self.b, self.hkv, self.lk, self.d), self.dtype)
        v = new_array((self.b, self.hkv, self.lk, self.value_size), self.dtype)
        bias = new_array((1, self.hq, self.lq, self.lk), self.dtype) if self.bias else None
        return Arrays(q, k, v, bias)

    def visible(self, library: Library) -> Array:
        first, end = (library.from_numpy(x)[None, None, :, None] for x in self.seen(self.lk))
        keys = library.from_numpy(np.arange(self.lk))
        return (first <= keys) & (keys < end)

    def shuffled_table(self, library: Library) -> Array:
        order = np.random.default_rng(0).permutation(self.b * self.lk // (self.page_size or 1))
        return library.from_numpy(order.reshape(self.b, -1).astype(np.int32))

    def pool(self, library: Library, cache: Array, table: Array) -> Array:
        pages = cache.reshape(self.b, self.hkv, -1, self.page_size, cache.shape[3]).swapaxes(1, 2)
        pool = library.empty((self.b * pages.shape[1], *pages.shape[2:]), self.dtype)
        pool[table] = pages
        return pool

    def all_inputs(self, library: Library, new_array: Callable[[Shape, str], Array]) -> Inputs:
        x = Arrays(*self.make_inputs(new_array))
        if self.peers_need_mask:
            zero = library.zeros((1,), self.dtype)
            hidden = library.zeros((1,), self.dtype)
            hidden[0] = -np.inf
            kept = x.mask if self.bias else zero
            x = x._replace(peer_mask=library.module.where(self.visible(library), kept, hidden))
        if self.documents:
            x = x._replace(mask=self.visible(library))
        if self.uneven or self.page_size:
            lengths, even = map(library.from_numpy, (self.lengths, self.even_lengths))
            x = x._replace(lengths=lengths, even_lengths=even)
        if self.page_size:
            table = self.shuffled_table(library)
            k_pool, v_pool = (self.pool(library, cache, table) for cache in (x.k, x.v))
            x = x._replace(page_table=table, k_pool=k_pool, v_pool=v_pool)
        if self.backward:
            return *x, new_array((self.b, self.hq, self.lq, self.value_size), self.dtype)
        return x

    def attend(self, *inputs: Array, paged: bool = False, even: bool = False) -> Array:
        x = Arrays(*inputs)
        left = self.window - 1 if self.window else None
        lengths = x.even_lengths if even else x.lengths
        return wootz.scaled_dot_product_attention(
            x.q,
            *((x.k_pool, x.v_pool) if paged else (x.k, x.v)),
            mask=x.mask,
            window=(left, 0) if self.causal or self.window else None,
            kv_lengths=lengths if paged or self.uneven else None,
            page_table=x.page_table if paged else None,
        )

    def with_passes(self, call: Call) -> Call:
        return with_backward(call) if self.backward else call

    def wootz_call(self) -> Call:
        return self.with_passes(partial(self.attend, paged=bool(self.page_size)))

    def peers(self, library: Library) -> dict[str, Call]:
        return {name: self.with_passes(x) for name, x in self.forward_peers(library).items()}

    def forward_peers(self, library: Library) -> dict[str, Call]:
        if self.page_size:
            return {"wootz-contiguous": self.attend}
        if self.uneven:
            return {"wootz-even": partial(self.attend, even=True)}
        if library.name != "torch":
            return {}
        is_causal = self.causal and self.lq > 1 and not self.peers_need_mask

        def sdpa(backend: str | None) -> Call:
            call = partial(attention_peers.sdpa, backend, is_causal)
            return lambda q, k, v, _mask, peer_mask, *_others: call(q, k, v, peer_mask)

        if library.device == "cpu":
            return {"torch": sdpa(None)}
        if self.dtype == "f32":
            return {"efficient": sdpa("EFFICIENT_ATTENTION")}
        peers = {"cudnn": sdpa("CUDNN_ATTENTION")}
        if self.bias:
            peers["efficient"] = sdpa("EFFICIENT_ATTENTION")
        elif self.peers_need_mask:
            peers["flex"] = attention_peers.CausalFlex(self.window, self.documents)
        elif self.d == self.value_size <= 256:
            peers["flash"] = sdpa("FLASH_ATTENTION")
        if attention_peers.has_flash4() and not (self.bias or self.documents):
            peers["flash4"] = partial(attention_peers.flash4, self.is_causal, self.window)
        return peers

    def checker_for(self, lengths: Array, inputs: Inputs, library: Library) -> Check:
        """Samples the first head of the first sequence, and the last of the last."""
        x, rows = Arrays(*inputs[: len(Arrays._fields)]), spread(self.lq)
        samples = []
        for batch, head in ((0, 0), (self.b - 1, self.hq - 1)):
            q = library.to_float64(x.q[batch, head][rows, :])
            k, v = (library.to_float64(a[batch, head * self.hkv // self.hq]) for a in (x.k, x.v))
            scores = q @ k.T / np.sqrt(self.d)
            if self.bias:
                scores += library.to_float64(x.mask[0, head][rows, :])
            first, end = (bound[rows, None] for bound in self.seen(int(lengths[batch])))
            keys = np.arange(self.lk)
            scores = np.where((first <= keys) & (keys < end), scores, -np.inf)
            d_out = library.to_float64(inputs[-1][batch, head][rows, :]) if self.backward else None
            samples.append((batch, head, attention_sample(scores, k, v, d_out, self.dtype)))
        return lambda result, owner: all(
            agrees(owner.to_float64(result[batch, head][rows, :]))
            for batch, head, agrees in samples
        )

    def checker(self, inputs: Inputs, library: Library) -> Check:
        return self.checker_for(self.lengths, inputs, library)

    def checker_of_peers(self, inputs: Inputs, library: Library) -> Check:
        lengths = self.lengths if self.page_size else self.even_lengths
        return self.checker_for(lengths, inputs, library)
