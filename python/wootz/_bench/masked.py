"""Block-masked products: their masks, inputs, peers and reference."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

import wootz
from wootz._bench import BenchError, sparse_peers
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.matmul import Matmul
from wootz._bench.sampling import is_close, spread
from wootz._bench.shrinking import shrunk
from wootz._bench.workload import Call, Check, Inputs

MASKS = ("out", "lhs", "rhs")  # In the order of block_masked_mm's arguments.
PATTERNS = ("random", "banded", "triangular", "block_diagonal")


def draw_pattern(pattern: str, shape: Shape, density: float, seed: int) -> Array:
    """Keeps about that share of the blocks, and at least one."""
    row, column = ((np.arange(count) + 0.5) / count for count in shape)
    if pattern == "block_diagonal":
        groups = min(round(1 / density), *shape)
        return (row[:, None] * groups).astype(int) == (column * groups).astype(int)
    if pattern == "random":
        draws = np.random.default_rng(seed).random(shape)
        return draws <= max(density, draws.min())
    above_diagonal = column - row[:, None]
    distance = abs(above_diagonal) if pattern == "banded" else above_diagonal
    return distance <= np.quantile(distance, density)


@dataclass(frozen=True, kw_only=True)
class Masked(Matmul):
    """Its inputs are `a`, `b` and the three masks, then what the peers get for nothing: `a` and
    `b` with zeros in their dropped blocks, the result's dropped elements, and boolean masks."""

    op: str = "block_masked_mm"
    density: Mapping[str, float] = field(hash=False)
    block: int = 64
    pattern: str = "random"
    multiplies: bool = False
    peer: str = "libraries"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("batch", (1,))
        self.require_choice("epilogue", (None,))
        self.require_sizes("block")
        self.require_choice("block", (32, 64, 128))
        self.require_choice("pattern", PATTERNS)
        self.require_choice("multiplies", (False, True))
        self.require_choice("peer", ("libraries", "wootz-dense"))
        shares = self.density if isinstance(self.density, dict) else {}
        if not shares or not all(
            name in MASKS and type(share) in (int, float) and 0 < share <= 1
            for name, share in shares.items()
        ):
            raise BenchError(
                "density must give one or more of out, lhs and rhs a share above 0 and at most 1, "
                f"not {self.density!r}"
            )

    def extents(self, size: int) -> Array:
        """Of each block along an axis."""
        return np.minimum(size - np.arange(0, size, self.block), self.block)

    @cached_property
    def kept(self) -> dict[str, Array]:
        """All three masks as booleans. An absent one is true."""
        tm, tn, tk = (len(self.extents(size)) for size in (self.m, self.n, self.k))
        shapes = {"out": (tm, tn), "lhs": (tm, tk), "rhs": (tk, tn)}
        return {
            name: draw_pattern(self.pattern, shapes[name], self.density.get(name, 1), seed)
            for seed, name in enumerate(MASKS)
        }

    @cached_property
    def masks(self) -> dict[str, Array]:
        """Those that the call gets."""
        masks = {name: self.kept[name] for name in self.density}
        if not self.multiplies:
            return masks
        draw = np.random.default_rng(len(MASKS)).uniform
        return {name: (x * draw(0.5, 1.5, x.shape)).astype(np.float32) for name, x in masks.items()}

    @cached_property
    def useful(self) -> tuple[int, int]:
        """The multiplications that reach the result, and the elements of `a` and `b` in them."""
        out, lhs, rhs = (self.kept[name].astype(float) for name in MASKS)
        m, n, k = (self.extents(size) for size in (self.m, self.n, self.k))
        a, b = lhs * (out @ rhs.T > 0), rhs * (lhs.T @ out > 0)
        return int(m @ (out * (lhs * k @ rhs)) @ n), int(m @ a @ k + k @ b @ n)

    @property
    def flops(self) -> int:
        return 2 * self.useful[0]

    @property
    def input_bytes(self) -> int:
        return self.useful[1] * self.element_bytes + sum(x.nbytes for x in self.masks.values())

    @property
    def bytes_held(self) -> int:
        return 2 * (super().input_bytes + self.output_bytes)

    @property
    def shape(self) -> str:
        shares = " ".join(f"{name} {100 * share:g}%" for name, share in self.density.items())
        pattern = "" if self.pattern == "random" else f" {self.pattern}"
        return f"{super().shape} /{self.block} {shares}{pattern}" + " scaled" * self.multiplies

    def scaled(self, flops: float) -> "Masked":
        """Dense peers get twice the time. Reading a byte takes as long as 16 operations."""
        return shrunk(
            self, ("m", "n", "k"), lambda x: max(x.m * x.n * x.k, 8 * x.bytes_held) > flops
        )

    def all_inputs(self, library: Library, new_array: Callable[[Shape, str], Array]) -> Inputs:
        def elements(blocks: Array, shape: Shape) -> Array:
            rows, columns = (library.from_numpy(np.arange(size) // self.block) for size in shape)
            return library.from_numpy(np.ascontiguousarray(blocks))[:, columns][rows]

        def with_zeros(x: Array, name: str, order: str) -> Array:
            if name not in self.masks:
                return x
            stored, kept = (x.T, self.kept[name].T) if order == "T" else (x, self.kept[name])
            zero = library.zeros((), self.dtype)
            result = library.module.where(elements(kept, stored.shape), stored, zero)
            return result.T if order == "T" else result

        a, b = self.make_inputs(new_array)
        masks = {name: library.from_numpy(mask) for name, mask in self.masks.items()}
        zeroed = map(with_zeros, (a, b), ("lhs", "rhs"), self.layout)
        dropped = elements(~self.kept["out"], (self.m, self.n)) if "out" in masks else None
        boolean = (library.from_numpy(self.kept[x]) if x in masks else None for x in MASKS)
        return a, b, *map(masks.get, MASKS), *zeroed, dropped, *boolean

    def wootz_call(self) -> Call:
        return lambda a, b, *masks: wootz.block_masked_mm(a, b, self.block, *masks[:3])

    def peers(self, library: Library) -> dict[str, Call]:
        def on_zeroed(product: Call, *inputs: Array) -> Array:
            a, b, dropped = inputs[5:8]
            result = product(a, b)
            if dropped is not None and library.name == "torch":
                result.masked_fill_(dropped, 0)
            elif dropped is not None:
                library.module.copyto(result, 0, where=dropped)
            return result

        if self.multiplies:
            return {"wootz-boolean": lambda *x: self.wootz_call()(*x[:2], *x[8:])}
        if self.peer == "wootz-dense":
            return {self.peer: partial(on_zeroed, wootz.matmul)}
        products = {f"{name}-dense": call for name, call in super().peers(library).items()}
        sparse_side = next((name for name in ("rhs", "lhs") if name in self.masks), None)
        if sparse_side and sparse_peers.has_bsr(library, self, self.block, sparse_side):
            products["torch-bsr"] = sparse_peers.BsrProduct(self.block, sparse_side)
        peers: dict[str, Call] = {name: partial(on_zeroed, call) for name, call in products.items()}
        if sparse_peers.has_mlx(library, self):
            in_child = sparse_peers.MlxProduct(self.block)
            peers["mlx"] = lambda *inputs: in_child(*inputs[:5])
        return peers

    def checker(self, inputs: Inputs, library: Library) -> Check:
        rows, columns = spread(self.m), spread(self.n)

        def factors(name: str, down: Array, across: Array) -> Array:
            mask = (self.kept | self.masks)[name]
            return mask[np.ix_(np.array(down) // self.block, np.array(across) // self.block)]

        a = library.to_float64(inputs[0][rows, :]) * factors("lhs", rows, range(self.k))
        b = library.to_float64(inputs[1][:, columns]) * factors("rhs", range(self.k), columns)
        expected = factors("out", rows, columns) * (a @ b)
        return lambda result, owner: is_close(
            owner.to_float64(result[rows, :][:, columns]), expected, self.k, self.dtype
        )

    def checker_of_peers(self, inputs: Inputs, library: Library) -> Check:
        return replace(self, multiplies=False).checker(inputs, library)
