"""Attention with the arguments and the layout of Flax's."""

from typing import Any

import jax
import jax.numpy as jnp

import wootz
from wootz._gradients.framework import Array
from wootz._gradients.matrices import merged, with_rank


def dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    broadcast_dropout: bool = True,
    dropout_rng: Array | None = None,
    dropout_rate: float = 0.0,
    deterministic: bool = False,
    dtype: Any = None,
    precision: Any = None,
    module: Any = None,
    is_causal: bool = False,
) -> Array:
    """An `attention_fn` for the attention layers of `flax.nnx` and `flax.linen`.

    A query that sees no key gives zeros, where Flax's own function gives the mean of the values.

    Args:
        query: `(..., Lq, Hq, D)`.
        key: `(..., Lk, Hkv, D)`, where `Hkv` divides `Hq`.
        value: `(..., Lk, Hkv, Dv)`.
        bias: Is added to the scores, and broadcasts to `(..., Hq, Lq, Lk)`.
        mask: Broadcasts in the same way. A key is hidden where it is false or zero.
        broadcast_dropout: Must be False for dropout: each sequence and head draws its own.
        dropout_rng: A key of `jax.random`.
        deterministic: Turns dropout off.
        dtype: The type to compute in. The default is the promoted type of the three arrays.
        precision: `"tensorfloat32"` or `Precision.HIGH` lets a GPU round float32 operands.
        module: Must be None, since the attention weights are never stored.
        is_causal: Query `i` sees the keys `j <= i`.
    """
    name = "dot_product_attention"
    dropout = 0.0 if deterministic else dropout_rate
    if module is not None:
        raise ValueError(f"{name}: the attention weights are never stored; omit sow_weights")
    if dropout > 0 and broadcast_dropout:
        raise ValueError(
            f"{name}: sequences and heads cannot share their dropout; pass broadcast_dropout=False"
        )
    batch = query.shape[:-3]
    if any(x.ndim < 3 or x.shape[:-3] != batch for x in (query, key, value)):
        raise ValueError(
            f"{name}: query, key and value have shapes {query.shape}, {key.shape} and "
            f"{value.shape}; they must be (..., length, heads, features), with the same batch axes"
        )
    dtype = dtype or jnp.result_type(query, key, value)
    q, k, v = (merged(jnp.astype(x, dtype), 0, -3).swapaxes(1, 2) for x in (query, key, value))
    is_rounded = precision in ("tensorfloat32", "high", jax.lax.Precision.HIGH)
    result = wootz.scaled_dot_product_attention(
        q,
        k,
        v,
        mask=_one_mask(bias, mask, batch),
        window=_causal_window(q.shape[2], k.shape[2]) if is_causal else None,
        dropout=dropout,
        seed=dropout_rng if dropout > 0 else None,
        precision="tf32" if is_rounded else "float32",
    )
    return result.swapaxes(1, 2).reshape(*query.shape[:-1], value.shape[-1])


def _causal_window(queries: int, keys: int) -> tuple[None, int]:
    """Wootz's last query stands at the last key, and Flax's first at the first."""
    return None, queries - keys


def _one_mask(bias: Array | None, mask: Array | None, batch: tuple[int, ...]) -> Array | None:
    if bias is not None:
        bias = jnp.astype(bias, jnp.result_type(bias, jnp.float16))
        both = bias if mask is None else jnp.where(mask, bias, -jnp.inf)
    elif mask is not None:
        both = jnp.astype(mask, bool)  # Flax's masks are often floats, which would be added.
    else:
        return None
    both = with_rank(both, 3)
    if any(extent != 1 for extent in both.shape[:-3]):
        both = jnp.broadcast_to(both, (*batch, *both.shape[-3:]))
    return merged(both, 0, -3)
