"""Users' own CUDA C++: functions that join Wootz's kernels, and whole kernels."""

import copy
import inspect
import linecache
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from wootz import _core

Code = str | os.PathLike[str]


def _directive(file: str, line: int) -> str:
    """Makes the compiler's messages name that place."""
    # The compiler copies the name, unescaped, into a string of its assembly.
    plain = re.sub(r'["\\\x00-\x1f\x7f]', "_", file)
    escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(plain))
    return f'#line {line} "{escaped}"\n'


def _located(code: Code, frame: FrameType | None) -> str:
    """The code, marked with its file, or with where it stands in the file that called `frame`."""
    if not isinstance(code, str):
        # Comments are often in other encodings, and the compiler drops them.
        text = Path(code).read_text(encoding="utf-8-sig", errors="replace")
        return _directive(os.fspath(code), 1) + text
    caller = frame.f_back if frame else None
    if caller is None:
        return code
    file = caller.f_code.co_filename
    lines = linecache.getlines(file, caller.f_globals)
    text, here = "".join(lines), sum(map(len, lines[: caller.f_lineno - 1]))
    places = [at for at in (text.find(code, here), text.rfind(code, 0, here)) if at >= 0]
    if not places:
        return code
    nearest = min(places, key=lambda at: abs(at - here))
    return _directive(file, text.count("\n", 0, nearest) + 1) + code


class DeviceFunction:
    """The body of a CUDA C++ function that returns a float, for `epilogue=` or `score_mod=`.

    Args:
        body: The statements, or the `Path` of a file that holds them.
        values: Arrays and Python numbers, which the body sees under these names.
    """

    def __init__(self, body: Code, /, **values: Any) -> None:
        self._body = _located(body, inspect.currentframe())
        self._values = values

    def bind(self, /, **values: Any) -> "DeviceFunction":
        """Returns the same function with these values too. Only new types or ranks recompile it."""
        bound = copy.copy(self)
        bound._values = self._values | values
        return bound


@dataclass(frozen=True)
class Boxes:
    """An array that a kernel gets as a `ptx::TensorMap`, for TMA to move in boxes of `shape`."""

    array: Any
    shape: tuple[int, ...]


class Kernel:
    """A `__device__` function that every thread of a grid runs.

    Args:
        name: The function's name. It takes the inputs of `launch` and then the outputs.
        sources: CUDA C++, or `Path`s of files, joined in this order.
        threads: In a block.
    """

    def __init__(self, name: str, *sources: Code, threads: int = 128) -> None:
        if not isinstance(name, str) or not sources:
            raise TypeError("Kernel takes the name of a function, and then its source")
        frame = inspect.currentframe()
        self._name = name
        self._source = "\n".join(_located(source, frame) for source in sources)
        self._threads = threads

    def launch(
        self,
        *inputs: Any,
        outputs: Sequence[Any],
        blocks: int,
        shared_bytes: int = 0,
        cluster_blocks: int = 1,
        stream: object = None,
    ) -> None:
        """Queues the kernel, which is compiled for each new mix of types and ranks.

        Args:
            inputs: Arrays, `Boxes` and Python numbers.
            outputs: The arrays, or `Boxes` of them, that it writes.
            blocks: The grid, along x.
            shared_bytes: Each block's dynamic shared memory.
            cluster_blocks: The blocks of a cluster, on Hopper.
            stream: As for `matmul`.
        """
        _core.launch(self, inputs, outputs, blocks, shared_bytes, cluster_blocks, stream)

    def compile(self, *inputs: Any, outputs: Sequence[Any], architecture: str = "sm_90a") -> str:
        """Returns the assembler's report for such arguments. They need not be on a GPU."""
        return _core.compile(self, inputs, outputs, architecture)
