"""Products of 8-bit floats, and `quantize_fp8`. A product's plain workload has decoded operands."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import wootz
from wootz._bench import fp8_peers
from wootz._bench.experts import Projection
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.matmul import Matmul
from wootz._bench.sampling import spread
from wootz._bench.workload import Call, Check, Inputs, Prepared, Workload
from wootz._declaration import Block
from wootz._scaled_mm import SCALE_BLOCK, scale_counts

# By the value of `scales`, for matrices whose rows run along K.
ACTIVATION_BLOCKS: dict[str, Block] = {"blocks": (1, 128), "rows": (1, None)}
WEIGHT_BLOCKS: dict[str, Block] = {"blocks": (128, 128), "rows": (1, None)}


def decoded(codes: Array, scales: Array, library: Library, dtype: str) -> Array:
    """By the library's own arithmetic."""
    for axis in -2, -1:
        if scales.shape[axis] not in (1, codes.shape[axis]):
            blocks = library.from_numpy(np.arange(codes.shape[axis]) // SCALE_BLOCK)
            scales = scales[..., blocks] if axis == -1 else scales[..., blocks, :]
    return library.cast(library.cast(codes, "f32") * scales, dtype)


def coded_bytes(rows: int, columns: int, block: Block) -> int:
    return rows * columns + 4 * math.prod(scale_counts((rows, columns), block))


@dataclass(frozen=True, kw_only=True)
class Scaled(Workload):
    """Its inputs start with `a`, and with the codes and the scales of `(..., N, K)` weights."""

    n: int
    k: int
    scales: str = "blocks"
    weights_only: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("layout", ("NT",))
        self.require_choice("scales", WEIGHT_BLOCKS)
        self.require_choice("weights_only", (False, True))

    @property
    @abstractmethod
    def plain(self) -> Workload: ...

    @abstractmethod
    def plain_inputs(self, inputs: Inputs, library: Library, dtype: str) -> Inputs: ...

    @abstractmethod
    def gpu_peers(self) -> dict[str, Callable[..., Callable[[], Array]]]:
        """What prepares each call, for bfloat16 on a card that multiplies 8-bit floats."""

    @property
    def weight_bytes(self) -> int:
        return coded_bytes(self.n, self.k, WEIGHT_BLOCKS[self.scales])

    @property
    def bytes_held(self) -> int:
        return self.plain.bytes_held + self.input_bytes  # A peer holds the plain operands.

    @property
    def shape(self) -> str:
        return f"{self.plain.shape} fp8 {self.scales}" + ", weights only" * self.weights_only

    def scaled(self, flops: float) -> Any:
        return self.resized_as(self.plain.scaled(flops))

    def peers(self, library: Library) -> dict[str, Call]:
        def on_decoded(call: Call) -> Call:
            return Prepared(lambda *x: partial(call, *self.plain_inputs(x, library, self.dtype)))

        width = f"{8 * self.element_bytes}-bit"
        peers = {f"{name}-{width}": on_decoded(x) for name, x in self.plain.peers(library).items()}
        if (library.name, library.device, self.dtype) != ("torch", "gpu", "bf16"):
            return peers
        if library.module.cuda.get_device_capability() >= (8, 9):
            for name, prepare in self.gpu_peers().items():
                if find_spec(fp8_peers.PACKAGES[name]):
                    peers[name] = Prepared(prepare)
        return peers

    def checker(self, inputs: Inputs, library: Library) -> Check:
        """No result is held to float32's tolerance, which sums of 8-bit products miss."""
        coarser = replace(self.plain, dtype="bf16")
        return coarser.checker(self.plain_inputs(inputs, library, "f32"), library)


@dataclass(frozen=True, kw_only=True)
class ScaledMm(Scaled, Matmul):
    """The scales of `a`, if it has any, are its last input."""

    op: str = "scaled_mm"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("batch", (1,))
        self.require_choice("epilogue", (None,))

    @property
    def plain(self) -> Workload:
        return self.as_kind(Matmul)

    @property
    def input_bytes(self) -> int:
        if self.weights_only:
            return self.m * self.k * self.element_bytes + self.weight_bytes
        return coded_bytes(self.m, self.k, ACTIVATION_BLOCKS[self.scales]) + self.weight_bytes

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        a, b = self.plain.make_inputs(new_array)
        weights = wootz.quantize_fp8(b.T, WEIGHT_BLOCKS[self.scales])
        if self.weights_only:
            return a, *weights
        codes, scales = wootz.quantize_fp8(a, ACTIVATION_BLOCKS[self.scales])
        return codes, *weights, scales

    def plain_inputs(self, inputs: Inputs, library: Library, dtype: str) -> Inputs:
        a = inputs[0] if self.weights_only else decoded(inputs[0], inputs[3], library, dtype)
        return a, decoded(inputs[1], inputs[2], library, dtype).T

    def wootz_call(self) -> Call:
        product = partial(wootz.scaled_mm, out_dtype=self.type_name)
        return lambda a, w, w_scales, a_scales=None: product(a, w.T, a_scales, w_scales.T)

    def gpu_peers(self) -> dict[str, Callable[..., Callable[[], Array]]]:
        if self.weights_only:
            return {"humming": fp8_peers.humming}
        peers: dict[str, Any] = {"cublas": fp8_peers.cublas, "humming": fp8_peers.humming}
        return peers | ({"deepgemm": fp8_peers.deepgemm} if self.scales == "blocks" else {})


@dataclass(frozen=True, kw_only=True)
class ScaledGatherMm(Scaled, Projection):
    """Every contender gets ordinary tokens, and quantizes them as part of its call."""

    op: str = "scaled_gather_mm"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("rows", ("tokens", "routes"))

    @property
    def plain(self) -> Workload:
        return self.as_kind(Projection)

    @property
    def input_bytes(self) -> int:
        rows = self.routes // self.routes_per_row
        return rows * self.k * self.element_bytes + len(np.unique(self.routing)) * self.weight_bytes

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        x, b = self.plain.make_inputs(new_array)
        return x, *wootz.quantize_fp8(b.swapaxes(1, 2), WEIGHT_BLOCKS[self.scales])

    def all_inputs(self, library: Library, new_array: Callable[[Shape, str], Array]) -> Inputs:
        """8 bits hold these tokens, so one reference serves however a contender rounds."""
        x, *others = super().all_inputs(library, new_array)
        codes, scales = wootz.quantize_fp8(x, ACTIVATION_BLOCKS[self.scales])
        rounded = library.empty(x.shape, self.dtype)
        rounded[...] = decoded(codes, scales, library, self.dtype)
        return rounded, *others

    def plain_inputs(self, inputs: Inputs, library: Library, dtype: str) -> Inputs:
        x, w, scales, *integers = inputs
        return x, decoded(w, scales, library, dtype).swapaxes(1, 2), *integers

    def wootz_call(self) -> Call:
        product = partial(wootz.scaled_mm, out_dtype=self.type_name)
        block = ACTIVATION_BLOCKS[self.scales]

        def call(x: Array, w: Array, scales: Array, ids: Array, _ends: Array) -> Array:
            x, x_scales = (x, None) if self.weights_only else wootz.quantize_fp8(x, block)
            return product(x, w.swapaxes(1, 2), x_scales, scales.swapaxes(1, 2), rhs_indices=ids)

        return call

    def gpu_peers(self) -> dict[str, Callable[..., Callable[[], Array]]]:
        peers: dict[str, Any] = {"humming": partial(fp8_peers.humming_experts, self.weights_only)}
        if self.scales == "blocks" and not self.weights_only:
            peers["deepgemm"] = fp8_peers.deepgemm_experts
        return peers


@dataclass(frozen=True, kw_only=True)
class QuantizeFp8(Workload):
    """Its peer copies as many bytes as it moves, so the ratio is its share of that bandwidth."""

    op: str = "quantize_fp8"
    m: int
    k: int
    block_rows: int | None = 1
    block_columns: int | None = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_sizes("m", "k")
        for field in "block_rows", "block_columns":
            self.require_choice(field, (1, SCALE_BLOCK, None))

    @property
    def block(self) -> Block:
        return self.block_rows, self.block_columns

    @property
    def input_bytes(self) -> int:
        return self.m * self.k * self.element_bytes

    @property
    def output_bytes(self) -> int:
        return coded_bytes(self.m, self.k, self.block)

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k  # A comparison and a division.

    @property
    def shape(self) -> str:
        return f"{self.m}x{self.k} by {self.block_rows or self.m}x{self.block_columns or self.k}"

    def scaled(self, flops: float) -> "QuantizeFp8":
        """Moving a byte takes as long as 8 operations."""
        return replace(self, m=max(1, min(self.m, int(self.m * flops / (8 * self.bytes_moved)))))

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        return (new_array((self.m, self.k), self.dtype),)

    def wootz_call(self) -> Call:
        return partial(wootz.quantize_fp8, block=self.block)

    def peers(self, library: Library) -> dict[str, Call]:
        count = self.bytes_moved // (2 * self.element_bytes)
        method = "clone" if library.name == "torch" else "copy"
        return {f"{library.name}-copy": lambda x: getattr(x.reshape(-1)[:count], method)()}

    def checker(self, inputs: Inputs, library: Library) -> Check:
        rows = spread(self.m)
        x = library.to_float64(inputs[0][rows, :])

        def check(result: Array, owner: Library) -> bool:
            values = owner.to_float64(decoded(result[0], result[1], owner, "f32")[rows, :])
            return bool((abs(values - x) <= abs(x) / 16 + 2**-16).all())

        return check

    def checker_of_peers(self, inputs: Inputs, library: Library) -> Check:
        first = library.to_float64(inputs[0][0, :1])
        return lambda result, owner: bool(owner.to_float64(result[:1]) == first)
