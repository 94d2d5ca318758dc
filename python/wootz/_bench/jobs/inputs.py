"""Random inputs for a transformers model of text, images or speech."""

import inspect
from typing import Any

import torch
from torch import Tensor

from wootz._bench import BenchError

DECODER_TOKENS = 64
AUDIO_SAMPLES = 5 * 16000


def random_inputs(model: Any, batch: int, tokens: int, spare: int = 0) -> dict[str, Tensor]:
    """A text has `tokens` tokens, or as many as leave `spare` of the model's positions free."""
    config, name = model.config, model.main_input_name

    def text(config: Any, length: int) -> Tensor:
        return torch.randint(config.vocab_size, (batch, length), device=model.device)

    def normal(*shape: int) -> Tensor:
        return torch.randn(batch, *shape, dtype=model.dtype, device=model.device)

    if name == "input_ids":
        config = config.get_text_config()
        positions = getattr(config, "max_position_embeddings", None) or 0
        inputs = {
            name: text(config, min(tokens, positions - spare) if positions > spare else tokens)
        }
    elif name == "pixel_values":
        config = getattr(config, "encoder", config)
        size = getattr(config, "image_size", None) or 224
        extents = (size, size) if isinstance(size, int) else size
        inputs = {name: normal(getattr(config, "num_channels", 3), *extents)}
    elif name == "input_features" and hasattr(config, "num_mel_bins"):
        inputs = {name: normal(config.num_mel_bins, 2 * config.max_source_positions)}
    elif name == "input_values":
        inputs = {name: normal(AUDIO_SAMPLES)}
    else:
        raise BenchError(
            f"cannot make up the {name} of a {type(model).__name__}; "
            "return the model and its inputs from a function, and pass FILE.py:FUNCTION"
        )
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        decoder = model.config.get_text_config(decoder=True)
        inputs["decoder_input_ids"] = text(decoder, DECODER_TOKENS)
    return inputs
