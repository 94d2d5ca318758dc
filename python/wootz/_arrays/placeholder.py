"""GPU arrays without memory, for calls inside `_core.dry_run`, which never reads an element."""

from itertools import count
from typing import Any

from wootz import _core
from wootz._arrays.library import Description, Library

_allocations = count()


class Placeholder:
    """Aligned as a view of a new allocation is, and apart from the other arrays of its call."""

    def __init__(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], offset: int):
        size = _core.element_bytes.get(dtype, 1)  # The call refuses any other.
        address = ((1 + next(_allocations) % 4096) << 48) + offset * size
        byte_strides = tuple([stride * size for stride in strides])
        self.description = Description(address, dtype, shape, byte_strides, 0, None)

    def __repr__(self) -> str:
        return "an array"  # As a message names it, where a number is wanted.


def row_major(dtype: str, shape: tuple[int, ...]) -> Placeholder:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return Placeholder(dtype, shape, tuple(strides), 0)


class Placeholders(Library):
    name = "placeholder"
    has_streams = True  # So nothing is held until a stream's work ends.

    def export(self, array: Placeholder, name: str, stream: int | None) -> Description:
        return array.description

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: str, gpu: int | None, stream: int | None
    ) -> Placeholder:
        return row_major(dtype, shape)


library = Placeholders()
