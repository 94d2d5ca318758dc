# mypy: allow-untyped-calls
"""`vmap`: one call where the mapped axis can join an operator's batch, and otherwise a loop.

Neither copies an operand that is not mapped.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from wootz._declaration import family
from wootz._gradients.framework import Array
from wootz._gradients.matrices import Vectors, merged, with_rank
from wootz._jax.calls import Blank, Call
from wootz._jax.primitive import bind

# The left and the right factor of each product whose batch axes broadcast.
_FACTORS = {
    **dict.fromkeys(("matmul", "addmm", "gather_mm", "scaled_mm"), ("a", "b")),
    **dict.fromkeys(("quantized_matmul", "gather_qmm"), ("x", "w")),
}
_INDICES = "lhs_indices", "rhs_indices", "c_indices"

# The arrays whose first axis counts sequences, images or tokens that do not meet each other.
_ATTENTION = {"q", "k", "v", "mask", "kv_lengths", "output", "lse", "d_output", "d_lse"}
_ENTRIES = {
    **dict.fromkeys(("scaled_dot_product_attention", "attention_backward"), _ATTENTION),
    **dict.fromkeys(("conv", "conv_transpose", "conv_general"), frozenset({"input"})),
    "expert_layer": {"x", "ids", "shares"},
}


def batch(arrays: Sequence[Array], axes: Sequence[int | None], *, call: Call) -> Any:
    mapped = {i: jnp.moveaxis(arrays[i], at, 0) for i, at in enumerate(axes) if at is not None}
    size = next(iter(mapped.values())).shape[0]
    singles = [
        jax.ShapeDtypeStruct(mapped[i].shape[1:], x.dtype) if i in mapped else x
        for i, x in enumerate(arrays)
    ]
    blanks = call.results(singles)

    def with_those(given: dict[int, Array]) -> list[Array]:
        return [given.get(i, x) for i, x in enumerate(arrays)]

    results = None
    if not call.has_function:  # It would see other positions.
        names = {call.operand_names[i] for i in mapped}
        named = dict(zip(call.operand_names, with_those(mapped), strict=True))
        if call.name in _FACTORS:
            results = _broadcast(call, named, names, len(blanks[0].shape))
        elif family(call.name) in _ENTRIES:
            results = _joined(call, named, names)
    if results is None:
        results = jax.lax.map(lambda each: bind(call, with_those(each)), mapped)
    stacks = [x.reshape(size, *blank.shape) for x, blank in zip(results, blanks, strict=True)]
    return stacks, [0] * len(stacks)


def _broadcast(
    call: Call, arrays: dict[str, Array], mapped: set[str], rank: int
) -> list[Array] | None:
    """With the mapped axis before all batch axes. `rank` is that of a single result."""
    left, right = _FACTORS[call.name]
    has_scales = "scales" in arrays or "b_scales" in arrays
    picked = {x for x, by in zip((left, right, "c"), _INDICES, strict=True) if by in arrays}
    coded = {right} if has_scales else set()
    coded |= {left} if "a_scales" in arrays else set()
    if not mapped <= {left, right, "c", *_INDICES} - picked - coded:
        return None
    if mapped <= {"c", "c_indices"}:  # What is added cannot make a product larger.
        return None
    vectors = Vectors(*(arrays[x].ndim - (x in mapped) == 1 for x in (left, right)))
    if has_scales and (vectors.no_columns or (vectors.no_rows and left in coded)):
        return None

    if call.name in ("matmul", "addmm") and vectors == (False, True) and "a" not in mapped:
        a, b = arrays["a"], arrays["b"]
        if a.ndim == 2 and "b" in mapped:  # The vectors become rows, so `a` is read once.
            turned = arrays | {"a": b, "b": a.mT}
            if "c" in mapped:
                turned["c"] = jax.vmap(lambda c: with_rank(c, 1))(arrays["c"])
            return bind(call, list(turned.values()))

    batch_rank = rank - vectors.matrix_rank
    missing = {
        left: Vectors(no_rows=vectors.no_rows),
        right: Vectors(no_columns=vectors.no_columns),
        "c": vectors,
    }

    def lifted(name: str, x: Array) -> Array:
        def restored(x: Array) -> Array:
            return missing[name].restore(x) if name in missing else x

        if name not in mapped:
            return restored(x)
        return jax.vmap(lambda x: with_rank(restored(x), batch_rank + 2 * (name in missing)))(x)

    return bind(call, [lifted(name, x) for name, x in arrays.items()])


def _joined(call: Call, arrays: dict[str, Array], mapped: set[str]) -> list[Array] | None:
    """With the mapped axis as a part of the first axis."""
    entries = set(arrays) & _ENTRIES[family(call.name)]
    if "mask" in mapped:
        arrays = arrays | {"mask": jax.vmap(lambda x: with_rank(x, 4))(arrays["mask"])}
    elif "mask" in arrays and arrays["mask"].shape[:-3] in ((), (1,)):
        entries.remove("mask")
    gradients = {name[2:] for name, x in call.options.items() if isinstance(x, Blank)}
    if (
        mapped != entries
        or not gradients <= entries  # The others would be summed over the mapped axis.
        or len({arrays[name].shape[1] for name in entries}) > 1
        or "page_table" in arrays
        or "q_offsets" in arrays
        or call.options.get("dropout")  # What it drops depends on a sequence's position.
    ):
        return None
    joined = {name: merged(x, 0, 2) if name in entries else x for name, x in arrays.items()}
    options = call.options | {"d_" + name: Blank.like(joined[name]) for name in gradients}
    return bind(replace(call, options=options), list(joined.values()))
