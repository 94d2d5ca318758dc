"""A checkpoint's tensors, mapped from its safetensors files."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME
from transformers.utils.hub import cached_file


def find(name: str, file: str, hub_options: dict[str, Any]) -> str | None:
    return cached_file(name, file, _raise_exceptions_for_missing_entries=False, **hub_options)


def read_tensors(name: str, hub_options: dict[str, Any]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for file in _shards(name, hub_options):
        path = find(name, file, hub_options)
        if path is None:
            raise ValueError(f"it has no {file}")
        try:
            tensors |= load_file(path)
        except SafetensorError as error:
            raise ValueError(f"{file} is damaged: {error}") from None
    # Some writers let a tensor start at any byte.
    return {key: x.clone() if x.data_ptr() % x.itemsize else x for key, x in tensors.items()}


def _shards(name: str, hub_options: dict[str, Any]) -> list[str]:
    is_whole = find(name, SAFE_WEIGHTS_NAME, hub_options) is not None
    index = None if is_whole else find(name, SAFE_WEIGHTS_INDEX_NAME, hub_options)
    if index is None:
        return [SAFE_WEIGHTS_NAME]
    try:
        return sorted(set(map(str, json.loads(Path(index).read_bytes())["weight_map"].values())))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{SAFE_WEIGHTS_INDEX_NAME} is damaged: {error!r}") from None
