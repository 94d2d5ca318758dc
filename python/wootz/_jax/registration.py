# mypy: allow-untyped-calls
"""Makes the primitive known to JAX, the handler to XLA, and both to the operators."""

from functools import partial

import jax
from jax.interpreters import ad, batching, mlir

from wootz import _core, _invariance, _routing
from wootz._jax import autodiff, lowering, routing
from wootz._jax.batching import batch
from wootz._jax.primitive import operator_p


def register() -> None:
    for platform, handler in _core.xla_handlers.items():
        jax.ffi.register_ffi_target(lowering.TARGET, handler, platform=platform)
        # JAX's cache would hide from the rule which operations made its operands.
        mlir.register_lowering(operator_p, lowering.lower, platform.lower(), cacheable=False)
    ad.primitive_jvps[operator_p] = autodiff.jvp
    batching.primitive_batchers[operator_p] = batch
    _invariance.companion = partial(jax.make_user_context(False), True)
    _routing.outside_torch = routing
