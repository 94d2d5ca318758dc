"""An operator is declared once, as a function with a signature, a docstring and no body.

Its arguments then travel by name: to its binding in the extension, to PyTorch's schema or XLA's
call, to its shape and to its gradients. The names of the annotations tell how each is passed.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any, Literal, NamedTuple, TypeVar, cast

from wootz import _routing

AnyArray = Any
OptionalArray = Any  # An array or None, without a default.
Operand = Any  # An array that autocast converts.
Arrays = Sequence[Any]
Mask = Any  # An array, or "causal".
Seed = Any  # An integer or an array.
Scale = Any  # A number or an array.
Size = int  # It may be symbolic when a call is traced.
PerAxis = int | Sequence[int]
Padding = PerAxis | tuple[Sequence[int], Sequence[int]]
Window = tuple[int | None, int | None] | None
Block = tuple[int | None, int | None]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
GateLayout = Literal["halves", "interleaved", "same"]
Precision = Literal["float32", "tf32"]
QuantizationMode = Literal["affine", "mxfp4", "mxfp8", "nvfp4"]
DType = object

ARRAY_KINDS = "AnyArray", "OptionalArray", "Operand", "Arrays", "Mask", "Seed", "Scale"


class Declaration(NamedTuple):
    kinds: dict[str, str]  # The text of each argument's annotation.
    defaults: dict[str, Any]
    most_results: int
    saving_flag: str  # If there is one, it adds a result that the backward pass needs.

    def named(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds]


DECLARATIONS: dict[str, Declaration] = {}
_RESULT_COUNTS = {"Any": 1, "tuple[Any, Any]": 2, "tuple[Any, ...]": 3}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def family(name: str) -> str:
    """Operators that differ only in their number of axes share their shapes and gradients."""
    return re.sub(r"\dd$", "", name)


def listed(option: Any) -> list[Any]:
    return list(option) if isinstance(option, (list, tuple)) else [option]


def operator(*routed_by: str) -> Callable[[_Function], _Function]:
    """`routed_by` names the first array, and the others that have a gradient."""

    def declare(stub: _Function) -> _Function:
        name, signature = stub.__name__, inspect.signature(stub)
        parameters = signature.parameters.values()
        flag = next((each for each in signature.parameters if each.startswith("return_")), "")
        declaration = DECLARATIONS[name] = Declaration(
            {each.name: each.annotation for each in parameters},
            {each.name: each.default for each in parameters if each.default is not each.empty},
            _RESULT_COUNTS[signature.return_annotation] + bool(flag),
            flag,
        )
        arrays = [f"*items_of({x})" if declaration.kinds[x] == "Arrays" else x for x in routed_by]
        route = f"implementation({', '.join(arrays)})"
        for function in declaration.named("DeviceFunction | None"):
            route = f"({route} if {function} is None else outside_torch)"
        # Generated, since Python binds arguments many times faster than `inspect` does.
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        values = {each: each for each in declaration.kinds}
        for seed in declaration.named("Seed"):
            # It spares the usual call, without dropout, a call of `seed_for`.
            is_settled = f"{seed} is not None or (type(dropout) is float and dropout == 0)"
            values[seed] = f"{seed} if {is_settled} else seed_for({routed_by[0]}, dropout, stream)"
        # A dictionary of many entries is copied several times faster than it is built.
        lines = [f"def bind(blank):\n def {name}{bare}:", "  _given = blank.copy()"]
        for each, value in values.items():
            is_optional = declaration.defaults.get(each, ...) is None and value == each
            lines.append(f"  {f'if {each} is not None: ' * is_optional}_given[{each!r}] = {value}")
        lines += [f"  return {route}.call({name!r}, _given)", f" return {name}"]
        made: dict[str, Any] = {}
        exec(compile("\n".join(lines), f"<wootz.{name}>", "exec"), vars(_routing), made)
        return cast(_Function, update_wrapper(made["bind"](dict.fromkeys(values)), stub))

    return declare
