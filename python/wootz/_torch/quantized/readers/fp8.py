"""The format `fp8` of DeepSeek-V3 and Qwen3."""

import torch

from wootz._scaled_mm import scale_counts
from wootz._torch.dtypes import FLOATS
from wootz._torch.quantized.fp8 import Fp8Format
from wootz._torch.quantized.packed import Packed
from wootz._torch.quantized.readers.reader import Layer, Reader, Settings, Shape

_TENSOR, _ROWS = Fp8Format((None, None)), Fp8Format((1, None))


class Fp8(Reader):
    # The last is of experts that are stored as one tensor.
    suffixes = ".weight_scale_inv", ".weight_scale", "_scale_inv"
    unused = (
        ".input_scale",
        ".output_scale",
        "activation_scale",
        ".k_scale",
        ".v_scale",
        ".kv_scale",
    )

    def __init__(self, settings: Settings) -> None:
        settings.choice("fmt", ["e4m3"], "e4m3")
        has_blocks = settings.choice("weight_block_size", [[128, 128], None]) is not None
        self._formats = [Fp8Format()] if has_blocks else [_TENSOR, _ROWS, Fp8Format()]

    def read(self, layer: Layer, shape: Shape) -> Packed:
        suffix = next(filter(layer.has, self.suffixes))
        choices = [(x, scale_counts(shape, x.block)) for x in self._formats]
        if _TENSOR in self._formats:
            choices += [(_TENSOR, shape[:-2]), (_TENSOR, (*shape[:-2], 1))]
        format, stored = layer.best_fit(choices, lambda choice: {suffix: choice[1]})
        codes = ".weight" if suffix.startswith(".") else ""
        return take_fp8(layer, format, (codes, shape), (suffix, stored))


def take_fp8(
    layer: Layer, format: Fp8Format, codes: tuple[str, Shape], scales: tuple[str, Shape]
) -> Packed:
    """From the suffix and the stored shape of each tensor."""
    weight = layer.take(*codes, torch.float8_e4m3fn)
    factors = layer.take(*scales, *FLOATS, torch.float64, torch.float8_e8m0fnu)
    counts = scale_counts(weight.shape, format.block)
    return Packed(format, weight.view(torch.uint8), factors.float().reshape(counts))
