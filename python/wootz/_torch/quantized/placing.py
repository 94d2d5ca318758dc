"""Finds the parameter that each quantized layer of a checkpoint stands for, and replaces it."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from wootz._torch.dtypes import FLOATS
from wootz._torch.quantized import layers, packed
from wootz._torch.quantized.fp8 import Fp8Format
from wootz._torch.quantized.packed import Packed
from wootz._torch.quantized.readers.reader import Layer, Reader, Shape, require_shape

# Quantizers give experts these names whatever the model's own are, one by one or stacked.
_EXPERTS = re.compile(r"(.*)\.(?:switch_mlp|experts)(?:\.(\d+))?\.(gate_up|gate|up|down)_proj")
_NUMBERED = re.compile(r".*\.(\d+)\.[^.]+")


class _Place(NamedTuple):
    """Transformers holds all experts in one parameter, in which the gate may be a part."""

    parameter: str
    part: int = 0
    parts: int = 1
    expert: int | None = None


def require_none_missing(names: Collection[str]) -> None:
    if names:
        raise ValueError(f"the tensor {min(names)} is missing")


class Placer:
    """Gives a model on the meta device its quantized layers, and `tensors` the names of theirs."""

    def __init__(
        self, model: Any, tensors: dict[str, Tensor], reader: Reader, key_mapping: Any
    ) -> None:
        self._model, self._tensors, self._reader = model, tensors, reader
        self._wanted = model.state_dict()
        self._read_directly = layers.read_directly(model)
        transforms = get_model_conversion_mapping(model, key_mapping)
        self._renamings = [x for x in transforms if isinstance(x, WeightRenaming)]
        self._converters = [x for x in transforms if isinstance(x, WeightConverter)]

    def place_all(self) -> list[tuple[Any, Any]]:
        """Returns the pairs of layers whose weights are tied."""
        sources: dict[str, dict[_Place, str]] = defaultdict(dict)
        for prefix in self._quantized_prefixes():
            place = self._place_of(prefix)
            if place.parameter in self._wanted:
                sources[place.parameter][place] = prefix
            elif not self._is_ignored(f"{prefix}.weight"):
                raise ValueError(
                    f"{prefix} is quantized, but {type(self._model).__name__} lacks it"
                )
        quantized = {prefix for prefixes in sources.values() for prefix in prefixes.values()}
        found = {name: self._read(name, prefixes) for name, prefixes in sources.items()}
        stored = self._check_plain_tensors() | found.keys()
        self._refuse_leftovers(quantized)
        require_none_missing(self._missing(stored))
        tied = self._model.all_tied_weights_keys.items()
        ties = {a: b for a, b in tied if b in found and a not in stored}
        for name, parts in (found | {a: found[b] for a, b in ties.items()}).items():
            self._install(name, parts)
        layers.untie(self._model)
        return [(self._owner(a)[0], self._owner(b)[0]) for a, b in ties.items()]

    def _quantized_prefixes(self) -> list[str]:
        for key in [key for key in self._tensors if key.endswith(self._reader.unused)]:
            del self._tensors[key]
        prefixes = {
            key.removesuffix(next(filter(key.endswith, self._reader.suffixes)))
            for key in self._tensors
            if key.endswith(self._reader.suffixes) and key not in self._wanted
        }
        if not prefixes:
            raise ValueError(f"no tensor's name ends in {self._reader.suffixes[0]}")
        return sorted(prefixes)

    def _renamed(self, key: str, converters: list[Any]) -> tuple[str, str | None]:
        prefix = self._model.base_model_prefix
        name, pattern = rename_source_key(key, self._renamings, converters, prefix, self._wanted)
        return (key, None) if name not in self._wanted and key in self._wanted else (name, pattern)

    def _place_of(self, prefix: str) -> _Place:
        name, pattern = self._renamed(f"{prefix}.weight", self._converters)
        place = _Place(name)
        if match := _EXPERTS.fullmatch(prefix):
            parent, index, role = match.groups()
            whole = self._renamed(f"{parent}.experts.{role}_proj", [])[0]
            pair = self._renamed(f"{parent}.experts.gate_up_proj", [])[0]
            number = None if index is None else int(index)
            if whole in self._wanted:
                place = _Place(whole, expert=number)
            elif pair in self._wanted and role != "down":
                place = _Place(pair, int(role == "up"), 2, number)
        elif pattern is not None:
            converter = self._converter(pattern)
            expert = _NUMBERED.fullmatch(prefix)
            if expert is None or not _stacks_experts(converter):
                steps = ", ".join(sorted(_steps(converter)))
                raise ValueError(
                    f"transformers rearranges {prefix} as it loads ({steps}), "
                    "which Wootz cannot do to quantized weights"
                )
            patterns = converter.source_patterns
            place = _Place(name, patterns.index(pattern), len(patterns), int(expert[1]))
        return place

    def _is_ignored(self, key: str) -> bool:
        """As DeepSeek-V3's layer for speculative decoding is."""
        patterns = self._model._keys_to_ignore_on_load_unexpected or ()
        return any(re.search(pattern, key) for pattern in patterns)

    def _owner(self, parameter: str) -> tuple[Any, str]:
        path, _, name = parameter.rpartition(".")
        return self._model.get_submodule(path), name

    def _read(self, parameter: str, prefixes: dict[_Place, str]) -> list[Packed]:
        module, name = self._owner(parameter)
        *experts, outputs, inputs = layers.as_rows(module, self._wanted[parameter]).shape
        if len(experts) != layers.is_experts(module):
            raise ValueError(
                f"{parameter} is quantized, which Wootz cannot do in its kind of layer"
            )
        first = next(iter(prefixes))
        shape = outputs // first.parts, inputs
        biases = []

        def read(part: int, expert: int | None, shape: Shape) -> Packed:
            prefix = prefixes.pop(first._replace(part=part, expert=expert), None)
            if prefix is None:
                whose = "" if expert is None else f" of expert {expert}"
                raise ValueError(f"a quantized part{whose} of {parameter} is missing")
            layer = Layer(self._tensors, prefix)
            weights = self._reader.read(layer, shape)
            if layer.has(".bias") and (experts or getattr(module, "bias", None) is None):
                biases.append(layer.take(".bias", shape[:-1], *FLOATS))
            return weights

        if first.expert is None:
            parts = [read(part, None, (*experts, *shape)) for part in range(first.parts)]
            if isinstance(parts[0].format, Fp8Format) and layers.is_transposed(module):
                raise ValueError(f"{parameter} is stored as (K, N), which Wootz cannot read in fp8")
        else:
            parts = [
                _stacked(parameter, [read(part, expert, shape) for expert in range(*experts)])
                for part in range(first.parts)
            ]
        if prefixes:
            raise ValueError(f"{min(prefixes.values())} is more than config.json calls for")
        interleaves = name == "gate_up_proj" and not module.is_concatenated
        if f"{parameter}_bias" in self._wanted and biases:
            stacked = torch.stack(biases).view(first.parts, *experts, -1)
            self._tensors[f"{parameter}_bias"] = packed.joined(list(stacked), -1, interleaves)
        elif any(bias.any() for bias in biases):  # Some makers write zeros where there is none.
            raise ValueError(f"{parameter} comes with a bias, but config.json calls for none")
        return packed.fuse(parts, interleaves)

    def _check_plain_tensors(self) -> set[str]:
        """Returns their names in the model. Under a quantizer, transformers checks no shape."""
        names = set()
        experts: dict[str, list[str]] = defaultdict(list)
        for key, tensor in self._tensors.items():
            name, pattern = self._renamed(key, self._converters)
            names.add(name)
            wanted = self._wanted.get(name)
            if wanted is None:
                continue
            dtypes = (*FLOATS, torch.float64) if wanted.is_floating_point() else (tensor.dtype,)
            shape = wanted.shape if pattern is None else tensor.shape
            Layer({key: tensor}, key).take("", shape, *dtypes)
            if pattern is not None and _stacks_experts(self._converter(pattern)):
                experts[name].append(key)
        for name, keys in experts.items():
            self._check_plain_experts(name, keys)
        return names

    def _check_plain_experts(self, parameter: str, keys: list[str]) -> None:
        count, *matrix = self._wanted[parameter].shape
        converter = self._converter(self._renamed(keys[0], self._converters)[1])
        parts = len(converter.source_patterns)
        if len(keys) != count * parts:
            raise ValueError(
                f"{parameter} is made of {len(keys)} tensors such as {min(keys)}, "
                f"but config.json calls for {count * parts}"
            )
        for key in keys:
            require_shape(key, self._tensors[key].shape, (matrix[0] // parts, *matrix[1:]))

    def _converter(self, pattern: str | None) -> Any:
        return next(x for x in self._converters if pattern in x.source_patterns)

    def _refuse_leftovers(self, quantized: set[str]) -> None:
        """Without its zero points or its bias, a layer would compute something else."""

        def is_wanted(key: str) -> bool:
            return self._renamed(key, self._converters)[0] in self._wanted

        for key, tensor in self._tensors.items():
            layer = key.rpartition(".")[0]
            if is_wanted(key) or self._is_ignored(key):
                continue
            if (layer in quantized or is_wanted(f"{layer}.weight")) and tensor.double().any():
                raise ValueError(f"{key} is more than config.json calls for")

    def _missing(self, stored: set[str]) -> list[str]:
        """transformers would fill them with random floats, of any size, before it told of them."""
        if any(len(x.target_patterns) > 1 for x in self._converters):
            return []  # A stored tensor may stand for several.
        ties = self._model.all_tied_weights_keys
        known = stored | ties.keys() | {ties[name] for name in stored & ties.keys()}
        optional = self._model._keys_to_ignore_on_load_missing or ()
        return [
            name
            for name in self._wanted.keys() - known
            if not any(re.search(pattern, name) for pattern in optional)
        ]

    def _install(self, parameter: str, parts: list[Packed]) -> None:
        module, name = self._owner(parameter)
        if module in self._read_directly or not layers.can_quantize(module, name, parts[0].format):
            # Such as a router, which is small.
            self._tensors[parameter] = parts[0].values(self._wanted[parameter].dtype)
            return
        layers.install(module, name, *parts)
        holder = getattr(module, name) if layers.is_experts(module) else module
        path = parameter if layers.is_experts(module) else parameter.rpartition(".")[0]
        self._tensors.update(holder.named_buffers(path, remove_duplicate=False))
        holder.to("meta")  # transformers puts the tensors on their devices.


def _steps(converter: Any) -> set[str]:
    return {type(step).__name__ for step in converter.operations}


def _stacks_experts(converter: Any) -> bool:
    return _steps(converter) - {"Concatenate"} == {"MergeModulelist"}


def _stacked(parameter: str, experts: list[Packed]) -> Packed:
    formats = {each.format for each in experts}
    if len(formats) > 1:
        listed = " and ".join(sorted(map(str, formats)))
        raise ValueError(f"the experts of {parameter} must share a format, but have {listed}")
    return packed.stack(experts)
