"""Backward passes of the 8-bit operators."""

from functools import partial
from math import prod
from typing import Any

import wootz
from wootz._gradients.framework import Array, Framework, Gradients, Needs
from wootz._gradients.matrices import Vectors, is_empty, summed_to, through_activation, with_rank
from wootz._gradients.uses import Uses
from wootz._scaled_mm import SCALE_BLOCK

_LEAST_NORMAL = 2.0**-126  # Of float32.


def quantize_fp8(fw: Framework, needs: Needs, *g: Array, **_: Any) -> Gradients:
    raise NotImplementedError(
        f"wootz.quantize_fp8 has no gradient for x; pass it {fw.detached}, or give it to scaled_mm "
        "as it is, with a_scales=None"
    )


def scaled_mm(fw: Framework, needs: Needs, g: Array, **arguments: Any) -> Gradients:
    coded = ["b", "b_scales"] + ["a", "a_scales"] * (arguments["a_scales"] is not None)
    if names := " and ".join(filter(needs, coded)):
        raise NotImplementedError(
            f"wootz.scaled_mm has no gradient for {names}, since 8-bit codes and their scales "
            f"cannot be trained; pass them {fw.detached}. With a_scales=None, a gets its gradient"
        )
    if arguments["activation"] is not None:
        linear: dict[str, Any] = {"activation": None, "out_dtype": fw.xp.float32}
        z = wootz.scaled_mm(**arguments | linear)
        g = through_activation(fw, g, arguments["activation"], z)

    vectors = Vectors(arguments["a"].ndim == 1, arguments["b"].ndim == 1)
    a, matrices = with_rank(arguments["a"], 2), vectors.restore(g)
    b, scales = (
        Vectors(no_columns=vectors.no_columns).restore(arguments[x]) for x in ("b", "b_scales")
    )
    back = partial(_through_weights, fw, b=b, scales=scales, precision=arguments["precision"])
    gradients = {}
    if all(arguments[f"{x}_indices"] is None for x in ("lhs", "rhs", "c")):
        if needs("a"):
            dtype = a.dtype if matrices.shape[:-2] == a.shape[:-2] else fw.xp.float32
            gradients["a"] = fw.sum_to_size(back(matrices, None, dtype), a.shape)
        if needs("c"):
            gradients["c"] = summed_to(fw, g, arguments["c"])
        return gradients
    uses = Uses(fw, matrices, a, b, vectors, arguments)
    if needs("a"):
        dtype = fw.xp.float32 if uses.repeats_a else a.dtype
        gradients["a"] = uses.gradient_of_a(back(uses.flat, uses.b.indices, dtype))
    if needs("c"):
        gradients["c"] = uses.gradient_of_c()
    return gradients


def _through_weights(
    fw: Framework, g: Array, ids: Array | None, dtype: Any, b: Array, scales: Array, precision: Any
) -> Any:
    """`g @ B[ids].mT`."""
    product = partial(wootz.scaled_mm, rhs_indices=ids, out_dtype=dtype, precision=precision)
    if scales.shape[-1] == 1 or scales.shape[-1] != b.shape[-1]:
        return product(g, b.mT, None, scales.mT)
    if is_empty(g) or is_empty(b):
        return fw.full(g, (*g.shape[:-1], b.shape[-2]), 0, dtype)

    # N is now the summed axis, which cannot have a scale for each element, so those go onto `g`.
    # The largest of them stays with the weights, or else float16 would underflow.
    xp = fw.xp
    scales = xp.broadcast_to(fw.astype(scales, xp.float32), (*b.shape[:-2], *scales.shape[-2:]))
    largest = xp.clip(xp.amax(abs(scales), -1)[..., None], _LEAST_NORMAL, None)
    shares, bands = scales / largest, scales.shape[-2]
    parts = []
    for i in range(bands):
        band = b if bands == 1 else b[..., i * SCALE_BLOCK : (i + 1) * SCALE_BLOCK, :]
        share, scale = shares[..., i : i + 1, :], largest[..., i : i + 1, :]
        if ids is not None:
            share = share.reshape(prod(b.shape[:-2]), 1, b.shape[-1])[ids]
        parts.append(product(fw.astype(g * share, g.dtype), band.mT, None, scale))
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, -1)
