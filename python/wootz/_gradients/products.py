"""Backward passes of the plain and the masked products."""

from typing import Any

from wootz._gradients.framework import Array, Framework, Gradients, Needs
from wootz._gradients.matrices import (
    Vectors,
    as_matrices,
    merged,
    scaled,
    summed_to,
    through_activation,
    with_rank,
)


def _summed_product(fw: Framework, x: Array, y: Array, like: Array, precision: str) -> Array:
    """`x @ y`, summed to the shape of `like`. The summed batch axes join K, so none is stored."""
    if fw.is_column_major(like):
        return _summed_product(fw, y.mT, x.mT, like.mT, precision).mT
    rank = max(x.ndim, y.ndim)
    x, y, kept = with_rank(x, rank), with_rank(y, rank), with_rank(like, rank).shape
    summed = [axis for axis in range(rank - 2) if kept[axis] == 1 and x.shape[axis] != 1]
    if summed:
        first = rank - 1 - len(summed)
        x = merged(fw.xp.moveaxis(x, summed, list(range(first, rank - 1))), first, rank)
        y = merged(fw.xp.moveaxis(y, summed, list(range(first - 1, rank - 2))), first - 1, rank - 1)
    return fw.matmul(x, y, out_dtype=like.dtype, precision=precision).reshape(like.shape)


def matmul(
    fw: Framework, needs: Needs, g: Array, *, a: Array, b: Array, precision: str, **_: Any
) -> Gradients:
    a, b, vectors = as_matrices(a, b)
    g = vectors.restore(g)
    gradients = {}
    if needs("a"):
        gradients["a"] = _summed_product(fw, g, b.mT, a, precision)
    if needs("b"):
        gradients["b"] = _summed_product(fw, a.mT, g, b, precision)
    return gradients


def addmm(fw: Framework, needs: Needs, g: Array, **arguments: Any) -> Gradients:
    if arguments["activation"] is not None:
        z = fw.ops.addmm(**arguments | {"activation": None, "out_dtype": fw.xp.float32})
        g = through_activation(fw, g, arguments["activation"], z)
    gradients = matmul(fw, needs, scaled(g, arguments["alpha"]), **arguments)
    if needs("c"):
        gradients["c"] = scaled(summed_to(fw, g, arguments["c"]), arguments["beta"])
    return gradients


def _block_sums(fw: Framework, x: Array, size: int) -> Array:
    x = fw.pad_matrices(x, -x.shape[-2] % size, -x.shape[-1] % size)
    blocks = (x.shape[-2] // size, size, x.shape[-1] // size, size)
    return x.reshape(*x.shape[:-2], *blocks).sum((-3, -1))


def block_masked_mm(fw: Framework, needs: Needs, g: Array, **arguments: Any) -> Gradients:
    a, b, vectors = as_matrices(arguments["a"], arguments["b"])
    g = vectors.restore(g)
    size, precision = arguments["block_size"], arguments["precision"]
    missing = {
        "mask_out": vectors,
        "mask_lhs": Vectors(no_rows=vectors.no_rows),
        "mask_rhs": Vectors(no_columns=vectors.no_columns),
    }
    masks = {
        name: axes.restore(arguments[name])
        for name, axes in missing.items()
        if arguments[name] is not None
    }

    def product(left: Array, right: Array, used: tuple[Array | None, ...], dtype: Any) -> Array:
        return fw.ops.block_masked_mm(
            left, right, size, *used, out_dtype=dtype, precision=precision
        )

    out, lhs, rhs = (masks.get(name) for name in missing)
    lhs_t, rhs_t = (None if mask is None else mask.mT for mask in (lhs, rhs))
    repeated_a = fw.xp.broadcast_to(a, (*g.shape[:-2], *a.shape[-2:]))
    # The three arrays play the same part: each, with its mask, meets a product of the other two.
    parts = [
        ("a", a, "mask_lhs", (g, b.mT), (out, rhs_t)),
        ("b", b, "mask_rhs", (a.mT, g), (lhs_t, out)),
        ("", g, "mask_out", (repeated_a, b), (lhs, rhs)),
    ]
    gradients = {}
    for name, array, mask_name, factors, factor_masks in parts:
        if needs(name):
            dtype = array.dtype if array.shape[:-2] == g.shape[:-2] else fw.xp.float32
            repeated = product(*factors, (masks.get(mask_name), *factor_masks), dtype)
            gradients[name] = fw.sum_to_size(repeated, array.shape)
        if needs(mask_name):
            unmasked = product(*factors, (None, *factor_masks), fw.xp.float32)
            sums = _block_sums(fw, array * unmasked, size)
            gradients[mask_name] = summed_to(fw, sums, masks[mask_name])
    return gradients
