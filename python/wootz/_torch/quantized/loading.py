"""`wootz.torch.from_pretrained`. transformers builds the model, and puts it on its devices."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from transformers.core_model_loading import WeightConverter
from transformers.quantizers.auto import register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from wootz._torch.quantized import configs, files
from wootz._torch.quantized.layers import ExpertWeights, QuantizedWeights
from wootz._torch.quantized.placing import Placer, require_none_missing
from wootz._torch.quantized.readers import reader_for
from wootz._torch.quantized.readers.reader import require_shape

_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)


class _Hook(QuantizationConfigMixin):
    """Carries a function to the moment when the model has been built, and is still empty."""

    quant_method: Any = "wootz"

    def __init__(self, prepare: Callable[[Any], None]) -> None:
        self.prepare = prepare

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": self.quant_method}


@register_quantizer(_Hook.quant_method)
class _Quantizer(HfQuantizer):
    """It leaves no trace, so that a loaded model is like one that was converted in place."""

    requires_calibration = False
    is_trainable = True

    def is_serializable(self) -> bool:
        return False

    def preprocess_model(self, model: Any, *_: Any, **__: Any) -> None:
        hook: Any = self.quantization_config
        with torch.device("cpu"):
            hook.prepare(model)
        self._experts = [
            f"{path}.weight" for path, x in model.named_modules() if isinstance(x, ExpertWeights)
        ]

    def update_weight_conversions(self, weight_conversions: Any, model: Any = None) -> list[Any]:
        """Without those that would take the experts' words for the parameters that they replace."""
        return [
            each
            for each in weight_conversions
            if not isinstance(each, WeightConverter)
            or not any(each.rename_source_key(key)[1] for key in self._experts)
        ]

    def postprocess_model(self, model: Any, **_: Any) -> None:
        del model.hf_quantizer, model.config.quantization_config


def is_quantized(config: Any) -> bool:
    return any(getattr(config, key, None) for key in ("quantization_config", "quantization"))


def from_pretrained(name: str, options: dict[str, Any]) -> Any:
    try:
        return _load(name, options)
    except ValueError as error:
        raise ValueError(f"from_pretrained: cannot load {name}: {error}") from error


def _load(name: str, options: dict[str, Any]) -> Any:
    if "quantization_config" in options:
        raise ValueError("the checkpoint's own quantization_config is used; pass none")
    hub = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}
    config = configs.model_config(name, hub, options)
    reader = reader_for(_take_settings(config))
    architecture = configs.architecture_of(config)
    tensors = files.read_tensors(name, hub, options.pop("variant", None))
    if files.has_adapter(name, hub):  # transformers' own from_pretrained would apply it.
        warnings.warn(
            f"from_pretrained: {name} also holds an adapter, which is not applied; "
            "call model.load_adapter for it",
            stacklevel=4,
        )
    if "generation_config" not in options:
        options["generation_config"] = configs.generation_config(name, hub)
    ties = []
    shapes: dict[str, torch.Size] = {}

    def prepare(model: Any) -> None:
        shapes.update((key, x.shape) for key, x in model.named_parameters())
        ties.extend(Placer(model, tensors, reader, options.get("key_mapping")).place_all())

    returns_info = options.pop("output_loading_info", False)
    try:
        model, info = architecture.from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            quantization_config=_Hook(prepare),
            output_loading_info=True,
            **options | {"ignore_mismatched_sizes": True},  # Its own error names no tensor.
        )
    except Exception:
        if not shapes:  # The model was not built, which is the fault of the file or of an option.
            configs.require_buildable(architecture, config)
        raise
    # Only now do the tensors exist that transformers joins or splits.
    require_none_missing(info["missing_keys"])
    found = {key: x.shape for key, x in model.named_parameters()}
    for key, shape in (found | {key: shape for key, shape, _ in info["mismatched_keys"]}).items():
        require_shape(key, shape, shapes.get(key, shape))
    for layer, source in ties:
        are_quantized = isinstance(layer, QuantizedWeights) and isinstance(source, QuantizedWeights)
        if are_quantized and layer.weight.device == source.weight.device:
            layer.share(source)
    model.name_or_path = model.config.name_or_path = name
    model._weight_conversions = None  # It has seen only some of the file's names.
    return (model, info) if returns_info else model


def _take_settings(config: Any) -> Any:
    found = [
        vars(part).pop(key, None)
        for part in (config, config.get_text_config(decoder=True))
        for key in ("quantization_config", "quantization")  # MLX writes either, or both.
    ]
    if not any(found):
        raise ValueError(
            "config.json has no quantization_config; load an ordinary model with transformers, "
            "and pass it to wootz.torch.quantize"
        )
    return next(filter(None, found))
