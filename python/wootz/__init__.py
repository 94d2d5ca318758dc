"""Matrix products, convolutions and attention for NVIDIA GPUs and CPUs, on any DLPack array."""

from wootz import _nvrtc
from wootz._arrays.plain import Array
from wootz._attention import merge_attention, scaled_dot_product_attention, varlen_attention
from wootz._block_masked_mm import block_masked_mm
from wootz._conv import (
    conv1d,
    conv2d,
    conv3d,
    conv_general,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from wootz._core import __version__
from wootz._device_code import Boxes, DeviceFunction, Kernel
from wootz._expert_layer import expert_layer
from wootz._gather_mm import gather_mm, segmented_mm
from wootz._invariance import batch_invariant
from wootz._matmul import addmm, matmul
from wootz._quantized import dequantize, gather_qmm, quantize, quantized_matmul
from wootz._scaled_mm import quantize_fp8, scaled_mm
from wootz._warm import warm

__all__ = [
    "Array",
    "Boxes",
    "DeviceFunction",
    "Kernel",
    "__version__",
    "addmm",
    "batch_invariant",
    "block_masked_mm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_general",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dequantize",
    "expert_layer",
    "gather_mm",
    "gather_qmm",
    "matmul",
    "merge_attention",
    "quantize",
    "quantize_fp8",
    "quantized_matmul",
    "scaled_dot_product_attention",
    "scaled_mm",
    "segmented_mm",
    "varlen_attention",
    "warm",
]

_nvrtc.register_wheel_directories()
