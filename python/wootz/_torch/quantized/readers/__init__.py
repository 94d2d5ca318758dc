"""A reader for each format of checkpoint, which turns a layer's tensors into Wootz's layout."""

from collections.abc import Callable
from typing import Any

from wootz._torch.quantized.readers.compressed_tensors import CompressedTensors
from wootz._torch.quantized.readers.fp8 import Fp8
from wootz._torch.quantized.readers.gptq import Awq, Gptq
from wootz._torch.quantized.readers.mlx import GptOss, Mlx
from wootz._torch.quantized.readers.reader import Reader, Settings

_READERS: dict[str | None, Callable[[Settings], Reader]] = {
    None: Mlx,
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
    "fp8": Fp8,
    "gptq": Gptq,
    "mxfp4": GptOss,
}


def reader_for(config: Any) -> Reader:
    """`config` is the `quantization_config` of config.json."""
    settings = Settings(config, "quantization_config")
    return _READERS[settings.choice("quant_method", _READERS)](settings)
