"""Fused matrix products for NVIDIA GPUs and CPUs, on NumPy, PyTorch, CuPy, JAX or DLPack arrays."""

from wootz import _nvrtc
from wootz._arrays.plain import Array
from wootz._block_masked_mm import block_masked_mm
from wootz._core import __version__
from wootz._gather_mm import gather_mm, segmented_mm
from wootz._matmul import addmm, matmul

__all__ = [
    "Array",
    "__version__",
    "addmm",
    "block_masked_mm",
    "gather_mm",
    "matmul",
    "segmented_mm",
]

_nvrtc.register_wheel_directories()
