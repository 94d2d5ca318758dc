"""Backward passes of attention, whose gradients one kernel finds, and of its merging."""

from functools import partial
from typing import Any

from wootz._gradients.framework import Arguments, Array, Framework, Gradients, Needs

DIFFERENTIABLE = "q", "k", "v", "mask", "sinks"


def check_caches(arguments: Arguments, float8: Any) -> None:
    """For the kernel to call. PyTorch traces backward passes that will never run."""
    if arguments["page_table"] is not None:
        raise NotImplementedError(
            "attention over a paged cache has no backward pass; pass k and v whole where you train"
        )
    if float8 in (arguments["k"].dtype, arguments["v"].dtype):
        raise NotImplementedError(
            "attention over an 8-bit cache has no backward pass; use 16 or 32 bits where you train"
        )


def _attention(
    op: str, fw: Framework, needs: Needs, g: Array, d_lse: Array = None, **arguments: Any
) -> Gradients:
    arguments["d_output"] = fw.xp.zeros_like(arguments["output"]) if g is None else g
    arguments["d_lse"] = d_lse
    return fw.attention_backward(op, needs, arguments)


scaled_dot_product_attention = partial(_attention, "scaled_dot_product_attention")
varlen_attention = partial(_attention, "varlen_attention")


def merge_attention(
    fw: Framework, needs: Needs, g: Array, d_lse: Array, *, outputs: Any, lses: Any, **_: Any
) -> Gradients:
    """The result is a mean of the parts, weighted by the softmax of their lses."""

    def zeroed(x: Array, where: Array) -> Array:
        return fw.masked_fill(x, where, 0)

    xp = fw.xp
    lses = xp.stack(lses)
    is_empty = xp.isneginf(lses)  # Such a part's output may hold anything.
    weights = zeroed(fw.softmax(zeroed(lses, is_empty.all(0)), 0), is_empty)
    g = fw.astype(g, xp.float32)
    d_weights = zeroed(xp.stack([(g * x).sum(-1) for x in outputs]), is_empty)
    d_lses = weights * (d_weights - (weights * d_weights).sum(0) + d_lse)
    parts = zip(weights, outputs, strict=True)
    return {
        "outputs": [fw.astype(w[..., None] * g, x.dtype) for w, x in parts],
        "lses": list(zeroed(d_lses, is_empty)),
    }
