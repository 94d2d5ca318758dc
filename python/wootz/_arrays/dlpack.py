"""Arrays of any other library that exports DLPack. Results are plain arrays."""

from typing import Any

from wootz._arrays.library import Library
from wootz._arrays.plain import Array, DeviceType
from wootz._arrays.streams import LEGACY_STREAM


def _capsule(array: Any, stream: int | None) -> object:
    device_type, _ = array.__dlpack_device__()
    on_gpu = device_type in (DeviceType.CUDA, DeviceType.CUDA_MANAGED)
    keywords = {"stream": stream or LEGACY_STREAM} if on_gpu else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **keywords)
    except TypeError:  # A producer from before DLPack 1.0.
        return array.__dlpack__(**keywords)


class DLPack(Library):
    name = "DLPack"

    def export(self, array: Any, name: str, stream: int | None) -> object:
        try:
            capsule = _capsule(array, stream)
        except BufferError as error:
            raise ValueError(f"{name} cannot be exported through DLPack: {error}") from error
        if type(capsule).__name__ != "PyCapsule":
            raise TypeError(f"{name} has a __dlpack__ that did not return a capsule")
        return capsule

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: str, gpu: int | None, stream: int | None
    ) -> Array:
        return Array(shape, dtype, gpu, stream or 0)

    def publish(self, result: Array, like: Any, stream: int) -> Any:
        result._mark_written(stream)
        return result

    def check_writable(self, out: Any, name: str) -> None:
        if any(cls.__module__ == "mlx.core" for cls in type(out).__mro__):
            raise TypeError(f"{name} is an MLX array, whose copies would change too; omit out")

    def mark_written(self, out: Any, stream: int) -> None:
        if isinstance(out, Array):  # DLPack has no way to tell another producer.
            out._mark_written(stream)


library = DLPack()
