"""GPTQ and AWQ, which store `(K, N)` codes and pack their zero points along N."""

from torch import Tensor

from wootz._quantized import MODES
from wootz._torch.dtypes import FLOATS
from wootz._torch.quantized.packed import Packed
from wootz._torch.quantized.readers.bit_streams import pack, unpack
from wootz._torch.quantized.readers.reader import (
    Layer,
    Reader,
    Settings,
    Shape,
    words_for,
)
from wootz._torch.quantized.readers.zero_points import as_affine, group_count, take_groups

_BITS = sorted(MODES["affine"].bits)


class Gptq(Reader):
    suffixes = ".qweight", ".qzeros", ".scales", ".g_idx"

    def __init__(self, settings: Settings) -> None:
        name = "checkpoint_format" if "checkpoint_format" in settings.values else "format"
        self._zero_offset = int(settings.choice(name, ["gptq", "gptq_v2"], "gptq") == "gptq")
        self._is_reordered = bool(settings.values.get("desc_act"))
        bits, size = settings.choice("bits", _BITS), settings.group_size()
        others = settings.part("dynamic").parts()
        self._schemes = [(bits, size)]
        self._schemes += [(x.choice("bits", _BITS, bits), x.group_size(size)) for x in others]

    def read(self, layer: Layer, shape: Shape) -> Packed:
        outputs, inputs = shape
        bits, size = layer.best_fit(
            self._schemes,
            lambda x: {
                ".qweight": (words_for(inputs, x[0]), outputs),
                ".scales": (group_count(inputs, x[1]), outputs),
            },
        )
        count = group_count(inputs, size)
        if self._is_reordered and count > 1 and not layer.has(".g_idx"):
            raise ValueError(f"the tensor {layer.prefix}.g_idx is missing, and desc_act needs it")
        words = layer.take_words(".qweight", (words_for(inputs, bits), outputs))
        scales = layer.take(".scales", (count, outputs), *FLOATS)
        stored = unpack(
            layer.take_words(".qzeros", (count, words_for(outputs, bits))), bits, outputs
        )
        zeros = (stored + self._zero_offset) & (2**bits - 1)
        return as_affine(
            words.T, bits, scales.T, zeros.T, take_groups(layer, ".g_idx", inputs, size)
        )


class Awq(Reader):
    suffixes = ".qweight", ".qzeros", ".scales"

    def __init__(self, settings: Settings) -> None:
        for name in "version", "format":
            settings.choice(name, ["gemm", "GEMM"], "gemm")
        settings.choice("bits", [4], 4)
        settings.choice("zero_point", [True], True)
        self._group_size = settings.group_size()

    def read(self, layer: Layer, shape: Shape) -> Packed:
        outputs, inputs = shape

        def take_codes(suffix: str, rows: int) -> Tensor:
            """A word holds the even columns of eight, and then the odd ones."""
            width = words_for(outputs, 4)
            codes = unpack(layer.take_words(suffix, (rows, width)), 4, 8 * width)
            return codes.view(rows, width, 2, 4).mT.flatten(1)[:, :outputs].T

        groups = take_groups(layer, ".g_idx", inputs, self._group_size)
        count = group_count(inputs, self._group_size)
        words = pack(take_codes(".qweight", inputs).contiguous(), 4)
        scales = layer.take(".scales", (count, outputs), *FLOATS)
        return as_affine(words, 4, scales.T, take_codes(".qzeros", count), groups)
