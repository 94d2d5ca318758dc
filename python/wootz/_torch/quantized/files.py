"""A checkpoint's files: its settings, and its tensors, which are mapped."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers.utils.hub import cached_file


def _find(name: str, file: str, hub_options: dict[str, Any]) -> str | None:
    return cached_file(name, file, _raise_exceptions_for_missing_entries=False, **hub_options)


def has_adapter(name: str, hub_options: dict[str, Any]) -> bool:
    return _find(name, "adapter_model.safetensors", hub_options) is not None


def read_json(name: str, file: str, hub_options: dict[str, Any]) -> dict[str, Any] | None:
    """None if there is no such file."""
    path = _find(name, file, hub_options)
    if path is None:
        return None
    try:
        values = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise ValueError(f"{file} holds {values!r:.40}, and must hold an object")
    return values


def read_tensors(name: str, hub_options: dict[str, Any], variant: str | None) -> dict[str, Tensor]:
    infix = "" if variant is None else f".{variant}"
    whole, index = f"model{infix}.safetensors", f"model.safetensors.index{infix}.json"
    homes = {} if _find(name, whole, hub_options) else _homes(name, index, hub_options)
    tensors: dict[str, Tensor] = {}
    for file in sorted(set(homes.values())) or [whole]:
        path = _find(name, file, hub_options)
        if path is None:
            asker = f", which {index} lists" if homes else ""
            raise ValueError(f"it has no {file or repr(file)}{asker}")
        # Of two tensors with one name, the index tells which is in use.
        tensors |= {
            key: x
            for key, x in _read_shard(path, file).items()
            if key not in tensors or homes.get(key) == file
        }
    # Some writers let a tensor start at any byte.
    return {key: x.clone() if x.data_ptr() % x.itemsize else x for key, x in tensors.items()}


def _read_shard(path: str, file: str) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        with open(path, "rb") as stream:
            if stream.read(64).startswith(b"version https://git-lfs"):
                raise ValueError(f"{file} is a pointer of Git LFS; run `git lfs pull`") from None
        raise ValueError(f"{file} is damaged: {error}") from None


def _homes(name: str, file: str, hub_options: dict[str, Any]) -> dict[str, str]:
    """The file of each tensor, if there are several files."""
    index = read_json(name, file, hub_options)
    if index is None:
        return {}
    homes = index.get("weight_map")
    if not homes or not isinstance(homes, dict) or {*map(type, homes.values())} != {str}:
        raise ValueError(f"{file} needs a weight_map from tensors to files")
    return homes
