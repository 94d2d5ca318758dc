"""Makes a workload small enough for a CPU, and keeps its character."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from wootz._bench.workload import Workload

SKINNY = 128  # Sizes up to this are left alone.

_Kind = TypeVar("_Kind", bound=Workload)


def shrink(size: int, factor: float) -> int:
    """Keeps the remainder by 64, so that an aligned size stays aligned and an odd one odd."""
    return min(size, max(SKINNY, int(size * factor) // 64 * 64) + size % 64)


def shrunk(workload: _Kind, fields: Sequence[str], is_too_large: Callable[[_Kind], bool]) -> _Kind:
    """Shrinks the large ones among those sizes by one common factor."""
    sizes = {name: getattr(workload, name) for name in fields}
    smaller, factor = workload, 1.0
    while is_too_large(smaller) and factor * max(sizes.values()) > SKINNY:
        factor *= 0.99
        changes: dict[str, Any] = {name: shrink(size, factor) for name, size in sizes.items()}
        smaller = replace(workload, **changes)
    return smaller
