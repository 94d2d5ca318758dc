"""Results that do not depend on the batch."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from wootz import _core

_IN_PROCESS = os.environ.get("WOOTZ_BATCH_INVARIANT") == "1"


class _Setting(threading.local):
    """It mirrors the extension's, which `torch.compile` could not see."""

    def __init__(self) -> None:
        self.is_on = False


_setting = _Setting()

# Entered with each block. `import wootz.jax` puts one here that `jit` has in the key of its cache.
companion: Callable[[], AbstractContextManager[object]] = nullcontext


def is_batch_invariant() -> bool:
    return _IN_PROCESS or _setting.is_on


@contextmanager
def batch_invariant() -> Iterator[None]:
    """Within it, the bits of a token's result do not depend on what else is in the call.

    That holds for the rows of plain, gathered, quantized and 8-bit products and of expert layers,
    and for a query of attention, whether it is decoded or prefilled, alone or packed, and whatever
    the page size. It covers this thread's calls, under `wootz.torch.enable()` too, and
    WOOTZ_BATCH_INVARIANT=1 those of a whole process.
    """
    before = _setting.is_on
    _set(True)
    try:
        with companion():
            yield
    finally:
        _set(before)


def _set(is_on: bool) -> None:
    _setting.is_on = is_on
    _core.set_batch_invariant(is_on)
