"""transformers' objects for a checkpoint's config.json and generation_config.json."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from transformers.utils import CONFIG_NAME, GENERATION_CONFIG_NAME

from wootz._torch.quantized import files

_MOST_LAYERS = 10_000  # transformers builds them all before any is compared with the tensors.


@contextmanager
def _blaming(file: str) -> Iterator[None]:
    """A wrong value makes transformers raise errors of any type, which name no file."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"transformers refuses {file}: {type(error).__name__}: {error}") from error


def model_config(name: str, hub: dict[str, Any], options: dict[str, Any]) -> Any:
    """Takes from `options` those that change it."""
    config = copy.deepcopy(options.pop("config", None))
    if config is None:
        config = _read_config(name, hub)
    elif not isinstance(config, transformers.PreTrainedConfig):
        config = transformers.AutoConfig.from_pretrained(config, trust_remote_code=False, **hub)
    for key in [key for key in options if hasattr(config, key) and not key.endswith("dtype")]:
        setattr(config, key, options.pop(key))
    return config


def _read_config(name: str, hub: dict[str, Any]) -> Any:
    values = files.read_json(name, CONFIG_NAME, hub)
    if values is None:
        raise ValueError(f"it has no {CONFIG_NAME}")
    for part in values, *values.values():
        layers = part.get("num_hidden_layers") if isinstance(part, dict) else None
        if isinstance(layers, int) and layers > _MOST_LAYERS:
            raise ValueError(f"num_hidden_layers is {layers}, and may be at most {_MOST_LAYERS}")
    # AutoConfig takes only files, and none with a byte order mark.
    with TemporaryDirectory() as folder:
        Path(folder, CONFIG_NAME).write_text(json.dumps(values))
        with _blaming(CONFIG_NAME):
            return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def generation_config(name: str, hub: dict[str, Any]) -> Any:
    values = files.read_json(name, GENERATION_CONFIG_NAME, hub)
    with _blaming(GENERATION_CONFIG_NAME):
        return None if values is None else transformers.GenerationConfig.from_dict(values)


def architecture_of(config: Any) -> Any:
    names = config.architectures
    if not names:
        with _blaming(CONFIG_NAME):
            return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    found = getattr(transformers, str(names[0]), None) if isinstance(names, list) else None
    if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        raise ValueError(f"architectures is {names!r}, and must list a model that transformers has")
    return found


def require_buildable(architecture: Any, config: Any) -> None:
    with _blaming(CONFIG_NAME), torch.device("meta"):
        architecture._from_config(config, attn_implementation="eager")
