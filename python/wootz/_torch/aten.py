"""Puts the extension's kernels beneath PyTorch's dispatcher, and takes them away again."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from wootz import _core

# Below autograd, autocast, torch.func and tensor subclasses, and above every back end.
_KEY = "BackendSelect"
_OVERLOADS = "default", "out", "dtype", "dtype_out"

_lock = threading.Lock()
_library: torch.library.Library | None = None
# Another thread may be inside a kernel while it is taken away, so PyTorch's wrappers outlive that.
_wrappers: deque[list[object]] = deque(maxlen=64)


@cache
def kernels() -> dict[Any, _core.AtenKernel]:
    """By overload. They last as long as the process, and count their calls."""
    try:
        packets = {name: getattr(torch.ops.aten, name) for name in _core.aten_operators()}
    except AttributeError as error:
        raise RuntimeError(
            f"wootz.torch needs PyTorch 2.11 or later, and this is {torch.__version__}: {error}"
        ) from error
    return {
        op: _core.AtenKernel(name, op._handle.redispatch_boxed)
        for name, packet in packets.items()
        for op in (getattr(packet, each) for each in _OVERLOADS if each in packet.overloads())
        if torch.Tag.generated not in op.tags  # These call the default one, and copy into `out`.
    }


def switch(on: bool) -> bool:
    """Returns whether the kernels were in place before."""
    global _library
    with _lock:
        was_on = _library is not None
        if on and _library is None:
            library = torch.library.Library("aten", "IMPL")
            for op, kernel in kernels().items():
                library.impl(op, kernel, _KEY, with_keyset=True)
            _wrappers.append([torch.library.get_kernel(op, _KEY) for op in kernels()])
            _library = library
        elif not on and _library is not None:
            _library._destroy()
            _library = None
        return was_on


class Enabled:
    """Returned by `enable()`. Leaving its `with` block undoes that call."""

    def __init__(self) -> None:
        self._was_on = switch(True)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        switch(self._was_on)


@contextmanager
def ignoring_speed() -> Iterator[None]:
    """Wootz takes every call that it can, so that the rules can be measured and tested around."""
    before = _core.follow_aten_rules(False)
    try:
        with Enabled():
            yield
    finally:
        _core.follow_aten_rules(before)
