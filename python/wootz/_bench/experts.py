"""The products of a mixture-of-experts layer: their routing, inputs, peers and reference."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

import wootz
from wootz._bench import BenchError
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.sampling import is_close, spread
from wootz._bench.shrinking import shrunk
from wootz._bench.workload import Call, Check, Inputs, Workload


@dataclass(frozen=True, kw_only=True)
class Routed(Workload):
    """Each token goes to `top_k` experts, whose weights are (k, n). A route is one such pair."""

    tokens: int
    top_k: int
    experts: int
    n: int
    k: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_sizes("tokens", "top_k", "experts", "n", "k")
        if self.top_k > self.experts:
            raise BenchError(f"top_k must be at most experts, {self.experts}, not {self.top_k}")

    @cached_property
    def routing(self) -> Array:
        """The experts of each token. Some are more popular than others."""
        generator = np.random.default_rng(0)
        bias = 0.3 * generator.standard_normal(self.experts, np.float32)
        logits = generator.standard_normal((self.tokens, self.experts), np.float32) + bias
        return np.argsort(-logits)[:, : self.top_k].copy()

    @property
    def ends(self) -> Array:
        """Where each expert's routes end, once they are sorted."""
        return np.bincount(self.routing.ravel(), minlength=self.experts).cumsum(dtype=np.int32)

    @property
    def routes(self) -> int:
        return self.tokens * self.top_k

    @property
    def flops(self) -> int:
        return 2 * self.routes * self.n * self.k

    @property
    def bytes_held(self) -> int:
        elements = self.routes * (self.n + self.k) + self.experts * self.n * self.k
        return elements * self.element_bytes + 8 * self.tokens * self.experts

    @property
    def shape(self) -> str:
        return f"{self.tokens} to {self.top_k} of {self.experts}, {self.n}x{self.k}"

    def scaled(self, flops: float) -> "Routed":
        """Shrinks the large sizes by one factor. Reading a byte takes as long as 8 operations."""
        return shrunk(self, ("tokens", "n", "k"), lambda x: max(x.flops, 8 * x.bytes_held) > flops)

    def peers(self, library: Library) -> dict[str, Call]:
        if library.device == "cpu":
            widens = library.name == "numpy" and self.dtype != "f32"
            name = f"{library.name}-loop{'-via-f32' if widens else ''}"
            product = in_float32 if widens else library.module.matmul
            return {name: partial(self.loop_over_experts, library, product)}
        # Elsewhere torch._grouped_mm reads its offsets on the host, which a graph cannot hold.
        if library.name != "torch" or self.dtype != "bf16":
            return {}
        has_kernel = library.module.cuda.get_device_capability()[0] in (9, 10)
        return self.grouped_peers(library) if has_kernel else {}

    @abstractmethod
    def loop_over_experts(self, library: Library, product: Call, *inputs: Array) -> Array: ...

    @abstractmethod
    def grouped_peers(self, library: Library) -> dict[str, Call]:
        """Those that use `torch._grouped_mm`. None may wait for the GPU."""


@dataclass(frozen=True, kw_only=True)
class Projection(Routed):
    """Its inputs are the rows, the weights, the indices, and `ends` for peers of sorted rows."""

    op: str = "gather_mm"
    rows: str = "tokens"
    layout: str = "NT"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("rows", ("tokens", "routes", "sorted"))
        self.require_choice("layout", ("NN", "NT"))

    @property
    def routes_per_row(self) -> int:
        return self.top_k if self.rows == "tokens" else 1

    @property
    def input_bytes(self) -> int:
        weights = len(np.unique(self.routing)) * self.n
        return (self.routes // self.routes_per_row + weights) * self.k * self.element_bytes

    @property
    def output_bytes(self) -> int:
        return self.routes * self.n * self.element_bytes

    @property
    def shape(self) -> str:
        return f"{super().shape} {self.layout}" + ("" if self.rows == "tokens" else f" {self.rows}")

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        x = new_array((self.tokens, self.top_k // self.routes_per_row, 1, self.k), self.dtype)
        if self.layout == "NT":
            return x, new_array((self.experts, self.n, self.k), self.dtype).swapaxes(1, 2)
        return x, new_array((self.experts, self.k, self.n), self.dtype)

    def make_integers(self) -> Inputs:
        if self.rows == "sorted":
            return np.sort(self.routing, axis=None).reshape(self.routing.shape), self.ends
        return self.routing, self.ends

    def wootz_call(self) -> Call:
        is_sorted = self.rows == "sorted"
        return lambda x, w, ids, _ends: wootz.gather_mm(x, w, None, ids, sorted_indices=is_sorted)

    def loop_over_experts(self, library: Library, product: Call, *inputs: Array) -> Array:
        x, w, ids, ends = inputs
        x, out = x.reshape(-1, self.k), library.empty((self.routes, self.n), self.dtype)
        if self.rows == "sorted":
            for expert, rows in slices(ends):
                product(x[rows], w[expert], out=out[rows])
            return out
        order = ids.reshape(-1).argsort()
        sources = order // self.routes_per_row
        counts = library.module.bincount(ids.reshape(-1))
        for expert, rows in slices(counts.cumsum(0)):
            out[order[rows]] = product(x[sources[rows]], w[expert])
        return out

    def grouped_peers(self, library: Library) -> dict[str, Call]:
        torch = library.module
        all_experts = library.from_numpy(np.arange(self.experts))

        def grouped(x: Array, w: Array, _ids: Array, ends: Array) -> Array:
            return torch._grouped_mm(x.view(-1, self.k), w, offs=ends)

        def sort_multiply_scatter(x: Array, w: Array, ids: Array, _ends: Array) -> Array:
            sorted_ids, order = ids.view(-1).sort()
            ends = torch.searchsorted(sorted_ids, all_experts, right=True, out_int32=True)
            sources = order // self.top_k if self.rows == "tokens" else order
            y = grouped(x.view(-1, self.k).index_select(0, sources), w, sorted_ids, ends)
            return torch.empty_like(y).index_copy_(0, order, y)

        if self.rows == "sorted":
            return {"grouped_mm": grouped}
        return {"sort+grouped_mm": sort_multiply_scatter}

    def checker(self, inputs: Inputs, library: Library) -> Check:
        x, w = inputs[0].reshape(-1, self.k), inputs[1]
        ids = self.make_integers()[0].ravel().tolist()
        routes, columns = spread(self.routes), spread(self.n)
        expected = np.array(
            [
                library.to_float64(x[route // self.routes_per_row])
                @ library.to_float64(w[ids[route]][:, columns])
                for route in routes
            ]
        )

        def check(result: Array, owner: Library) -> bool:
            sample = owner.to_float64(result.reshape(-1, self.n)[routes, :][:, columns])
            return is_close(sample, expected, self.k, self.dtype)

        return check


@dataclass(frozen=True, kw_only=True)
class WeightGradient(Routed):
    """Its inputs are sorted rows and their results' gradients, the segments, and their `ends`."""

    op: str = "segmented_mm"

    @property
    def input_bytes(self) -> int:
        return self.routes * (self.n + self.k) * self.element_bytes

    @property
    def output_bytes(self) -> int:
        return self.experts * self.n * self.k * self.element_bytes

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        x, gradient = (new_array((self.routes, size), self.dtype) for size in (self.k, self.n))
        return x.T, gradient

    def make_integers(self) -> Inputs:
        ends = self.ends
        return np.stack([np.append(np.int32(0), ends[:-1]), ends], axis=1), ends

    def wootz_call(self) -> Call:
        return lambda a, b, segments, _ends: wootz.segmented_mm(a, b, segments)

    def loop_over_experts(self, library: Library, product: Call, *inputs: Array) -> Array:
        a, b, segments, _ends = inputs
        out = library.empty((self.experts, self.k, self.n), self.dtype)
        for expert, (begin, end) in enumerate(segments.tolist()):
            product(a[:, begin:end], b[begin:end], out=out[expert])
        return out

    def grouped_peers(self, library: Library) -> dict[str, Call]:
        grouped_mm = library.module._grouped_mm
        return {"grouped_mm": lambda a, b, _segments, ends: grouped_mm(a, b, offs=ends)}

    def checker(self, inputs: Inputs, library: Library) -> Check:
        rows, columns = spread(self.k), spread(self.n)
        a, b = library.to_float64(inputs[0][rows, :]), library.to_float64(inputs[1][:, columns])
        # torch._grouped_mm need not write the result of an empty range.
        expected = {expert: a[:, part] @ b[part] for expert, part in slices(self.ends)}
        depth = math.ceil(self.routes / len(expected))

        def check(result: Array, owner: Library) -> bool:
            sample = owner.to_float64(result[:, rows, :][:, :, columns])
            return all(is_close(sample[e], x, depth, self.dtype) for e, x in expected.items())

        return check


def slices(ends: Array) -> list[tuple[int, slice]]:
    """Each expert that has routes, with their places in sorted order."""
    bounds = [0, *ends.tolist()]
    return [(i, slice(bounds[i], end)) for i, end in enumerate(bounds[1:]) if end > bounds[i]]


def in_float32(a: Array, b: Array, out: Any = None) -> Array:
    """OpenBLAS has no 16-bit product. Storing the result rounds it."""
    product = a.astype(np.float32) @ b.astype(np.float32)
    if out is not None:
        out[...] = product
    return product
