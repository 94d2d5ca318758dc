"""Matrix products and attention for NVIDIA GPUs and CPUs, on the arrays of any DLPack library."""

from wootz import _nvrtc
from wootz._arrays.plain import Array
from wootz._attention import merge_attention, scaled_dot_product_attention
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
    "merge_attention",
    "scaled_dot_product_attention",
    "segmented_mm",
]

_nvrtc.register_wheel_directories()
