"""A call without its arrays: what a trace keeps of it, and the types of its results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wootz import _core
from wootz._arrays.placeholder import row_major
from wootz._device_code import DeviceFunction
from wootz._gradients.framework import Arguments, Array


@dataclass(frozen=True)
class Operand:
    """Stands for the array at this position."""

    index: int


@dataclass(frozen=True)
class Blank:
    """An array without values: a result, or an operand that is not read."""

    shape: tuple[int, ...]
    dtype: str

    @staticmethod
    def like(array: Array) -> "Blank":
        return Blank(tuple(array.shape), array.dtype.name)


class Function(NamedTuple):
    """A `DeviceFunction`, in the form in which the handler reads it."""

    body: str
    values: tuple[tuple[str, Any], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    name: str
    options: Arguments  # All arguments, with an `Operand` for each array.
    operand_names: tuple[str, ...]  # The argument that holds each array.
    batch_invariant: bool

    def __repr__(self) -> str:
        given = [f"{name}={x!r}" for name, x in self.options.items() if x is not None]
        return f"{self.name}({', '.join(given)}{', batch_invariant' * self.batch_invariant})"

    # By their text, since 1, 1.0 and True are equal but do not mean the same.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def has_function(self) -> bool:
        return any(isinstance(x, Function) for x in self.options.values())

    def arguments(self, arrays: Sequence[Any], fill: Callable[[Blank], Any]) -> Arguments:
        """The reverse of `separated`. `fill` makes an array for each blank."""

        def restored(x: Any) -> Any:
            if isinstance(x, Operand):
                return arrays[x.index]
            if isinstance(x, Blank):
                return fill(x)
            if isinstance(x, Function):
                return DeviceFunction(x.body, **dict(restored(x.values)))
            return tuple(map(restored, x)) if isinstance(x, tuple) else x

        return {name: restored(x) for name, x in self.options.items()}

    def results(self, arrays: Sequence[Array]) -> tuple[Blank, ...]:
        """Raises what the same call would raise outside JAX."""
        return _dry_run(self, tuple(map(Blank.like, arrays)))


def separated(name: str, arguments: Arguments, batch_invariant: bool) -> tuple[Call, list[Array]]:
    arrays: list[Array] = []
    names: list[str] = []

    def kept(argument: str, x: Any) -> Any:
        if isinstance(x, jax.Array | np.ndarray):
            arrays.append(x if isinstance(x, jax.Array) else jnp.asarray(x))
            names.append(argument)
            return Operand(len(arrays) - 1)
        if isinstance(x, DeviceFunction):
            values = [(label, _device_value(value)) for label, value in x._values.items()]
            return Function(x._body, kept(argument, values))
        if isinstance(x, list | tuple):
            return tuple(kept(argument, item) for item in x)
        if isinstance(x, Real) and not isinstance(x, bool):
            return int(x) if isinstance(x, Integral) else float(x)
        if hasattr(x, "__dlpack__") and not isinstance(x, np.generic):
            raise TypeError(
                f"{name}: {argument} is a {type(x).__name__}, which JAX cannot trace; "
                "pass arrays of JAX or NumPy"
            )
        return x

    options = {argument: kept(argument, x) for argument, x in arguments.items()}
    return Call(name, options, tuple(names), batch_invariant), arrays


def _device_value(x: Any) -> Any:
    """For device code, a scalar of NumPy is an array without axes."""
    return np.asarray(x) if isinstance(x, np.generic) and not isinstance(x, float) else x


SEED = Blank((), "int64")  # As the handler gets it. In JAX it is two words of 32 bits.


@lru_cache(maxsize=4096)
def _dry_run(call: Call, operands: tuple[Blank, ...]) -> tuple[Blank, ...]:
    """Runs the operator's binding and all of its checks, on arrays without memory."""

    def placeholder(blank: Blank) -> Any:
        return row_major(blank.dtype, blank.shape)

    named = zip(call.operand_names, operands, strict=True)
    arrays = [placeholder(SEED if name == "seed" else x) for name, x in named]
    arguments = call.arguments(arrays, placeholder) | {"stream": None}
    found: list[Any] = []
    # Any card would do: only the checks matter, and nothing is compiled.
    _core.dry_run("h100", lambda: found.append(_core.call(call.name, arguments)))
    results = found[0] if isinstance(found[0], tuple) else found
    return tuple(Blank(x.description.shape, x.description.dtype) for x in results)
