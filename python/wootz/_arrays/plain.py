"""The result of a call whose first operand belongs to no library that Wootz knows."""

from enum import IntEnum

from wootz import _core
from wootz._arrays.streams import LEGACY_STREAM


class DeviceType(IntEnum):
    """As DLPack numbers them."""

    CPU = 1
    CUDA = 2
    CUDA_MANAGED = 13


class Array:
    """A row-major result, to be passed to a library's `from_dlpack` or to another operator.

    Operators create these; the constructor is not part of the interface.
    """

    __module__ = "wootz"

    def __init__(self, shape: tuple[int, ...], dtype: str, gpu: int | None, stream: int) -> None:
        self._shape = shape
        self._dtype = dtype
        self._gpu = gpu
        self._memory = _core.allocate(shape, dtype, gpu, stream)
        self._written: _core.Event | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        """NumPy's name for it, such as "bfloat16"."""
        return self._dtype

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    def __repr__(self) -> str:
        return f"wootz.Array(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __dlpack_device__(self) -> tuple[DeviceType, int]:
        return (DeviceType.CPU, 0) if self._gpu is None else (DeviceType.CUDA, self._gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Makes the consumer's stream wait for the values, unless it is -1."""
        if self._written is not None and stream != -1:
            self._written.make_wait(stream or LEGACY_STREAM)
        return self._memory.__dlpack__(max_version=max_version, dl_device=dl_device, copy=copy)

    def _mark_written(self, stream: int) -> None:
        if self._gpu is not None:
            self._written = _core.Event(self._gpu, stream)
