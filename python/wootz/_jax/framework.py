"""JAX, as the rules of `wootz._gradients` see it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

import wootz
from wootz._expert_layer import TRAINED
from wootz._gradients import attention, conv
from wootz._gradients.framework import Arguments, Array, Framework, Gradients, Needs
from wootz._jax.calls import Blank, separated
from wootz._jax.primitive import bind

# A backward kernel takes the other arguments of its operator.
_FORWARD_ONLY = {"out", "out_dtype", "score_mod", "k_scale", "v_scale"}


def _run_kernel(name: str, operands: Sequence[str], needs: Needs, given: Arguments) -> Gradients:
    """`operands` are in the order of the binding's results."""
    taken = {x: given[x] for x in given if x not in _FORWARD_ONLY and not x.startswith("return_")}
    taken |= {"d_" + x: Blank.like(given[x]) if needs(x) else None for x in operands}
    found = bind(*separated(name, taken, batch_invariant=False))
    return dict(zip(filter(needs, operands), found, strict=True))


def _attention_backward(op: str, needs: Needs, given: Arguments) -> Gradients:
    attention.check_caches(given, jnp.float8_e4m3fn)
    unpacked: Arguments = {"q_offsets": None, "kv_offsets": None}
    return _run_kernel("attention_backward", attention.DIFFERENTIABLE, needs, unpacked | given)


def _conv_backward(needs: Needs, given: Arguments) -> Gradients:
    given.pop("output", None)
    return _run_kernel("conv_general_backward", conv.DIFFERENTIABLE, needs, given)


def _expert_backward(needs: Needs, given: Arguments) -> Gradients:
    given["d_output"] = given["d_output"].astype(given["projections"].dtype)
    given["quantize_activations"] = False
    return _run_kernel("expert_layer_backward", TRAINED, needs, given)


def _weight_gradient(a: Array, b: Array, g: Array, lhs: Array, rhs: Array, precision: str) -> Array:
    given = {"a": a, "d_output": g, "lhs_indices": lhs, "rhs_indices": rhs}
    given |= {"precision": precision, "d_b": Blank.like(b)}
    return bind(*separated("gather_mm_weight_gradient", given, batch_invariant=False))[0]


def _sum_to_size(x: Array, shape: tuple[int, ...]) -> Array:
    kept = (1,) * (x.ndim - len(shape)) + tuple(shape)
    return x.sum([axis for axis in range(x.ndim) if kept[axis] != x.shape[axis]]).reshape(shape)


def _sort(x: Array) -> Any:
    return jax.lax.sort_key_val(x, jnp.arange(x.size), is_stable=True)


def _pull_back(function: Callable[..., Array], operands: Arguments, g: Array) -> Gradients:
    result, pull = jax.vjp(lambda own: function(**own), operands)
    return dict(pull(g.astype(result.dtype))[0])


def _gelu_backward(g: Array, z: Array, is_tanh: bool) -> Array:
    return jax.vjp(partial(jax.nn.gelu, approximate=is_tanh), z)[1](g)[0]


JAX = Framework(
    xp=jnp,
    ops=wootz,
    matmul=wootz.matmul,
    detached="through jax.lax.stop_gradient",
    astype=jnp.astype,
    as_indices=lambda x: x.astype(int),
    arange=lambda count, like: jnp.arange(count),
    full=lambda like, shape, value, dtype: jnp.full(shape, value, dtype),
    masked_fill=lambda x, where, value: jnp.where(where, value, x),
    pad_matrices=lambda x, rows, columns: jnp.pad(
        x, [(0, 0)] * (x.ndim - 2) + [(0, rows), (0, columns)]
    ),
    sort=_sort,
    sum_to_size=_sum_to_size,
    is_column_major=lambda x: False,  # XLA chooses the orders.
    activations={
        "relu": jax.nn.relu,
        "gelu": partial(jax.nn.gelu, approximate=False),
        "gelu_tanh": partial(jax.nn.gelu, approximate=True),
        "silu": jax.nn.silu,
    },
    sigmoid=jax.nn.sigmoid,
    softmax=jax.nn.softmax,
    relu_backward=lambda g, result: jnp.where(result <= 0, 0, g),
    gelu_backward=_gelu_backward,
    is_recorded=lambda: False,  # An outer `grad` cannot be seen from here.
    pull_back=_pull_back,
    attention_backward=_attention_backward,
    conv_backward=_conv_backward,
    expert_backward=_expert_backward,
    weight_gradient=_weight_gradient,
)
