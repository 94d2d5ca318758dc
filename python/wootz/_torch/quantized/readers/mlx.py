"""The formats whose tensors are in Wootz's layout as they lie."""

import torch

from wootz._quantized import MODES
from wootz._torch.dtypes import FLOATS
from wootz._torch.quantized.packed import Format, Packed
from wootz._torch.quantized.readers.reader import (
    Layer,
    Reader,
    Settings,
    Shape,
    require_whole_groups,
)


def _format(settings: Settings) -> Format:
    mode = settings.choice("mode", MODES, "affine")
    bits, group_sizes = MODES[mode]
    return Format(
        settings.choice("group_size", group_sizes, group_sizes[0]),
        settings.choice("bits", bits, bits[0]),
        mode,
    )


class Mlx(Reader):
    suffixes = ".scales", ".biases"

    def __init__(self, settings: Settings) -> None:
        if "bits" not in settings.values:
            raise ValueError(f"{settings.path} has neither a quant_method nor MLX's bits")
        self._usual = _format(settings)
        self._others = {
            name: _format(settings.part(name))
            for name, x in settings.values.items()
            if isinstance(x, dict)
        }

    def _formats(self, prefix: str) -> list[Format]:
        """MLX renames some layers as it loads them, and the settings have its names."""
        if prefix in self._others:
            return [self._others[prefix]]
        role = prefix.rpartition(".")[2]
        return [self._usual, *(x for name, x in self._others.items() if name.endswith(role))]

    def read(self, layer: Layer, shape: Shape) -> Packed:
        *rows, inputs = shape

        def words(format: Format) -> Shape:
            return *rows, inputs * format.bits // 32

        def groups(format: Format) -> Shape:
            return *rows, inputs // format.group_size

        format = layer.best_fit(
            self._formats(layer.prefix),
            lambda x: {
                ".weight": words(x),
                ".scales": groups(x),
                ".biases": groups(x) if x.mode == "affine" else None,
            },
        )
        require_whole_groups(layer, inputs, format.group_size)
        weight = layer.take_words(".weight", words(format))
        if format.mode != "affine":
            return Packed(format, weight, layer.take(".scales", groups(format), torch.uint8))
        scales, biases = (layer.take(suffix, groups(format), *FLOATS) for suffix in self.suffixes)
        return Packed(format, weight, scales, biases)


class GptOss(Reader):
    suffixes = "_blocks", "_scales"

    def __init__(self, settings: Settings) -> None:
        """The format has no settings."""

    def read(self, layer: Layer, shape: Shape) -> Packed:
        require_whole_groups(layer, shape[-1], 32)
        groups = *shape[:-1], shape[-1] // 32
        words = layer.take_bytes_as_words("_blocks", (*groups, 16)).flatten(-2)
        return Packed(Format(32, 4, "mxfp4"), words, layer.take("_scales", groups, torch.uint8))
