"""An operator's arguments as PyTorch's dispatcher takes them, which knows no unions or tuples."""

from numbers import Integral, Real
from typing import Any

import torch

from wootz._declaration import DECLARATIONS, listed

Arguments = dict[str, Any]

# By annotation. An argument of any other kind only the extension takes.
_TYPES = {
    "AnyArray": "Tensor",
    "OptionalArray": "Tensor?",
    "Operand": "Tensor",
    "Mask": "Tensor",
    "Seed": "Tensor",
    "Scale": "Tensor",
    "Arrays": "Tensor[]",
    "bool": "bool",
    "bool | None": "bool",
    "int": "int",
    "int | None": "int",
    "Size": "SymInt",
    "PerAxis": "SymInt[]",
    "Padding": "SymInt[]",
    "Window": "SymInt",
    "Block": "int?",
    "float": "float",
    "float | None": "float",
    "Activation | None": "str",
    "GateLayout | None": "str",
    "Precision": "str",
    "QuantizationMode": "str",
    "DType": "ScalarType",
}
_SIDES = {
    "Window": ("_left", "_right"),
    "Padding": ("_low", "_high"),
    "Block": ("_rows", "_columns"),
}
_NUMBER_TYPES = {"Seed": "SymInt", "Scale": "float"}  # Of what may be a number or an array.
_NUMBER_CLASSES: dict[str, Any] = {
    "Seed": (int, Integral, torch.SymInt),
    "Scale": (int, float, Real, torch.SymFloat),
}


def schema(name: str) -> str:
    kinds, defaults, most_results, _ = DECLARATIONS[name]
    arguments = []
    for argument, kind in kinds.items():
        if kind not in _TYPES:
            continue
        default: Any = defaults.get(argument, ...)
        type = _TYPES[kind] + "?" * (default is None or kind.endswith("| None"))
        for index, side in enumerate(_SIDES.get(kind, [""])):
            own = default[index] if kind == "Block" else default
            value = "" if own is ... else f"={[own] if type == 'SymInt[]' else own!r}"
            arguments.append(f"{type} {argument}{side}{value}")
        if kind in _NUMBER_TYPES:
            arguments.append(f"{_NUMBER_TYPES[kind]}? {argument}_number=None")
    results = "Tensor" if most_results == 1 else f"({', '.join(['Tensor'] * most_results)})"
    return f"{name}({', '.join(arguments)}) -> {results}"


def unpassed(name: str) -> Arguments:
    """The arguments that the schema lacks, with their defaults."""
    kinds, defaults, *_ = DECLARATIONS[name]
    return {argument: defaults[argument] for argument in kinds if kinds[argument] not in _TYPES}


def _unlisted(values: list[int]) -> Any:
    return values[0] if len(values) == 1 else values


def padding_sides(padding: Any) -> list[list[Any]]:
    """The lows and the highs."""
    sides = listed(padding)
    is_pair = sides and isinstance(sides[0], (list, tuple))
    return [listed(side) for side in sides] if is_pair else [sides, sides]


def to_schema(name: str, arguments: Arguments) -> Arguments:
    given = {}
    for argument, kind in DECLARATIONS[name].kinds.items():
        value = arguments[argument]
        if kind in _SIDES:
            if value is None:
                sides: list[Any] = [None, None]
            else:
                sides = padding_sides(value) if kind == "Padding" else listed(value)
            if len(sides) != 2:
                first, second = (side[1:] for side in _SIDES[kind])
                raise TypeError(f"{name}: {argument} is {value!r}; pass ({first}, {second})")
            given[argument + _SIDES[kind][0]], given[argument + _SIDES[kind][1]] = sides
        elif kind in _NUMBER_TYPES:
            is_number = isinstance(value, _NUMBER_CLASSES[kind])
            if kind == "Seed" and is_number and 2**63 <= value < 2**64:
                value -= 2**64
            given[argument], given[argument + "_number"] = (
                (None, value) if is_number else (value, None)
            )
        elif kind in _TYPES:
            given[argument] = listed(value) if kind == "PerAxis" else value
    if isinstance(mask := given.get("mask"), str):
        if mask != "causal":
            raise ValueError(f"{name}: mask is {mask!r}; use None, 'causal' or an array")
        right = given["window_right"]
        given["mask"], given["window_right"] = None, 0 if right is None else min(right, 0)
    return given


def from_schema(name: str, given: Arguments) -> Arguments:
    arguments = {}
    for argument, kind in DECLARATIONS[name].kinds.items():
        if kind in _SIDES:
            low, high = (given[argument + side] for side in _SIDES[kind])
            is_even = kind == "Padding" and low == high
            arguments[argument] = _unlisted(low) if is_even else (low, high)
        elif kind in _NUMBER_TYPES and given[argument] is None:
            arguments[argument] = given[argument + "_number"]
        else:
            value = given.get(argument)
            arguments[argument] = _unlisted(given[argument]) if kind == "PerAxis" else value
    return arguments
