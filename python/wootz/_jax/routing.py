"""`_core.call`, computed by XLA if the arrays are JAX's."""

from collections.abc import Iterator
from numbers import Integral
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wootz import _core
from wootz._arrays import dtype_name
from wootz._declaration import ARRAY_KINDS, DECLARATIONS
from wootz._device_code import DeviceFunction
from wootz._gradients.framework import Arguments, Array
from wootz._invariance import is_batch_invariant
from wootz._jax.calls import separated
from wootz._jax.primitive import bind

_HOLDERS_OF = {
    name: itemgetter(*each.named(*ARRAY_KINDS, "DeviceFunction | None"), "out")
    for name, each in DECLARATIONS.items()
}
_types_without_jax: set[type] = set()  # They spare other libraries' calls a slow search.


def call(name: str, arguments: Arguments) -> Any:
    holders = _HOLDERS_OF[name](arguments)
    if _types_without_jax.issuperset(map(type, holders)):
        return _core.call(name, arguments)
    may_hold_jax = jax.Array, jax.core.Tracer, list, tuple, DeviceFunction
    _types_without_jax.update(type(x) for x in holders if not isinstance(x, may_hold_jax))
    arrays = list(_arrays_in(holders))
    is_placed = arguments["out"] is not None or arguments["stream"] is not None
    if any(isinstance(x, jax.core.Tracer) for x in arrays):
        if is_placed:
            raise ValueError(f"{name}: out and stream cannot be traced by JAX; leave them out")
    elif is_placed or not arrays or not all(isinstance(x, jax.Array) for x in arrays):
        return _core.call(name, arguments)
    kinds = DECLARATIONS[name].kinds
    given = {each: _prepared(f"{name}: {each}", kinds[each], x) for each, x in arguments.items()}
    results = bind(*separated(name, given, is_batch_invariant()))
    return results[0] if len(results) == 1 else tuple(results)


def _arrays_in(values: Any) -> Iterator[Any]:
    for x in values:
        if isinstance(x, DeviceFunction):
            yield from _arrays_in(x._values.values())
        elif isinstance(x, list | tuple):
            yield from _arrays_in(x)
        elif isinstance(x, jax.Array) or hasattr(x, "__dlpack__"):
            yield x


def _prepared(argument: str, kind: str, x: Any) -> Any:
    if x is None:
        return x
    if kind == "DType":
        return dtype_name(x) or x
    if kind == "Seed":
        return _seed(argument, x)
    is_array = isinstance(x, np.generic) and kind in ARRAY_KINDS and kind != "Scale"
    return np.asarray(x) if is_array else x


def _seed(argument: str, seed: Any) -> Array:
    """A signed integer, or its low and its high word: JAX has no int64 unless that is enabled."""
    if isinstance(seed, np.ndarray) and seed.size == 1:
        seed = seed.item()
    if isinstance(seed, Integral):
        return int(seed) - 2**64 if 2**63 <= int(seed) < 2**64 else seed
    if isinstance(seed, jax.Array | np.ndarray):
        if jnp.issubdtype(seed.dtype, jax.dtypes.prng_key) and seed.size == 1:
            return jax.random.bits(seed.reshape(()), (2,), jnp.uint32)
        if seed.shape == (2,) and seed.dtype == jnp.uint32:  # A key of `jax.random.PRNGKey`.
            return seed
        if jnp.issubdtype(seed.dtype, jnp.integer) and seed.size == 1:
            number = seed.reshape(())
            high = number >> 32 if seed.dtype.itemsize == 8 else jnp.where(number < 0, -1, 0)
            return jnp.stack([number.astype(jnp.uint32), high.astype(jnp.uint32)])
    raise TypeError(f"{argument} is {seed!r}; pass an integer, or one key of jax.random")
