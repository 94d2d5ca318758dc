"""Backward passes of the 8-bit operators. They are called as those of `gradients` are."""

from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

import wootz
from wootz._scaled_mm import SCALE_BLOCK
from wootz._torch.gradients import (
    Gradients,
    Needs,
    Uses,
    Vectors,
    summed_to,
    through_activation,
    with_rank,
)


def quantize_fp8(needs: Needs, *g: Tensor, **_: Any) -> Gradients:
    raise NotImplementedError(
        "wootz.quantize_fp8 has no gradient for x; pass it detached, or give it to scaled_mm as "
        "it is, with a_scales=None"
    )


def scaled_mm(needs: Needs, g: Tensor, **arguments: Any) -> Gradients:
    coded = ["b", "b_scales"] + ["a", "a_scales"] * (arguments["a_scales"] is not None)
    if names := " and ".join(filter(needs, coded)):
        raise NotImplementedError(
            f"wootz.scaled_mm has no gradient for {names}, since 8-bit codes and their scales "
            "cannot be trained; pass them detached. With a_scales=None, a gets its gradient"
        )
    if arguments["activation"] is not None:
        linear: dict[str, Any] = {"activation": None, "out_dtype": torch.float32}
        g = through_activation(g, arguments["activation"], wootz.scaled_mm(**arguments | linear))

    vectors = Vectors(arguments["a"].dim() == 1, arguments["b"].dim() == 1)
    a, matrices = with_rank(arguments["a"], 2), vectors.restore(g)
    b, scales = (
        Vectors(no_columns=vectors.no_columns).restore(arguments[x]) for x in ("b", "b_scales")
    )
    back = partial(_through_weights, b=b, scales=scales, precision=arguments["precision"])
    gradients = {}
    if all(arguments[f"{x}_indices"] is None for x in ("lhs", "rhs", "c")):
        if needs("a"):
            dtype = a.dtype if matrices.shape[:-2] == a.shape[:-2] else torch.float32
            gradients["a"] = back(matrices, None, dtype).sum_to_size(a.shape)
        if needs("c"):
            gradients["c"] = summed_to(g, arguments["c"])
        return gradients
    uses = Uses(matrices, a, b, vectors, arguments)
    if needs("a"):
        dtype = torch.float32 if uses.repeats_a else a.dtype
        gradients["a"] = uses.gradient_of_a(back(uses.flat, uses.b.indices, dtype))
    if needs("c"):
        gradients["c"] = uses.gradient_of_c()
    return gradients


def _through_weights(
    g: Tensor, ids: Tensor | None, dtype: torch.dtype, b: Tensor, scales: Tensor, precision: Any
) -> Any:
    """`g @ B[ids].mT`."""
    product = partial(wootz.scaled_mm, rhs_indices=ids, out_dtype=dtype, precision=precision)
    if scales.shape[-1] == 1 or scales.shape[-1] != b.shape[-1]:
        return product(g, b.mT, None, scales.mT)
    if g.numel() == 0 or b.numel() == 0:
        return g.new_zeros((*g.shape[:-1], b.shape[-2]), dtype=dtype)

    # N is now the summed axis, which cannot have a scale for each element, so those go onto `g`.
    # The largest of them stays with the weights, or else float16 would underflow.
    scales = scales.float().expand(*b.shape[:-2], -1, -1)
    largest = scales.abs().amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).tiny)
    shares = scales / largest
    bands = [b] if scales.shape[-2] == 1 else b.split(SCALE_BLOCK, -2)
    parts = []
    for band, share, scale in zip(bands, shares.split(1, -2), largest.split(1, -2), strict=True):
        if ids is not None:
            share = share.reshape(prod(b.shape[:-2]), 1, b.shape[-1])[ids]
        parts.append(product((g * share).to(g.dtype), band.mT, None, scale))
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
