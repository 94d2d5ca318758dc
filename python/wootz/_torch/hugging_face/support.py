"""What a model's code expects of its attention, as far as its config leads to that code."""

import sys
from collections.abc import Iterator
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedConfig, PreTrainedModel

# In some versions of transformers, these claim "sdpa", and give other results with its masks.
_MISTAKEN = "doge", "kosmos2", "minimax_m3_vl", "recurrent_gemma", "umt5"


class Support(NamedTuple):
    uses_interface: bool = True
    has_attention: bool = True
    # Its masks may be boolean or left out, and its layers say truly whether they are causal. Else
    # it knows only eager's conventions: a mask is added to the scores, and None hides nothing.
    takes_short_masks: bool = True


def _names_in_its_code(config_class: type) -> dict[str, Any]:
    name = config_class.__module__.replace(".configuration_", ".modeling_")
    is_absent = name not in sys.modules and find_spec(name) is None
    return {} if is_absent else vars(import_module(name))


def _vouches_for_short_masks(model: type[PreTrainedModel]) -> bool:
    """One with sinks cannot use "sdpa", but may say that it runs on serving engines' kernels."""
    if model.__module__.rpartition(".modeling_")[2] in _MISTAKEN:
        return False
    return model._supports_sdpa or (
        model._supports_flash_attn and model._supports_attention_backend
    )


def support_of(config: PreTrainedConfig) -> Support:
    config_class: type = type(config)
    return _support_of_class(config_class)


@cache
def _support_of_class(config_class: type) -> Support:
    for parent in config_class.__mro__:
        if parent is PreTrainedConfig or not issubclass(parent, PreTrainedConfig):
            continue
        names = _names_in_its_code(parent)
        own = [
            x for x in names.values() if isinstance(x, type) and x.__module__ == names["__name__"]
        ]
        if models := [x for x in own if issubclass(x, PreTrainedModel)]:
            models = [x for x in models if x.config_class is parent] or models
            has_table = any(name.endswith("_ATTENTION_CLASSES") for name in names)  # Without ours.
            uses_interface = "ALL_ATTENTION_FUNCTIONS" in names and not has_table
            return Support(
                uses_interface,
                any(issubclass(x, torch.nn.Module) and "Attention" in x.__name__ for x in own),
                uses_interface and all(_vouches_for_short_masks(x) for x in models),
            )
    return Support()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _class_takes_short_masks(config_class: type) -> bool:
    return _support_of_class(config_class).takes_short_masks


def takes_short_masks(config: Any) -> bool:
    # PaliGemma sets this, so its layers deny being causal, and then asks for a causal mask.
    if getattr(config, "use_bidirectional_attention", False) is True:
        return False
    return _class_takes_short_masks(type(config))  # type: ignore[no-any-return]


def _with_parts(config: PreTrainedConfig) -> Iterator[PreTrainedConfig]:
    yield config
    for name in config.sub_configs:
        if isinstance(part := getattr(config, name, None), PreTrainedConfig):
            yield from _with_parts(part)


def _has_own_attention(config: PreTrainedConfig) -> bool:
    support = support_of(config)
    return support.has_attention and not support.uses_interface


def is_refused(config: PreTrainedConfig) -> bool:
    """Whether the model has attention, and none of it can be replaced."""
    parts = list(_with_parts(config))
    return any(map(_has_own_attention, parts)) and not any(
        support_of(part).uses_interface for part in parts
    )


def with_our_experts(model: Any) -> Any:
    if model._can_set_experts_implementation():
        model.set_experts_implementation("wootz")
    return model


def _implementation_for(model: PreTrainedModel) -> str:
    """Attention of a model's own would accept our name, and then misread our masks."""
    if is_refused(model.config):
        raise ValueError(
            f"{type(model).__name__} does not use transformers' AttentionInterface, so it cannot "
            'take attn_implementation="wootz"; leave that out, and call wootz.torch.enable()'
        )
    for part in _with_parts(model.config):
        if part._attn_implementation == "wootz" and _has_own_attention(part):
            part._attn_implementation_internal = "eager"
    return "eager" if _has_own_attention(model.config) else "wootz"


class _SaysEager:
    """Stands for a config, but gives "eager" for our name."""

    def __init__(self, config: PreTrainedConfig) -> None:
        self.config = config

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.config, name)
        return "eager" if name == "_attn_implementation" and value == "wootz" else value


def _keep_padding_in_masks(model: PreTrainedModel) -> None:
    """An indexer of blocks, as MiniMax-M3's is, would else pass its choice without the padding."""
    for module in model.modules():
        indexer: Any = getattr(module, "indexer", None)
        if hasattr(indexer, "block_size") and isinstance(
            vars(indexer).get("config"), PreTrainedConfig
        ):
            indexer.config = _SaysEager(indexer.config)


def check_models_as_they_load() -> None:
    """transformers has no hook for this. Nothing changes for a model that does not name Wootz."""
    choose, finish = PreTrainedModel.get_correct_attn_implementation, PreTrainedModel.post_init

    @wraps(choose)
    def choose_or_refuse(model: PreTrainedModel, *arguments: Any, **keywords: Any) -> str:
        name = choose(model, *arguments, **keywords)
        if name != "wootz":
            return name
        _keep_padding_in_masks(model)  # It has its layers if the name is set after loading.
        return _implementation_for(model)

    @wraps(finish)
    def finish_and_adapt(model: PreTrainedModel) -> None:
        finish(model)
        if model.config._attn_implementation == "wootz":
            _keep_padding_in_masks(model)

    PreTrainedModel.get_correct_attn_implementation = choose_or_refuse  # type: ignore[assignment]
    PreTrainedModel.post_init = finish_and_adapt  # type: ignore[method-assign]
