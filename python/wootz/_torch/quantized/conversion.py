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
from wootz._torch.dtypes import FLOATS
from wootz._torch.quantized import layers
from wootz._torch.quantized.fp8 import Fp8Format
from wootz._torch.quantized.packed import Format, Packed, fuse


class _Use(NamedTuple):
    """A parameter, as one module holds it."""

    path: str
    module: Any
    name: str

    @property
    def rows(self) -> Tensor:
        return layers.as_rows(self.module, getattr(self.module, self.name))


def format_for(bits: Any, group_size: Any, mode: Any, activations: Any) -> Format | Fp8Format:
    if mode == "fp8":
        for name, given, only in ("bits", bits, 8), ("group_size", group_size, 128):
            if given not in (None, only):
                raise ValueError(f"quantize: {name} is {given!r}; the mode 'fp8' has only {only}")
        return Fp8Format(quantizes_activations=activations)
    if mode not in list(MODES):
        raise ValueError(f"quantize: mode is {mode!r}; use one of {[*MODES, 'fp8']}")
    if activations:
        raise ValueError("quantize: quantize_activations is True, which needs the mode 'fp8'")
    wootz.quantize(torch.empty(0, 128, device="cpu"), group_size, bits, mode)  # Checks the format.
    return Format(group_size or MODES[mode].group_sizes[0], bits or MODES[mode].bits[0], mode)


def quantize(model: nn.Module, format: Format | Fp8Format, skip: Sequence[str]) -> None:
    group = format.group_size if isinstance(format, Format) else 1
    candidates = _candidates(model, format, skip)
    chosen = [uses for uses in candidates if uses[0].rows.shape[-1] % group == 0]
    if not chosen:
        raise ValueError(
            "quantize: the model has no linear layer, embedding or experts left "
            + (f"whose inputs are whole groups of {group}" if group > 1 else "that 'fp8' can hold")
        )
    for first, *_ in chosen:
        _check(first)
    if ragged := [uses[0].path for uses in candidates if uses not in chosen]:
        warnings.warn(
            f"quantize: {len(ragged)} layers stay as they are, since their inputs are not whole "
            f"groups of {group}; the first is {ragged[0]}",
            stacklevel=3,
        )
    for first, *others in chosen:
        parts = _parts(first, format)
        layers.install(first.module, first.name, *parts)
        for use in others:
            layers.install(use.module, use.name, *parts)
            if not layers.is_experts(use.module):
                use.module.share(first.module)
    layers.untie(model)


def _parts(use: _Use, format: Format | Fp8Format) -> list[Packed]:
    """Files keep the gate apart from the value, so no block of scales may span both."""
    if isinstance(format, Fp8Format) and use.name == "gate_up_proj" and use.module.is_concatenated:
        return fuse([Packed.of(half, format) for half in use.rows.chunk(2, -2)], interleaves=False)
    return [Packed.of(use.rows, format)]


def _candidates(model: nn.Module, format: Any, skip: Sequence[str]) -> list[list[_Use]]:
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
        if all(
            layers.can_quantize(x.module, x.name, format) and x.module not in kept for x in shared
        )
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
    if weight.dtype not in FLOATS or type(weight.detach()) is not Tensor:
        raise TypeError(
            f"quantize: {name} is a {type(weight).__name__} of {weight.dtype}; it must be an "
            "ordinary tensor of float32, float16 or bfloat16"
        )
    if weight.is_meta and hasattr(use.module, "_hf_hook"):
        raise ValueError(f"quantize: {name} is offloaded; load the model on the CPU or on GPUs")
