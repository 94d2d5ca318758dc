# mypy: allow-untyped-calls
"""The one primitive that stands for every operator and every kernel of a backward pass."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.sharding import NamedSharding, PartitionSpec

from wootz._gradients.framework import Array
from wootz._jax.calls import Call

operator_p = Primitive("wootz")
operator_p.multiple_results = True


def varying(x: Array, axes: frozenset[Any]) -> Array:
    """Inside `shard_map`, `x` as a value that differs along these axes of the mesh."""
    missing = axes - jax.typeof(x).mat.varying
    return jax.lax.pcast(x, tuple(sorted(missing, key=str)), to="varying") if missing else x


def bind(call: Call, arrays: Sequence[Array]) -> list[Array]:
    call.results(arrays)  # So an error has the user's shapes, and not those that `vmap` makes.
    # The reverse of this cast is the sum that a replicated operand's gradient needs.
    axes = frozenset().union(*(jax.typeof(x).mat.varying for x in arrays))
    return list(operator_p.bind(*(varying(x, axes) for x in arrays), call=call))


def _result_types(*operands: Any, call: Call) -> list[Any]:
    if any(x.mat.unreduced for x in operands):
        raise ValueError(f"{call.name}: an operand is an unreduced sum; reduce it first")
    first = operands[0]
    whole = NamedSharding(first.sharding.mesh, PartitionSpec())
    return [
        first.update(shape=x.shape, dtype=jnp.dtype(x.dtype), weak_type=False, sharding=whole)
        for x in call.results(operands)
    ]


_compiled = jax.jit(operator_p.bind, static_argnames="call")


def _run(*arrays: Array, call: Call) -> Any:
    with jax.disable_jit(False):
        return _compiled(*arrays, call=call)


operator_p.def_abstract_eval(_result_types)
operator_p.def_impl(_run)
