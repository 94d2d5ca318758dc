"""`wootz.torch.quantize`."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import wootz
from wootz._quantized import MODES
from wootz._torch.quantized import layers
from wootz._torch.quantized.packed import Format, Packed

_DTYPES = torch.float32, torch.float16, torch.bfloat16


class _Use(NamedTuple):
    """A parameter, as one module holds it."""

    path: str
    module: Any
    name: str

    @property
    def rows(self) -> Tensor:
        return layers.as_rows(self.module, getattr(self.module, self.name))


def quantize(model: nn.Module, bits: Any, group_size: Any, mode: Any, skip: Sequence[str]) -> None:
    wootz.quantize(torch.empty(0, 128, device="cpu"), group_size, bits, mode)  # Checks the format.
    format = Format(group_size or MODES[mode].group_sizes[0], bits or MODES[mode].bits[0], mode)
    candidates = _candidates(model, skip)
    chosen = [uses for uses in candidates if uses[0].rows.shape[-1] % format.group_size == 0]
    if not chosen:
        raise ValueError(
            "quantize: the model has no linear layer, embedding or experts left whose inputs are "
            f"whole groups of {format.group_size}"
        )
    for first, *_ in chosen:
        _check(first)
    if ragged := [uses[0].path for uses in candidates if uses not in chosen]:
        warnings.warn(
            f"quantize: {len(ragged)} layers stay as they are, since their inputs are not whole "
            f"groups of {format.group_size}; the first is {ragged[0]}",
            stacklevel=3,
        )
    for first, *others in chosen:
        packed = Packed.of(first.rows, format)
        layers.install(first.module, first.name, packed)
        for use in others:
            layers.install(use.module, use.name, packed)
            if not layers.is_experts(use.module):
                use.module.share(first.module)
    layers.untie(model)


def _candidates(model: nn.Module, skip: Sequence[str]) -> list[list[_Use]]:
    """The uses of each weight. One that is shared is converted in all its layers, or in none."""
    kept = layers.read_directly(model) | _other_tables(model)
    for pattern in skip:
        found = [x for path, x in model.named_modules() if fnmatchcase(path, pattern)]
        if not found:
            raise ValueError(f"quantize: skip has {pattern!r}, which is the name of no module")
        kept.update(*(module.modules() for module in found))
    uses = defaultdict(list)
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            uses[id(parameter)].append(_Use(path, module, name))
    return [
        shared
        for shared in uses.values()
        if all(layers.can_quantize(x.module, x.name) and x.module not in kept for x in shared)
        and len({x.rows.stride() for x in shared}) == 1
    ]


def _other_tables(model: Any) -> set[nn.Module]:
    """A model of transformers may slice the embeddings of positions and the like."""
    if not hasattr(model, "get_input_embeddings"):
        return set()
    words = getattr(model.config.get_text_config(), "vocab_size", None)
    return {x for x in model.modules() if isinstance(x, nn.Embedding) and x.num_embeddings != words}


def _check(use: _Use) -> None:
    weight, name = use.rows, f"{use.path}.{use.name}".lstrip(".")
    if weight.dtype not in _DTYPES or type(weight.detach()) is not Tensor:
        raise TypeError(
            f"quantize: {name} is a {type(weight).__name__} of {weight.dtype}; it must be an "
            "ordinary tensor of float32, float16 or bfloat16"
        )
    if weight.is_meta and hasattr(use.module, "_hf_hook"):
        raise ValueError(f"quantize: {name} is offloaded; load the model on the CPU or on GPUs")
