"""After `import wootz.jax`, the operators work under `jit`, `grad`, `vmap` and `shard_map`."""

from wootz._jax.flax_attention import dot_product_attention
from wootz._jax.registration import register as _register

__all__ = ["dot_product_attention"]

_register()
