"""NumPy arrays. They bypass DLPack, through which NumPy exports no bfloat16."""

from functools import cache
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy

from wootz._arrays.library import Description, Library


@cache
def _name_of(dtype: numpy.dtype[Any]) -> str:
    return dtype.name  # NumPy takes microseconds to compute this.


def describe(array: Any, name: str, address: int, gpu: int | None) -> Description:
    """For any array with the attributes of a NumPy one."""
    dtype = array.dtype
    if not dtype.isnative:
        raise TypeError(
            f"{name} has the byte-swapped type {dtype.str}; "
            "cast it to float32, float16 or bfloat16 in native byte order"
        )
    return Description(address, _name_of(dtype), array.shape, array.strides, gpu, array)


class NumPy(Library):
    name = "NumPy"

    def check_class(self, cls: type, name: str) -> None:
        if cls is not numpy.ndarray and issubclass(cls, numpy.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array; pass its .filled(0) or its .data")

    def export(self, array: Any, name: str, stream: int | None) -> Description:
        array = numpy.asarray(array)  # A scalar becomes an array with no axes.
        return describe(array, name, array.ctypes.data, None)

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: str, gpu: int | None, stream: int | None
    ) -> Any:
        return numpy.empty(shape, dtype)

    def check_writable(self, out: Any, name: str) -> None:
        if not isinstance(out, numpy.ndarray) or not out.flags.writeable:
            raise ValueError(f"{name} is read-only; pass a writable array")


library = NumPy()
