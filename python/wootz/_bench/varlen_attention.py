"""Causal attention over packed sequences: its inputs, peers and reference."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import wootz
from wootz._bench import BenchError, attention_peers
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.sampling import spread
from wootz._bench.training import ATTENTION_PASSES, attention_sample, with_backward
from wootz._bench.workload import Call, Check, Inputs, Workload


@dataclass(frozen=True, kw_only=True)
class VarlenAttention(Workload):
    op: str = "varlen_attention"
    hq: int
    hkv: int
    d: int
    q_lengths: tuple[int, ...]
    kv_lengths: tuple[int, ...] | None = None
    backward: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_sizes("hq", "hkv", "d")
        self.require_choice("backward", (False, True))
        if self.hq % self.hkv:
            raise BenchError(f"hq must be a multiple of hkv, {self.hkv}, not {self.hq}")
        for field in ("q_lengths", *["kv_lengths"] * (self.kv_lengths is not None)):
            lengths = getattr(self, field)
            is_list = isinstance(lengths, list | tuple) and lengths
            if (
                not is_list
                or any(type(x) is not int or x < 1 for x in lengths)
                or sum(lengths) >= 2**30
            ):
                raise BenchError(
                    f"{field} must be positive integers with a sum below 2^30, not {lengths!r}"
                )
            object.__setattr__(self, field, tuple(lengths))
        queries, keys = self.lengths
        if len(queries) != len(keys) or any(x > y for x, y in zip(queries, keys, strict=True)):
            raise BenchError("kv_lengths needs, for each of q_lengths, a length at least as large")

    @property
    def lengths(self) -> attention_peers.Lengths:
        return self.q_lengths, self.kv_lengths or self.q_lengths

    @property
    def flops(self) -> int:
        scores = sum(x * y - x * (x - 1) // 2 for x, y in zip(*self.lengths, strict=True))
        return int(4 * self.hq * self.d * scores * (ATTENTION_PASSES if self.backward else 1))

    @property
    def input_bytes(self) -> int:
        queries, keys = map(sum, self.lengths)
        rows = self.hq * queries * (1 + self.backward) + 2 * self.hkv * keys
        return rows * self.d * self.element_bytes

    @property
    def output_bytes(self) -> int:
        result = self.hq * sum(self.q_lengths) * self.d * self.element_bytes
        return self.input_bytes if self.backward else result

    @property
    def shape(self) -> str:
        queries, keys = map(sum, self.lengths)
        sizes = f"{self.hq}/{self.hkv} {queries}x{keys}x{self.d} in {len(self.q_lengths)}"
        return sizes + " backward" * self.backward

    def scaled(self, flops: float) -> "VarlenAttention":
        """Drops key heads, then halves the lengths. Holding a byte counts as 16 operations."""

        def excess(each: VarlenAttention) -> float:
            return max(each.flops, 16 * each.bytes_held) / flops

        hkv = min(self.hkv, max(2, int(self.hkv / excess(self))))
        smaller = replace(self, hkv=hkv, hq=self.hq // self.hkv * hkv)
        while excess(smaller) > 1 and max(smaller.lengths[1]) > 1:
            queries, keys = (tuple(-(-x // 2) for x in side) for side in smaller.lengths)
            smaller = replace(smaller, q_lengths=queries, kv_lengths=keys)
        return smaller

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        queries, keys = map(sum, self.lengths)
        shapes = (queries, self.hq), (keys, self.hkv), (keys, self.hkv)
        return tuple(new_array((*shape, self.d), self.dtype) for shape in shapes)

    def make_integers(self) -> Inputs:
        return tuple(np.cumsum([0, *side], dtype=np.int32) for side in self.lengths)

    def all_inputs(self, library: Library, new_array: Callable[[Shape, str], Array]) -> Inputs:
        inputs = super().all_inputs(library, new_array)
        return (*inputs, new_array(inputs[0].shape, self.dtype)) if self.backward else inputs

    def with_passes(self, call: Call) -> Call:
        return with_backward(call) if self.backward else call

    def wootz_call(self) -> Call:
        return self.with_passes(partial(wootz.varlen_attention, mask="causal"))

    def peers(self, library: Library) -> dict[str, Call]:
        if library.name != "torch":
            return {}
        peers: dict[str, Call] = {}
        if library.device == "cpu" or self.dtype == "f32":
            peers["torch"] = attention_peers.each_sequence
        else:
            peers["flash"] = attention_peers.packed_flash
            if attention_peers.has_flash4():
                peers["flash4"] = attention_peers.packed_flash4
        return {name: self.with_passes(partial(x, self.lengths)) for name, x in peers.items()}

    def checker(self, inputs: Inputs, library: Library) -> Check:
        """Samples the first head of the first sequence, and the last of the last."""
        (q_offsets, kv_offsets), samples = self.make_integers(), []
        for batch, head in ((0, 0), (len(self.q_lengths) - 1, self.hq - 1)):
            queries, keys = (side[batch] for side in self.lengths)
            rows = [int(q_offsets[batch]) + query for query in spread(queries)]
            own = slice(*map(int, kv_offsets[batch : batch + 2]))
            k, v = (library.to_float64(x[own, head * self.hkv // self.hq]) for x in inputs[1:3])
            scores = library.to_float64(inputs[0][:, head][rows, :]) @ k.T / np.sqrt(self.d)
            scores[np.arange(keys) > np.array(spread(queries))[:, None] + keys - queries] = -np.inf
            d_out = library.to_float64(inputs[-1][:, head][rows, :]) if self.backward else None
            samples.append((rows, head, attention_sample(scores, k, v, d_out, self.dtype)))
        return lambda result, owner: all(
            agrees(owner.to_float64(result[:, head][rows, :])) for rows, head, agrees in samples
        )
