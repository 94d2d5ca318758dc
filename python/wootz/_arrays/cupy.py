"""CuPy arrays. They bypass DLPack, where CuPy would order streams and garble negative strides."""

from typing import Any

import cupy

from wootz._arrays.library import Description, Library
from wootz._arrays.numpy import describe
from wootz._arrays.streams import LEGACY_STREAM


class CuPy(Library):
    name = "CuPy"
    has_streams = True

    def export(self, array: Any, name: str, stream: int | None) -> Description:
        return describe(array, name, array.data.ptr, array.data.device_id)

    def current_stream(self, gpu: int) -> int:
        handle: int = cupy.cuda.get_current_stream(gpu).ptr
        return 0 if handle == LEGACY_STREAM else handle

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: str, gpu: int | None, stream: int | None
    ) -> Any:
        with cupy.cuda.Device(gpu):
            if stream is None:
                return cupy.empty(shape, dtype)
            # Leaving a `with stream` block would forget a stream that the caller chose by use().
            previous = cupy.cuda.get_current_stream()
            # Of the public wrappers, one warns and the other may destroy the stream it wraps.
            cupy.cuda.stream._BaseStream(stream, gpu).use()
            try:
                return cupy.empty(shape, dtype)
            finally:
                previous.use()


library = CuPy()
