"""Products with quantized weights. Each is a plain workload whose second input is packed."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import wootz
from wootz._bench import DTYPES, BenchError, quantized_peers
from wootz._bench.experts import Projection
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.matmul import Matmul
from wootz._bench.workload import Call, Check, Inputs, Prepared, Workload
from wootz._quantized import MODES


@dataclass(frozen=True, kw_only=True)
class Quantized(Workload):
    """Its inputs are `x`, the arrays that `quantize` returns, and the plain workload's integers."""

    n: int
    k: int
    layout: str = "NT"  # "NN" is transpose=False.
    bits: int = 4
    group_size: int = 64
    mode: str = "affine"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("layout", ("NT", "NN"))
        self.require_choice("mode", MODES)
        self.require_sizes("bits", "group_size")
        self.require_choice("bits", MODES[self.mode].bits)
        self.require_choice("group_size", MODES[self.mode].group_sizes)
        if getattr(self, self.packed_axis) % self.group_size:
            raise BenchError(f"{self.packed_axis} must be a multiple of {self.group_size}")

    @property
    @abstractmethod
    def plain(self) -> Workload:
        """The same product with ordinary weights."""

    @property
    @abstractmethod
    def weights_read(self) -> int: ...

    @property
    def packed_axis(self) -> str:
        return "k" if self.layout == "NT" else "n"

    @property
    def format(self) -> dict[str, Any]:
        return {"group_size": self.group_size, "bits": self.bits, "mode": self.mode}

    @property
    def input_bytes(self) -> int:
        group_bytes = 2 * self.element_bytes if self.mode == "affine" else 1
        packed = self.weights_read * self.bits // 8
        packed += self.weights_read // self.group_size * group_bytes
        return self.plain.input_bytes - self.weights_read * self.element_bytes + packed

    @property
    def bytes_held(self) -> int:
        return self.plain.bytes_held + self.input_bytes  # A peer holds the plain weights.

    @property
    def shape(self) -> str:
        format = f"int{self.bits}/{self.group_size}" if self.mode == "affine" else self.mode
        return f"{self.plain.shape} {format}"

    def scaled(self, flops: float) -> Any:
        smaller = self.plain.scaled(flops)
        size = getattr(smaller, self.packed_axis)
        return self.resized_as(smaller, **{self.packed_axis: size - size % self.group_size})

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        x, b = self.plain.make_inputs(new_array)
        return x, *wootz.quantize(b.swapaxes(-1, -2) if self.layout == "NT" else b, **self.format)

    def split(self, inputs: Inputs) -> tuple[Array, Inputs, Inputs]:
        """Into `x`, the weights and the integers."""
        end = 4 if self.mode == "affine" else 3
        return inputs[0], inputs[1:end], inputs[end:]

    def decoded(self, inputs: Inputs, dtype: str) -> Inputs:
        """The inputs of the plain workload."""
        x, weights, integers = self.split(inputs)
        b = wootz.dequantize(*weights, **self.format, out_dtype=DTYPES[dtype])
        return x, b.swapaxes(-1, -2) if self.layout == "NT" else b, *integers

    def peers(self, library: Library) -> dict[str, Call]:
        def on_decoded(call: Call) -> Call:
            return Prepared(lambda *inputs: partial(call, *self.decoded(inputs, self.dtype)))

        width = f"{8 * self.element_bytes}-bit"
        peers = {f"{name}-{width}": on_decoded(x) for name, x in self.plain.peers(library).items()}
        is_usual = self.layout == "NT" and self.mode in ("affine", "mxfp4") and self.dtype != "f32"
        if is_usual and (library.name, library.device) == ("torch", "gpu") and find_spec("humming"):
            peers["humming"] = Prepared(self.prepare_humming)
        return peers

    def prepare_humming(self, *inputs: Array) -> Callable[[], Array]:
        x, weights, integers = self.split(inputs)
        return quantized_peers.humming(x, weights, self.bits, self.group_size, *integers[:1])

    def checker(self, inputs: Inputs, library: Library) -> Check:
        return self.plain.checker(self.decoded(inputs, "f32"), library)

    def checker_of_peers(self, inputs: Inputs, library: Library) -> Check:
        """Zero points stand for the biases only to a 16-bit rounding, which whole groups share."""
        coarser = replace(self.plain, dtype="f32" if self.dtype == "f32" else "bf16")
        return coarser.checker(self.decoded(inputs, "f32"), library)


@dataclass(frozen=True, kw_only=True)
class QuantizedMatmul(Quantized, Matmul):
    op: str = "quantized_matmul"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("batch", (1,))
        self.require_choice("epilogue", (None,))

    @property
    def plain(self) -> Workload:
        return self.as_kind(Matmul)

    @property
    def weights_read(self) -> int:
        return self.n * self.k

    def wootz_call(self) -> Call:
        return partial(wootz.quantized_matmul, transpose=self.layout == "NT", **self.format)

    def peers(self, library: Library) -> dict[str, Call]:
        peers = super().peers(library)
        is_int4 = (self.mode, self.bits, self.layout, self.n % 16) == ("affine", 4, "NT", 0)
        if (
            is_int4
            and library.name == "torch"
            and (library.device == "cpu" or self.dtype == "bf16")
        ):
            peers["int4pack"] = Prepared(quantized_peers.int4pack)
        return peers


@dataclass(frozen=True, kw_only=True)
class GatherQmm(Quantized, Projection):
    op: str = "gather_qmm"

    @property
    def plain(self) -> Workload:
        return self.as_kind(Projection)

    @property
    def weights_read(self) -> int:
        return len(np.unique(self.routing)) * self.n * self.k

    def wootz_call(self) -> Call:
        product: Call = partial(
            wootz.gather_qmm,
            transpose=self.layout == "NT",
            sorted_indices=self.rows == "sorted",
            **self.format,
        )
        return lambda *inputs: product(*inputs[:-2], rhs_indices=inputs[-2])
