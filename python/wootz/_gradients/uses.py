"""Which matrices the results of a gathered product use, and sums over those uses."""

from math import prod
from typing import NamedTuple

from wootz._gradients.framework import Arguments, Array, Framework
from wootz._gradients.matrices import Vectors, merged, summed_to


class Picks(NamedTuple):
    """An operand of `gather_mm`, and which of its matrices each result matrix uses."""

    operand: Array
    indices: Array  # Flat, and -1 where the result matrix uses nothing.

    @property
    def matrices(self) -> Array:
        return merged(self.operand, 0, -2)

    @property
    def mT(self) -> "Picks":
        return Picks(self.operand.mT, self.indices)

    def grouped(self, fw: Framework) -> tuple[Array, Array]:
        """The order that sorts the uses by matrix, and each matrix's segment in that order."""
        indices, order = fw.sort(self.indices)
        count = prod(self.operand.shape[:-2])
        bounds = fw.xp.searchsorted(indices, fw.arange(count + 1, indices))
        return order, fw.xp.stack([bounds[:-1], bounds[1:]], -1)

    def scatter_sum(self, fw: Framework, parts: Array) -> Array:
        """Sums the parts of each matrix in a fixed order, which a scatter would not."""
        order, segments = self.grouped(fw)
        rows = merged(parts, 1, parts.ndim)[order]
        ones = fw.full(rows, (1, rows.shape[0]), 1, rows.dtype)
        sums = fw.ops.segmented_mm(ones, rows, segments, out_dtype=self.operand.dtype)
        return sums.reshape(self.operand.shape)


def _flat_indices(fw: Framework, indices: Array | None, operand: Array, g: Array) -> Array:
    """An index for each result matrix. Those out of range become -1, so that they can index."""
    count = prod(operand.shape[:-2])
    if indices is None:
        indices = fw.arange(count, g).reshape(operand.shape[:-2])
    indices = fw.xp.broadcast_to(fw.as_indices(indices), g.shape[:-2]).flatten()
    return fw.xp.where((indices >= 0) & (indices < count), indices, -1)


class Uses:
    """The matrices of `a`, `b` and `c` that each matrix of a gathered product's gradient meets."""

    def __init__(
        self, fw: Framework, g: Array, a: Array, b: Array, vectors: Vectors, arguments: Arguments
    ) -> None:
        self._fw, self._g, self._c = fw, g, arguments["c"]
        picked = [(a, arguments["lhs_indices"]), (b, arguments["rhs_indices"])]
        if self._c is not None:
            self._c = vectors.restore(self._c)
            if arguments["c_indices"] is not None:
                picked.append((self._c, arguments["c_indices"]))
        indices = fw.xp.stack([_flat_indices(fw, given, operand, g) for operand, given in picked])
        self._unused = (indices < 0).any(0)
        self._indices = fw.masked_fill(indices, self._unused, -1)
        self.a, self.b = Picks(a, self._indices[0]), Picks(b, self._indices[1])
        self.flat = merged(g, 0, -2)
        self._picks_a = arguments["lhs_indices"] is not None
        self.repeats_a = self._picks_a or prod(g.shape[:-2]) != prod(a.shape[:-2])

    def gradient_of_a(self, parts: Array) -> Array:
        """From its part in each matrix of `flat`."""
        if self._picks_a:
            return self.a.scatter_sum(self._fw, parts)
        shape = self.a.operand.shape
        return self._fw.sum_to_size(parts.reshape(*self._g.shape[:-1], shape[-1]), shape)

    def gradient_of_c(self) -> Array:
        fw, g, c = self._fw, self._g, self._c
        if len(self._indices) == 2:
            unused = self._unused.reshape(*g.shape[:-2], 1, 1)
            return summed_to(fw, fw.masked_fill(g, unused, 0), c)
        flat = fw.astype(self.flat, fw.xp.float32)
        parts = fw.sum_to_size(flat, (flat.shape[0], *c.shape[-2:]))
        return Picks(c, self._indices[2]).scatter_sum(fw, parts)
