"""`save_pretrained` for models with quantized layers, in the format of MLX's mlx-lm or in `fp8`."""

import copy
import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    PrefixChange,
    WeightRenaming,
    rename_source_key,
    revert_weight_conversion,
)

from wootz._torch.quantized import layers
from wootz._torch.quantized.fp8 import Fp8Format
from wootz._torch.quantized.layers import QuantizedWeights
from wootz._torch.quantized.packed import Format, Packed, halves
from wootz._torch.quantized.saving_fp8 import as_fp8

# A layer of the file, with its tensors by suffix.
_Piece = tuple[str, Format | Fp8Format, dict[str, Tensor]]


def wrap_save_pretrained() -> None:
    """Nothing changes for other models, or for adapters."""
    save = PreTrainedModel.save_pretrained
    signature = inspect.signature(save)

    @wraps(save)
    def save_pretrained(model: Any, *arguments: Any, **keywords: Any) -> Any:
        held = {path: x for path, x in model.named_modules() if isinstance(x, QuantizedWeights)}
        formats = {type(x.format) for x in held.values()}
        if not formats or getattr(model, "_hf_peft_config_loaded", False):
            return save(model, *arguments, **keywords)
        if len(formats) > 1:
            raise ValueError(
                "save_pretrained: the model has layers in fp8 and in another mode, which no format "
                "holds together; quantize it in one of them"
            )
        call = signature.bind(model, *arguments, **keywords)
        state, config = call.arguments.get("state_dict") or model.state_dict(), model.config
        _require_values(held, state)
        if formats == {Fp8Format}:
            written = copy.deepcopy(config)
            tensors, written.quantization_config = as_fp8(model, state, _names_in_files(model))
        else:
            tensors, settings = _as_mlx(model, state)
            written = _config_for_mlx(config, settings)
        call.arguments.update(state_dict=tensors, save_original_format=False)
        model.config = written
        try:
            return save(*call.args, **call.kwargs)
        finally:
            model.config = config

    PreTrainedModel.save_pretrained = save_pretrained  # type: ignore[assignment]


def _require_values(held: dict[str, QuantizedWeights], state: dict[str, Tensor]) -> None:
    """transformers would fetch an offloaded tensor itself, and write it unconverted."""
    for path, layer in held.items():
        for key, _ in layer.named_buffers(path):
            if key not in state:
                raise ValueError(
                    f"save_pretrained: state_dict lacks {key}; pass all of the model's"
                )
            if state[key].is_meta:
                raise ValueError(
                    f"save_pretrained: {key} is offloaded; load the model on the CPU or on GPUs"
                )


def _names_in_files(model: Any) -> Callable[[str], str]:
    """From the path of a layer."""
    renamings: list[Any] = [
        each.reverse_transform()
        for each in reversed(get_model_conversion_mapping(model, add_legacy=False))
        if isinstance(each, WeightRenaming) and not isinstance(each, PrefixChange)
    ]
    return lambda x: rename_source_key(f"{x}.weight", renamings, [])[0].removesuffix(".weight")


def _as_mlx(model: Any, state: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    plain, name_in_files = dict(state), _names_in_files(model)
    tensors: dict[str, Tensor] = {}
    formats = {}
    for path, format, parts in _pieces(model, plain):
        path = name_in_files(path)
        formats[path] = format
        parts["weight"] = parts["weight"].view(torch.uint32)
        tensors |= {f"{path}.{suffix}": x for suffix, x in parts.items()}
    usual = Counter(formats.values()).most_common(1)[0][0]
    settings = usual._asdict() | {path: x._asdict() for path, x in formats.items() if x != usual}
    return revert_weight_conversion(model, plain) | tensors, settings


def _pieces(model: Any, state: dict[str, Tensor]) -> Iterator[_Piece]:
    """Takes their tensors out of `state`."""

    def take(path: str, module: Any) -> Packed:
        tensors: dict[str, Any] = {x: state.pop(f"{path}.{x}", None) for x in module._buffers}
        held = Packed(module.format, **tensors)
        for name, what in ("order", "reordered inputs"), ("global_scale", "a global scale"):
            if held.tensors[name] is not None:
                raise ValueError(
                    f"save_pretrained: {path} has {what}, which MLX's format cannot hold; keep the "
                    "checkpoint that it came from, and save adapters by themselves"
                )
        return held

    saved = set()  # Of tied layers, the first stands for all.
    for path, module in model.named_modules():
        if isinstance(module, layers.QuantizedLinear | layers.QuantizedEmbedding):
            held = take(path, module)
            if id(module._buffers) not in saved:
                saved.add(id(module._buffers))
                yield path, held.format, held.row_tensors
        elif layers.is_experts(module):
            for name, child in module.named_children():
                if name in layers.EXPERT_WEIGHTS:
                    parts = [
                        take(inner, x)
                        for inner, x in child.named_modules(prefix=f"{path}.{name}")
                        if isinstance(x, layers.ExpertWeights)
                    ]
                    bias = state.pop(f"{path}.{name}_bias", None)
                    yield from _expert_pieces(path, module, name, parts, bias)


def _expert_pieces(
    path: str, module: Any, name: str, parts: list[Packed], bias: Tensor | None
) -> Iterator[_Piece]:
    """MLX keeps the gate apart from the value."""
    if module.config.model_type != "gpt_oss":
        path = path.removesuffix("experts") + "switch_mlp"
    is_pair, interleaves = name == "gate_up_proj", not module.is_concatenated
    for index, role in enumerate(["gate_proj", "up_proj"] if is_pair else [name]):
        part = parts[index % len(parts)]
        tensors = part.row_tensors
        if is_pair and len(parts) == 1:
            tensors = {key: halves(x, -2, interleaves)[index] for key, x in tensors.items()}
        if bias is not None:
            tensors["bias"] = halves(bias, -1, interleaves)[index] if is_pair else bias
        # The halves would else count as tied weights. The copies are made on the host.
        yield (
            f"{path}.{role}",
            part.format,
            {k: x.to("cpu", copy=is_pair) for k, x in tensors.items()},
        )


def _config_for_mlx(config: Any, settings: dict[str, Any]) -> Any:
    """mlx-lm reads some settings under the names that transformers 4 gave them."""
    config = copy.deepcopy(config)
    extra = {old: getattr(config, old) for old in config.attribute_map if hasattr(config, old)}
    rope = getattr(config, "rope_parameters", None) or {}
    if "rope_theta" in rope:
        extra["rope_theta"] = rope["rope_theta"]
        if rope.get("rope_type", "default") != "default":
            extra["rope_scaling"] = rope
    vars(config).update(extra, quantization=settings, quantization_config=settings)
    return config
