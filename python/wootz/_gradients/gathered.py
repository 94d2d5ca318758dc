"""Backward passes of the gathered and the segmented products."""

from math import prod
from typing import Any

from wootz._gradients.framework import Array, Framework, Gradients, Needs
from wootz._gradients.matrices import as_matrices, is_empty, merged, scaled, through_activation
from wootz._gradients.uses import Picks, Uses

MOST_MATRICES = 4096  # Of the kernel that gathers the rows of `b`'s gradient as it loads them.


def _gathered_product(fw: Framework, g: Array, other: Picks, own: Picks, precision: str) -> Array:
    """For each matrix of `own`, the sum of `g[i] @ other[i]` over its uses `i`."""
    if is_empty(g) or is_empty(other.operand) or is_empty(own.operand):
        return fw.full(g, own.operand.shape, 0, g.dtype)
    rows, (depth, columns) = g.shape[1], other.operand.shape[-2:]
    # Each use stores either its product or its two factors. Only the smaller choice fits.
    if rows * columns <= depth * (rows + columns):
        parts = fw.ops.gather_mm(
            g, other.operand, None, other.indices, out_dtype=fw.xp.float32, precision=precision
        )
        return own.scatter_sum(fw, parts)
    order, segments = own.grouped(fw)
    left, right = merged(g.mT[order], 0, 2).mT, merged(other.matrices[other.indices[order]], 0, 2)
    options = {"segments": segments * depth, "out_dtype": own.operand.dtype, "precision": precision}
    sums = (
        fw.ops.segmented_mm(right.mT, left.mT, **options).mT
        if fw.is_column_major(own.operand)
        else fw.ops.segmented_mm(left, right, **options)
    )
    return sums.reshape(own.operand.shape)


def gather_mm(fw: Framework, needs: Needs, g: Array, **arguments: Any) -> Gradients:
    if arguments["activation"] is not None:
        z = fw.ops.gather_mm(**arguments | {"activation": None, "out_dtype": fw.xp.float32})
        g = through_activation(fw, g, arguments["activation"], z)
    a, b, vectors = as_matrices(arguments["a"], arguments["b"])
    uses = Uses(fw, vectors.restore(g), a, b, vectors, arguments)
    g, precision = scaled(uses.flat, arguments["alpha"]), arguments["precision"]
    gradients = {}
    has_few_rows = g.shape[1] <= 64 and arguments["rhs_indices"] is not None
    if needs("a") and has_few_rows and arguments["lhs_indices"] is None:
        dtype = fw.xp.float32 if uses.repeats_a else a.dtype
        parts = fw.ops.gather_mm(
            g, b.mT, None, uses.b.indices, out_dtype=dtype, precision=precision
        )
        gradients["a"] = uses.gradient_of_a(parts)
    elif needs("a"):
        gradients["a"] = _gathered_product(fw, g, uses.b.mT, uses.a, precision)
    if needs("b"):
        gradients["b"] = (
            fw.weight_gradient(a, b, g, uses.a.indices, uses.b.indices, precision)
            if has_few_rows and not fw.is_recorded() and prod(b.shape[:-2]) <= MOST_MATRICES
            else _gathered_product(fw, g.mT, uses.a, uses.b.mT, precision).mT
        )
    if needs("c"):
        gradients["c"] = scaled(uses.gradient_of_c(), arguments["beta"])
    return gradients


def segmented_mm(
    fw: Framework,
    needs: Needs,
    g: Array,
    *,
    a: Array,
    b: Array,
    segments: Array,
    precision: str,
    **_: Any,
) -> Gradients:
    """Cuts K at every bound. A piece's gradient is the sum over the segments that cover it."""
    if is_empty(g):
        return {"a": fw.full(g, a.shape, 0, g.dtype), "b": fw.full(g, b.shape, 0, g.dtype)}
    xp, depth, bounds = fw.xp, a.shape[1], fw.as_indices(segments).reshape(-1, 2)
    if segments.dtype in (xp.uint32, xp.uint64):
        bounds = xp.where(bounds >= 0, bounds, depth)
    positions = fw.arange(depth, g)
    starts = positions if depth <= prod(bounds.shape) else fw.sort(bounds.flatten())[0]
    covers = (bounds[:, 0] <= starts[:, None]) & (starts[:, None] < bounds[:, 1])
    pieces = xp.searchsorted(starts, positions, side="right") - 1
    pieces = xp.where(covers.any(1)[pieces], pieces, -1)  # What no segment reads may be NaN.
    sums = fw.ops.matmul(fw.astype(covers, g.dtype), g.reshape(bounds.shape[0], -1))
    sums = sums.reshape(starts.shape[0], *g.shape[-2:])

    def rows_times(rows: Array, matrices: Array, dtype: Any) -> Array:
        return fw.ops.gather_mm(
            rows[:, None], matrices, None, pieces, out_dtype=dtype, precision=precision
        )[:, 0]

    gradients = {}
    if needs("a"):
        gradients["a"] = rows_times(b, sums.mT, a.dtype).mT
    if needs("b"):
        gradients["b"] = rows_times(a.mT, sums, b.dtype)
    return gradients
