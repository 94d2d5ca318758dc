"""The formats of compressed-tensors, which llmcompressor writes."""

from typing import NamedTuple

import torch

from wootz._quantized import MODES
from wootz._scaled_mm import scale_counts
from wootz._torch.dtypes import FLOATS
from wootz._torch.quantized.fp8 import Fp8Format
from wootz._torch.quantized.packed import Format, Packed
from wootz._torch.quantized.readers.bit_streams import unpack
from wootz._torch.quantized.readers.fp8 import take_fp8
from wootz._torch.quantized.readers.reader import (
    Layer,
    Reader,
    Settings,
    Shape,
    require_whole_groups,
    words_for,
)
from wootz._torch.quantized.readers.zero_points import as_affine, group_count, take_groups

_MODES = {
    "pack-quantized": "affine",
    "nvfp4-pack-quantized": "nvfp4",
    "mxfp4-pack-quantized": "mxfp4",
    "float-quantized": "fp8",
    "naive-quantized": "fp8",  # What it is called if the activations stay as they are.
}
_FP8_BLOCKS = {"tensor": (None, None), "channel": (1, None), "group": (1, 128), "block": (128, 128)}
_LARGEST_NVFP4 = 6 * 448


class _Scheme(NamedTuple):
    format: Format  # Its group size is the file's, and may be any.
    is_symmetric: bool = True
    is_reordered: bool = False

    def shapes(self, outputs: int, inputs: int) -> dict[str, Shape]:
        size, bits, mode = self.format
        count = group_count(inputs, size)
        shapes: dict[str, Shape] = {
            ".weight_packed": (outputs, words_for(inputs, bits) * (1 if mode == "affine" else 4)),
            ".weight_scale": (outputs, count),
        }
        if not self.is_symmetric:
            shapes[".weight_zero_point"] = words_for(outputs, bits), count
        return shapes


class _Fp8Scheme(NamedTuple):
    format: Fp8Format

    def shapes(self, outputs: int, inputs: int) -> dict[str, Shape]:
        block = self.format.block
        counts = (1,) if block[0] is None else scale_counts((outputs, inputs), block)
        return {".weight": (outputs, inputs), ".weight_scale": counts}


def _fp8_scheme(group: Settings) -> _Fp8Scheme:
    weights = group.part("weights")
    weights.choice("type", ["float"], "int")
    weights.choice("num_bits", [8])
    weights.choice("symmetric", [True], True)
    strategy = weights.choice("strategy", _FP8_BLOCKS)
    if strategy == "block":
        weights.choice("block_structure", [[128, 128]])
    elif strategy == "group":
        weights.choice("group_size", [128])
        weights.choice("actorder", [None, False, "weight", "static"])
    activations = None if group.values.get("input_activations") else False
    return _Fp8Scheme(Fp8Format(_FP8_BLOCKS[strategy], activations))


def _scheme(group: Settings, whole: Settings) -> _Scheme | _Fp8Scheme:
    mode = _MODES[(group if group.values.get("format") else whole).choice("format", _MODES)]
    if mode == "fp8":
        return _fp8_scheme(group)
    weights = group.part("weights")
    bits = weights.choice("num_bits", sorted(MODES[mode].bits))
    if mode != "affine":
        return _Scheme(Format(weights.choice("group_size", MODES[mode].group_sizes), bits, mode))
    weights.choice("type", ["int"], "int")
    is_grouped = weights.choice("strategy", ["group", "channel"]) == "group"
    return _Scheme(
        Format(weights.group_size() if is_grouped else -1, bits),
        weights.choice("symmetric", [True, False], True),
        weights.values.get("actorder") in ("group", "dynamic", True),
    )


class CompressedTensors(Reader):
    suffixes = ".weight_packed", ".weight_scale", ".weight_shape", ".weight_global_scale"
    unused = (
        *(
            f".{x}_{y}"
            for x in ("input", "output")
            for y in ("scale", "zero_point", "global_scale")
        ),
        ".k_scale",
        ".v_scale",
    )

    def __init__(self, settings: Settings) -> None:
        settings.choice("transform_config", [None, {}])
        settings.part("sparsity_config").choice("format", ["dense"], "dense")
        self._schemes = [_scheme(x, settings) for x in settings.part("config_groups").parts()]
        if not self._schemes:
            raise ValueError(f"{settings.path}.config_groups names no quantized layer")

    def read(self, layer: Layer, shape: Shape) -> Packed:
        scheme = layer.best_fit(
            self._schemes, lambda x: {".weight_zero_point": None, **x.shapes(*shape)}
        )
        layer.discard(".weight_shape")
        if isinstance(scheme, _Fp8Scheme):
            return take_fp8(layer, scheme.format, *scheme.shapes(*shape).items())
        if scheme.format.mode == "affine":
            return _read_integers(layer, scheme, *shape)
        return _read_floats(layer, scheme, *shape)


def _read_integers(layer: Layer, scheme: _Scheme, outputs: int, inputs: int) -> Packed:
    (size, bits, _), shapes = scheme.format, scheme.shapes(outputs, inputs)
    if scheme.is_reordered and not layer.has(".weight_g_idx"):
        raise ValueError(
            f"the tensor {layer.prefix}.weight_g_idx is missing, and actorder needs it"
        )
    words = layer.take_words(".weight_packed", shapes[".weight_packed"])
    scales = layer.take(".weight_scale", shapes[".weight_scale"], *FLOATS)
    zeros = torch.tensor(2 ** (bits - 1))
    if not scheme.is_symmetric:
        stored = layer.take_words(".weight_zero_point", shapes[".weight_zero_point"])
        zeros = unpack(stored.T, bits, outputs).T
    return as_affine(words, bits, scales, zeros, take_groups(layer, ".weight_g_idx", inputs, size))


def _read_floats(layer: Layer, scheme: _Scheme, outputs: int, inputs: int) -> Packed:
    format, shapes = scheme.format, scheme.shapes(outputs, inputs)
    require_whole_groups(layer, inputs, format.group_size)
    words = layer.take_bytes_as_words(".weight_packed", shapes[".weight_packed"])
    if format.mode == "mxfp4":
        return Packed(
            format, words, layer.take(".weight_scale", shapes[".weight_scale"], torch.uint8)
        )
    scales = layer.take(".weight_scale", shapes[".weight_scale"], torch.float8_e4m3fn)
    divisor = layer.take(".weight_global_scale", (1,), *FLOATS).float()[0]
    if not 0 < divisor < torch.inf:
        raise ValueError(f"{layer.prefix}.weight_global_scale is {divisor}, and must be positive")
    return Packed(format, words, scales.view(torch.uint8), global_scale=_LARGEST_NVFP4 / divisor)
