"""JAX arrays outside XLA's calls. They are immutable, so a result is written, then given to JAX."""

from typing import Any

import jax

from wootz._arrays.dlpack import DLPack
from wootz._arrays.plain import Array


class Jax(DLPack):
    name = "JAX"

    def check_class(self, cls: type, name: str) -> None:
        if issubclass(cls, jax.core.Tracer):
            raise TypeError(
                f"{name} is a JAX tracer; import wootz.jax, after which the operators take "
                "tracers, or call Wootz on concrete arrays, outside jax.jit and jax.grad"
            )

    def publish(self, result: Array, like: jax.Array, stream: int) -> Any:
        (device,) = like.devices()
        return jax.dlpack.from_dlpack(super().publish(result, like, stream), device)

    def check_writable(self, out: Any, name: str) -> None:
        raise TypeError(f"{name} is a JAX array, which is immutable; omit out and use the result")


library = Jax()
