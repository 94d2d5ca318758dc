"""The array libraries that hold the benchmark's data and supply its peers."""

import math
from abc import ABC, abstractmethod
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import ml_dtypes
import numpy as np

from wootz._bench import DTYPES, BenchError

Array = Any
Shape = tuple[int, ...]


class Library(ABC):
    name: str

    def __init__(self, device: str) -> None:
        self.device = device
        self.module: Any = import_module(self.name)

    def dtype(self, dtype: str) -> Any:
        return np.dtype(ml_dtypes.bfloat16 if dtype == "bf16" else DTYPES[dtype])

    def zeros(self, shape: Shape, dtype: str) -> Array:
        return self.module.zeros(shape, self.dtype(dtype))

    def empty(self, shape: Shape, dtype: str) -> Array:
        return self.module.empty(shape, self.dtype(dtype))

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(self.dtype(dtype))

    def from_numpy(self, array: Array) -> Array:
        """A copy on this library's device."""
        return self.module.array(array)

    @abstractmethod
    def normal(self, shape: Shape, dtype: str) -> Array:
        """Fresh standard normal values."""

    @abstractmethod
    def to_float64(self, array: Array) -> Array:
        """A NumPy copy."""

    def adopt(self, array: Array) -> Array:
        """This library's view of an array of the machine's first library."""
        return array

    def free_memory(self) -> None:  # noqa: B027  (NumPy keeps no pool)
        """Returns unused blocks to the device."""


class NumPy(Library):
    name = "numpy"

    def __init__(self) -> None:
        super().__init__("cpu")
        self.generator = np.random.default_rng(0)

    def normal(self, shape: Shape, dtype: str) -> Array:
        # Drawing is slow, so large arrays repeat. A prime period lines up with no tile.
        values = self.generator.standard_normal(min(math.prod(shape), 1_000_003), np.float32)
        return np.resize(values.astype(self.dtype(dtype)), shape)

    def to_float64(self, array: Array) -> Array:
        return array.astype(np.float64)


def tensor_of(array: Array) -> Array:
    """PyTorch's view of a NumPy array. Anything else stays as it is."""
    if not isinstance(array, np.ndarray):
        return array
    torch = import_module("torch")
    if array.dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn):
        bits = array.view(f"i{array.itemsize}")
        return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


class Torch(Library):
    name = "torch"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.place = "cuda" if device == "gpu" else "cpu"
        self.module.set_float32_matmul_precision("highest")  # No TF32.
        self.module.backends.cudnn.allow_tf32 = False
        self.module.backends.cudnn.benchmark = True  # It tries its kernels at a shape's first call.

    def dtype(self, dtype: str) -> Any:
        return getattr(self.module, DTYPES[dtype])

    def zeros(self, shape: Shape, dtype: str) -> Array:
        return self.module.zeros(shape, dtype=self.dtype(dtype), device=self.place)

    def empty(self, shape: Shape, dtype: str) -> Array:
        return self.module.empty(shape, dtype=self.dtype(dtype), device=self.place)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(self.dtype(dtype))

    def from_numpy(self, array: Array) -> Array:
        return self.module.tensor(array, device=self.place)

    def normal(self, shape: Shape, dtype: str) -> Array:
        return self.module.randn(shape, dtype=self.dtype(dtype), device=self.place)

    def to_float64(self, array: Array) -> Array:
        return array.double().cpu().numpy()

    def adopt(self, array: Array) -> Array:
        return tensor_of(array)

    def free_memory(self) -> None:
        self.module.cuda.empty_cache()


class CuPy(Library):
    name = "cupy"

    def __init__(self) -> None:
        super().__init__("gpu")

    def normal(self, shape: Shape, dtype: str) -> Array:
        return self.module.random.standard_normal(shape, np.float32).astype(self.dtype(dtype))

    def to_float64(self, array: Array) -> Array:
        return array.get().astype(np.float64)

    def free_memory(self) -> None:
        self.module.get_default_memory_pool().free_all_blocks()


def cpu_libraries() -> list[Library]:
    return [NumPy(), Torch("cpu")] if find_spec("torch") else [NumPy()]


@cache
def gpu_library() -> Library:
    """Both call the same cuBLAS. PyTorch comes first because it can capture it in a graph."""
    if find_spec("torch") and import_module("torch").cuda.is_available():
        return Torch("gpu")
    if find_spec("cupy"):
        return CuPy()
    raise BenchError(
        "timing the GPU needs CuPy or a PyTorch build that sees it: "
        "pip install torch, or pass --device cpu"
    )
