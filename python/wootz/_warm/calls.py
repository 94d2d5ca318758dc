"""Calls of the extension, written down with their sizes apart, and made again on placeholders."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from wootz import _core
from wootz._arrays.placeholder import Placeholder
from wootz._device_code import DeviceFunction


class Slot(NamedTuple):
    """Stands for an array. Its shape, strides and offset are the call's next sizes."""

    dtype: str
    rank: int


class Fused(NamedTuple):
    """Stands for a `DeviceFunction`."""

    body: str
    values: tuple[tuple[str, Any], ...]


class Call(NamedTuple):
    function: str
    arguments: tuple[tuple[str, Any], ...]
    sizes: tuple[int, ...]


def replay(call: Call) -> None:
    """Only for use inside `_core.dry_run`."""
    _core.call(call.function, dict(_filled(call.arguments, iter(call.sizes))))


def _filled(argument: Any, sizes: Iterator[int]) -> Any:
    if type(argument) is Slot:
        shape = tuple(islice(sizes, argument.rank))
        strides = tuple(islice(sizes, argument.rank))
        return Placeholder(argument.dtype, shape, strides, next(sizes))
    if type(argument) is Fused:
        function = DeviceFunction.__new__(DeviceFunction)  # The body has its location already.
        function._body, function._values = argument.body, dict(_filled(argument.values, sizes))
        return function
    if type(argument) is tuple:
        return tuple([_filled(item, sizes) for item in argument])
    return argument
