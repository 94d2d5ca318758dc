"""Backward passes of the products, made of Wootz's operators. None reads device data on the host.

Each takes `needs`, which tells by name whether an argument needs a gradient, the result's gradient
and the operator's arguments. It returns gradients by name. An operand whose values the wanted
gradients do not depend on is a meta tensor.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

import wootz
from wootz._torch import gather_gradients

_ops = torch.ops.wootz

Needs = Callable[[str], bool]
Gradients = dict[str, Tensor]


def is_plain_backward(*tensors: Tensor) -> bool:
    """Whether a backward kernel may skip the dispatcher, since nothing traces or records it."""
    is_traced = torch._C._len_torch_dispatch_stack() or torch.is_grad_enabled()
    return not (is_traced or any(map(torch._C._dispatch_isTensorSubclassLike, tensors)))


class Vectors(NamedTuple):
    """Which of the result's matrix axes are missing, because an operand is a vector."""

    no_rows: bool = False
    no_columns: bool = False

    @property
    def matrix_rank(self) -> int:
        return 2 - self.no_rows - self.no_columns

    def restore(self, x: Tensor) -> Tensor:
        """`x`, which broadcasts to a shape that lacks these axes, with both matrix axes."""
        x = with_rank(x, self.matrix_rank)
        x = x.unsqueeze(-1) if self.no_columns else x
        return x.unsqueeze(-2) if self.no_rows else x


def with_rank(x: Tensor, rank: int) -> Tensor:
    return x[(None,) * (rank - x.dim())]


def _as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Vectors]:
    vectors = Vectors(a.dim() == 1, b.dim() == 1)
    return with_rank(a, 2), Vectors(no_columns=vectors.no_columns).restore(b), vectors


def _is_column_major(x: Tensor) -> bool:
    """A gradient is made in its operand's storage order, or else autograd would copy it."""
    return x.stride(-1) != 1 and x.stride(-2) == 1


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def through_activation(g: Tensor, activation: str, z: Tensor) -> Tensor:
    """The gradient of the float32 `z`, from the gradient `g` of `activation(z)`."""
    if activation == "relu":
        return g.masked_fill(z <= 0, 0)
    if activation == "silu":
        sigmoid = z.sigmoid()
        return (g * sigmoid * (1 + z * (1 - sigmoid))).to(g.dtype)
    form = {"gelu": "none", "gelu_tanh": "tanh"}[activation]
    gradient: Tensor = torch.ops.aten.gelu_backward(g.float(), z, approximate=form)
    return gradient.to(g.dtype)


def _summed_product(x: Tensor, y: Tensor, like: Tensor, precision: str) -> Tensor:
    """`x @ y`, summed to the shape of `like`. The summed batch axes join K, so none is stored."""
    if _is_column_major(like):
        return _summed_product(y.mT, x.mT, like.mT, precision).mT
    rank = max(x.dim(), y.dim())
    x, y, kept = with_rank(x, rank), with_rank(y, rank), with_rank(like, rank).shape
    summed = [axis for axis in range(rank - 2) if kept[axis] == 1 and x.shape[axis] != 1]
    if summed:
        first = rank - 1 - len(summed)
        x = x.movedim(summed, list(range(first, rank - 1))).flatten(first)
        y = y.movedim(summed, list(range(first - 1, rank - 2))).flatten(first - 1, -2)
    is_plain = not any(map(torch._C._dispatch_isTensorSubclassLike, (x, y)))
    multiply: Any = wootz.matmul if is_plain else _ops.matmul
    product: Tensor = multiply(x, y, out_dtype=like.dtype, precision=precision)
    return product.reshape(like.shape)


def matmul(needs: Needs, g: Tensor, *, a: Tensor, b: Tensor, precision: str, **_: Any) -> Gradients:
    a, b, vectors = _as_matrices(a, b)
    g = vectors.restore(g)
    gradients = {}
    if needs("a"):
        gradients["a"] = _summed_product(g, b.mT, a, precision)
    if needs("b"):
        gradients["b"] = _summed_product(a.mT, g, b, precision)
    return gradients


def addmm(needs: Needs, g: Tensor, **arguments: Any) -> Gradients:
    if arguments["activation"] is not None:
        z = _ops.addmm(**arguments | {"activation": None, "out_dtype": torch.float32})
        g = through_activation(g, arguments["activation"], z)
    gradients = matmul(needs, _scaled(g, arguments["alpha"]), **arguments)
    if needs("c"):
        gradients["c"] = _scaled(summed_to(g, arguments["c"]), arguments["beta"])
    return gradients


def summed_to(x: Tensor, like: Tensor) -> Tensor:
    """Sums what broadcasting repeated, in a type that is no narrower than that of `like`."""
    return x.to(torch.promote_types(x.dtype, like.dtype)).sum_to_size(like.shape)


class _Picks(NamedTuple):
    """An operand of `gather_mm`, and which of its matrices each result matrix uses."""

    operand: Tensor
    indices: Tensor  # Flat, and -1 where the result matrix uses nothing.

    @property
    def matrices(self) -> Tensor:
        return self.operand.reshape(prod(self.operand.shape[:-2]), *self.operand.shape[-2:])

    @property
    def mT(self) -> "_Picks":
        return _Picks(self.operand.mT, self.indices)

    def grouped(self) -> tuple[Tensor, Tensor]:
        """The order that sorts the uses by matrix, and each matrix's segment in that order."""
        indices, order = self.indices.sort(stable=True)
        count = prod(self.operand.shape[:-2])
        bounds = torch.searchsorted(indices, torch.arange(count + 1, device=indices.device))
        return order, torch.stack([bounds[:-1], bounds[1:]], dim=-1)

    def scatter_sum(self, parts: Tensor) -> Tensor:
        """Sums the parts of each matrix in a fixed order, which `index_add` would not."""
        order, segments = self.grouped()
        rows = parts.flatten(1)[order]
        ones = rows.new_ones(1, rows.shape[0])
        sums: Tensor = _ops.segmented_mm(ones, rows, segments, self.operand.dtype, "float32")
        return sums.reshape(self.operand.shape)


def _gathered_product(g: Tensor, other: _Picks, own: _Picks, precision: str) -> Tensor:
    """For each matrix of `own`, the sum of `g[i] @ other[i]` over its uses `i`."""
    if g.numel() == 0 or other.operand.numel() == 0 or own.operand.numel() == 0:
        return g.new_zeros(own.operand.shape)
    rows, (depth, columns) = g.shape[1], other.operand.shape[-2:]
    # Each use stores either its product or its two factors. Only the smaller choice fits.
    if rows * columns <= depth * (rows + columns):
        parts = _ops.gather_mm(
            g, other.operand, None, other.indices, out_dtype=torch.float32, precision=precision
        )
        return own.scatter_sum(parts)
    order, segments = own.grouped()
    left, right = g.mT[order].flatten(0, 1).mT, other.matrices[other.indices[order]].flatten(0, 1)
    options = segments * depth, own.operand.dtype, precision
    sums: Tensor = (
        _ops.segmented_mm(right.mT, left.mT, *options).mT
        if _is_column_major(own.operand)
        else _ops.segmented_mm(left, right, *options)
    )
    return sums.reshape(own.operand.shape)


def _flat_indices(indices: Tensor | None, operand: Tensor, g: Tensor) -> Tensor:
    """An index for each result matrix. Those out of range become -1, so PyTorch can use them."""
    count = prod(operand.shape[:-2])
    if indices is None:
        indices = torch.arange(count, device=g.device).view(operand.shape[:-2])
    indices = indices.long().expand(g.shape[:-2]).flatten()
    return indices.where((indices >= 0) & (indices < count), -1)


class Uses:
    """The matrices of `a`, `b` and `c` that each matrix of a gathered product's gradient meets."""

    def __init__(
        self, g: Tensor, a: Tensor, b: Tensor, vectors: Vectors, arguments: dict[str, Any]
    ) -> None:
        self._g, self._c = g, arguments["c"]
        picked = [(a, arguments["lhs_indices"]), (b, arguments["rhs_indices"])]
        if self._c is not None:
            self._c = vectors.restore(self._c)
            if arguments["c_indices"] is not None:
                picked.append((self._c, arguments["c_indices"]))
        indices = torch.stack([_flat_indices(given, operand, g) for operand, given in picked])
        self._unused = (indices < 0).any(0)
        self._indices = indices.masked_fill(self._unused, -1)
        self.a, self.b = _Picks(a, self._indices[0]), _Picks(b, self._indices[1])
        self.flat = g.reshape(prod(g.shape[:-2]), *g.shape[-2:])
        self._picks_a = arguments["lhs_indices"] is not None
        self.repeats_a = self._picks_a or prod(g.shape[:-2]) != prod(a.shape[:-2])

    def gradient_of_a(self, parts: Tensor) -> Tensor:
        """From its part in each matrix of `flat`."""
        if self._picks_a:
            return self.a.scatter_sum(parts)
        shape = self.a.operand.shape
        return parts.view(*self._g.shape[:-1], shape[-1]).sum_to_size(shape)

    def gradient_of_c(self) -> Tensor:
        g, c = self._g, self._c
        if len(self._indices) == 2:
            return summed_to(g.masked_fill(self._unused.view(*g.shape[:-2], 1, 1), 0), c)
        parts = self.flat.float().sum_to_size(self.flat.shape[0], *c.shape[-2:])
        return _Picks(c, self._indices[2]).scatter_sum(parts)


def _gathered_as_loaded(g: Tensor, uses: Uses, precision: str) -> Any:
    """The gradient of `b`, without a sorted copy of either factor."""
    a, b = uses.a.operand, uses.b.operand
    kernel = gather_gradients.run if is_plain_backward(g, a) else _ops._gather_mm_weight_gradient
    layout = b.shape, _is_column_major(b), b.dtype
    return kernel(a, g, uses.a.indices, uses.b.indices, *layout, precision)


def gather_mm(needs: Needs, g: Tensor, **arguments: Any) -> Gradients:
    if arguments["activation"] is not None:
        z = _ops.gather_mm(**arguments | {"activation": None, "out_dtype": torch.float32})
        g = through_activation(g, arguments["activation"], z)
    a, b, vectors = _as_matrices(arguments["a"], arguments["b"])
    uses = Uses(vectors.restore(g), a, b, vectors, arguments)
    scaled, precision = _scaled(uses.flat, arguments["alpha"]), arguments["precision"]
    gradients = {}
    has_few_rows = scaled.shape[1] <= 64 and arguments["rhs_indices"] is not None
    if needs("a") and has_few_rows and arguments["lhs_indices"] is None:
        dtype = torch.float32 if uses.repeats_a else a.dtype
        parts = _ops.gather_mm(
            scaled, b.mT, None, uses.b.indices, out_dtype=dtype, precision=precision
        )
        gradients["a"] = uses.gradient_of_a(parts)
    elif needs("a"):
        gradients["a"] = _gathered_product(scaled, uses.b.mT, uses.a, precision)
    if needs("b"):
        gradients["b"] = (
            _gathered_as_loaded(scaled, uses, precision)
            # That kernel has no gradients of its own.
            if has_few_rows
            and not torch.is_grad_enabled()
            and prod(b.shape[:-2]) <= gather_gradients.MOST_MATRICES
            else _gathered_product(scaled.mT, uses.a, uses.b.mT, precision).mT
        )
    if needs("c"):
        gradients["c"] = _scaled(uses.gradient_of_c(), arguments["beta"])
    return gradients


def segmented_mm(
    needs: Needs, g: Tensor, *, a: Tensor, b: Tensor, segments: Tensor, precision: str, **_: Any
) -> Gradients:
    """Cuts K at every bound. A piece's gradient is the sum over the segments that cover it."""
    depth, bounds = a.shape[1], segments.long().reshape(-1, 2)
    if g.numel() == 0:
        return {"a": g.new_zeros(a.shape), "b": g.new_zeros(b.shape)}
    if segments.dtype == torch.uint64:
        bounds = bounds.where(bounds >= 0, depth)
    positions = torch.arange(depth, device=g.device)
    starts = positions if depth <= bounds.numel() else bounds.flatten().sort().values
    covers = (bounds[:, 0] <= starts[:, None]) & (starts[:, None] < bounds[:, 1])
    pieces = torch.searchsorted(starts, positions, right=True) - 1
    pieces = pieces.where(covers.any(1)[pieces], -1)  # What no segment reads may be NaN.
    sums = _ops.matmul(covers.to(g.dtype), g.reshape(bounds.shape[0], -1))
    sums = sums.view(starts.shape[0], *g.shape[-2:])

    def rows_times(rows: Tensor, matrices: Tensor, dtype: torch.dtype) -> Tensor:
        products: Tensor = _ops.gather_mm(
            rows[:, None], matrices, None, pieces, out_dtype=dtype, precision=precision
        )
        return products[:, 0]

    gradients = {}
    if needs("a"):
        gradients["a"] = rows_times(b, sums.mT, a.dtype).mT
    if needs("b"):
        gradients["b"] = rows_times(a.mT, sums, b.dtype)
    return gradients


def _block_sums(x: Tensor, size: int) -> Tensor:
    x = torch.nn.functional.pad(x, (0, -x.shape[-1] % size, 0, -x.shape[-2] % size))
    blocks = (x.shape[-2] // size, size, x.shape[-1] // size, size)
    return x.reshape(*x.shape[:-2], *blocks).sum((-3, -1))


def block_masked_mm(needs: Needs, g: Tensor, **arguments: Any) -> Gradients:
    a, b, vectors = _as_matrices(arguments["a"], arguments["b"])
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

    def product(
        left: Tensor, right: Tensor, used: tuple[Tensor | None, ...], dtype: torch.dtype
    ) -> Tensor:
        result: Tensor = _ops.block_masked_mm(left, right, size, *used, dtype, precision)
        return result

    out, lhs, rhs = (masks.get(name) for name in missing)
    lhs_t, rhs_t = (None if mask is None else mask.mT for mask in (lhs, rhs))
    # The three arrays play the same part: each, with its mask, meets a product of the other two.
    parts = [
        ("a", a, "mask_lhs", (g, b.mT), (out, rhs_t)),
        ("b", b, "mask_rhs", (a.mT, g), (lhs_t, out)),
        ("", g, "mask_out", (a.expand(*g.shape[:-2], -1, -1), b), (lhs, rhs)),
    ]
    gradients = {}
    for name, array, mask_name, factors, factor_masks in parts:
        if needs(name):
            dtype = array.dtype if array.shape[:-2] == g.shape[:-2] else torch.float32
            repeated = product(*factors, (masks.get(mask_name), *factor_masks), dtype)
            gradients[name] = repeated.sum_to_size(array.shape)
        if needs(mask_name):
            unmasked = product(*factors, (None, *factor_masks), torch.float32)
            gradients[mask_name] = summed_to(_block_sums(array * unmasked, size), masks[mask_name])
    return gradients
