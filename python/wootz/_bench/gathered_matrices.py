"""Whole matrices that three index arrays pick, beside a batched `addmm` with nothing to pick."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import wootz
from wootz._bench import BenchError
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.matmul import ALPHA, BETA, Matmul
from wootz._bench.workload import Call, Check, Inputs


@dataclass(frozen=True, kw_only=True)
class GatheredMatrices(Matmul):
    """Its inputs are `c`, `a` and `b` in order for the peers, then shuffled, then their indices."""

    op: str = "gather_addmm"
    batch: int = 2
    epilogue: str | None = "axpby"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("epilogue", ("axpby",))
        if self.batch < 2:
            raise BenchError(f"batch must be 2 or more, not {self.batch}")

    @property
    def bytes_held(self) -> int:
        return self.bytes_moved + self.input_bytes

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        ordered, shuffled = super().make_inputs(new_array), super().make_inputs(new_array)
        for source, target, indices in zip(ordered, shuffled, self.make_integers(), strict=True):
            target[indices.tolist()] = source
        return *ordered, *shuffled

    def make_integers(self) -> Inputs:
        """Permutations, so that every contender reads as much memory."""
        generator = np.random.default_rng(0)
        return tuple(generator.permutation(self.batch) for _ in range(3))

    def wootz_call(self) -> Call:
        def call(*inputs: Array) -> Array:
            c, a, b, c_indices, *indices = inputs[3:]
            return wootz.gather_mm(a, b, *indices, c=c, c_indices=c_indices, alpha=ALPHA, beta=BETA)

        return call

    def peers(self, library: Library) -> dict[str, Call]:
        def on_ordered(call: Call) -> Call:
            return lambda *inputs: call(*inputs[:3])

        peers = {"wootz-addmm": super().wootz_call()} | super().peers(library)
        return {name: on_ordered(call) for name, call in peers.items()}

    def checker(self, inputs: Inputs, library: Library) -> Check:
        return super().checker(inputs[:3], library)
