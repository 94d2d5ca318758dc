# mypy: allow-untyped-calls
"""Joins the rules of `wootz._gradients` to JAX.

The tangents of a call's results are those of a second, linear primitive. It is never computed: JAX
transposes it, and its transpose is the rule. Unlike with `custom_vjp`, `vmap` then sees the call
before `grad` does, and a shared weight's gradient is one product and not one for each example.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from wootz._declaration import DECLARATIONS
from wootz._gradients import RULES
from wootz._gradients.framework import Array, Gradients
from wootz._gradients.saving import saved_results, unread_operands
from wootz._jax.calls import Blank, Call, separated
from wootz._jax.framework import JAX
from wootz._jax.primitive import bind, varying

_tangents_p = Primitive("wootz_tangents")
_tangents_p.multiple_results = True


def _is_float(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def jvp(arrays: Sequence[Array], tangents: Sequence[Any], *, call: Call) -> Any:
    flag = DECLARATIONS[call.name].saving_flag if call.name in DECLARATIONS else ""
    saving = replace(call, options=call.options | {flag: True}) if flag else call
    results = bind(saving, arrays)
    moving = [i for i, x in enumerate(tangents) if type(x) is not ad.Zero and _is_float(arrays[i])]
    # Each is an argument's name, and a position if that holds several arrays.
    sources = [
        (call.operand_names[i], call.operand_names[:i].count(call.operand_names[i])) for i in moving
    ]
    wanted = {name for name, _ in sources}

    arguments = saving.arguments(arrays, lambda blank: blank)
    # A convolution's kernel takes all operands, and XLA would fill memory for a blank one.
    if call.name in RULES and "weight" not in arguments:
        unread = unread_operands(arguments, wanted) & set(call.operand_names)
        arguments |= {name: Blank.like(arguments[name]) for name in unread}
    if call.name in RULES:
        arguments |= saved_results(arguments, results)
    kept, saved = separated(call.name, arguments, call.batch_invariant)

    results = results[: len(call.results(arrays))]
    types = [jax.typeof(x).to_tangent_aval() for x in results]
    floats = [i for i, x in enumerate(results) if _is_float(x)]
    found = [ad.Zero(each) for each in types]
    if moving and not floats:  # No backward pass would reach the rule, which is a refusal.
        _gradients(kept, saved, wanted, [])
    if moving:
        linear = _tangents_p.bind(
            *saved,
            *(tangents[i] for i in moving),
            call=kept,
            sources=tuple(sources),
            types=tuple(types[i] for i in floats),
        )
        for i, tangent in zip(floats, linear, strict=True):
            found[i] = tangent
    return results, found


def _gradients(call: Call, saved: Sequence[Array], wanted: set[str], g: Sequence[Any]) -> Gradients:
    if call.name not in RULES:
        raise NotImplementedError(f"Wootz's kernel {call.name} has no gradients of its own")
    if call.has_function:
        raise NotImplementedError(
            f"wootz.{call.name} has no backward pass with a DeviceFunction, so "
            f"{' and '.join(sorted(wanted))} cannot get a gradient; leave the function out, or "
            f"pass them {JAX.detached}"
        )
    if call.name == "expert_layer" and any(type(x) is not ad.Zero for x in g[1:]):
        raise NotImplementedError(
            f"wootz.expert_layer has no gradient through its projections; use them {JAX.detached}"
        )
    if call.name == "merge_attention":
        g = [ad.instantiate_zeros(x) for x in g]
    arguments = call.arguments(saved, lambda blank: jnp.zeros(blank.shape, blank.dtype))
    given = [None if type(x) is ad.Zero else x for x in g]
    return RULES[call.name](JAX, wanted.__contains__, *given, **arguments)


def _transpose(
    g: Sequence[Any], *operands: Any, call: Call, sources: Sequence[tuple[str, int]], types: Any
) -> list[Array | None]:
    count = len(call.operand_names)
    saved, tangents = operands[:count], dict(zip(sources, operands[count:], strict=True))
    wanted = {source: x.aval for source, x in tangents.items() if ad.is_undefined_primal(x)}
    if all(type(x) is ad.Zero for x in g):
        return [None] * len(operands)
    found = _gradients(call, saved, {name for name, _ in wanted}, g)

    def gradient(name: str, position: int) -> Array:
        x, like = found[name], wanted[name, position]
        x = x[position] if isinstance(x, list) else x
        x = varying(x.reshape(like.shape).astype(like.dtype), like.mat.varying)
        # With explicit axes, even those of one device, the sharding is part of the type.
        return jax.sharding.reshard(x, like.sharding) if any(like.sharding.spec) else x

    return [None] * count + [gradient(*each) if each in wanted else None for each in sources]


def _refuse_forward_mode(*_: Any, call: Call, **__: Any) -> NoReturn:
    raise NotImplementedError(
        f"wootz.{call.name} has no forward-mode derivative; use jax.grad, jax.vjp or jax.jacrev"
    )


_tangents_p.def_abstract_eval(lambda *_, types, **__: types)
_tangents_p.def_impl(_refuse_forward_mode)
ad.primitive_transposes[_tangents_p] = _transpose
ad.primitive_jvps[_tangents_p] = _refuse_forward_mode
batching.primitive_batchers[_tangents_p] = _refuse_forward_mode
mlir.register_lowering(_tangents_p, _refuse_forward_mode)
