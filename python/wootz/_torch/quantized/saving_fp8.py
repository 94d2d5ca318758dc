"""A model's tensors and settings in the format `fp8`, as transformers reads it."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion

from wootz._scaled_mm import SCALE_BLOCK, scale_counts
from wootz._torch.quantized import layers

_BLOCK = SCALE_BLOCK, SCALE_BLOCK


def as_fp8(
    model: Any, state: dict[str, Tensor], name_in_files: Callable[[str], str]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    plain, kept = dict(state), []
    found: dict[str, tuple[Tensor, Tensor]] = {}
    for path, module in model.named_modules():
        if isinstance(module, layers.QuantizedLinear):
            if module.was_transposed:
                _refuse(path, "is stored as (K, N) in this kind of model")
            found[f"{name_in_files(path)}.weight"] = _take(plain, path, module)
        elif layers.is_experts(module) and isinstance(module.down_proj, nn.Module):
            if module.is_transposed:
                _refuse(path, "is stored as (E, K, N) in this kind of model")
            if not module.is_concatenated:
                _refuse(path, "interleaves the gate with the value")
            for name in filter(module._modules.__contains__, layers.EXPERT_WEIGHTS):
                found |= _experts(model, plain, f"{path}.{name}")
        elif isinstance(module, nn.Linear) or layers.is_experts(module):
            kept.append(name_in_files(path))
    tensors = dict(revert_weight_conversion(model, plain))
    for name, (codes, scales) in found.items():
        tensors[name], tensors[f"{name}_scale_inv"] = codes.view(torch.float8_e4m3fn), scales
    settings = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic"}
    return tensors, settings | {"weight_block_size": list(_BLOCK), "modules_to_not_convert": kept}


def _refuse(path: str, reason: str) -> NoReturn:
    raise ValueError(
        f"save_pretrained: {path} {reason}, which the format fp8 cannot hold; keep the "
        "checkpoint that it came from, and save adapters by themselves"
    )


def _take(state: dict[str, Tensor], path: str, module: Any) -> tuple[Tensor, Tensor]:
    """Copies on the host, since tied layers are each written."""
    if module.format.has_row_scales:
        _refuse(path, "has scales for each row")
    codes, scales = (state.pop(f"{path}.{x}").to("cpu", copy=True) for x in ("weight", "scales"))
    return codes, scales.expand(scale_counts(codes.shape, _BLOCK)).contiguous()


def _experts(model: Any, state: dict[str, Tensor], path: str) -> dict[str, tuple[Tensor, Tensor]]:
    """One by one if the model's files have them so, and no block of scales would be cut."""
    parts = [
        _take(state, inner, x)
        for inner, x in model.get_submodule(path).named_modules(prefix=path)
        if isinstance(x, layers.ExpertWeights)
    ]
    codes, scales = (torch.cat(each, -2) for each in zip(*parts, strict=True))
    is_ragged = path.endswith("gate_up_proj") and codes.shape[-2] % (2 * SCALE_BLOCK) != 0
    if not is_ragged or len(parts) == 2:
        all_codes, all_scales = (
            revert_weight_conversion(model, {path: x}) for x in (codes, scales)
        )
        if all(x.dim() == 2 for x in all_codes.values()):
            # Some versions drop every axis of one element as they split.
            return {
                name: (x.clone(), all_scales[name].reshape(scale_counts(x.shape, _BLOCK)).clone())
                for name, x in all_codes.items()
            }
    if is_ragged and len(parts) == 2:
        _refuse(path, f"has halves that are not whole blocks of {SCALE_BLOCK} in one tensor")
    return {path: (codes, scales)}
