"""Builds a Hugging Face model without its weights, and runs it as generation does."""

import inspect
from collections.abc import Callable
from functools import partial
from json import JSONDecodeError
from typing import Any

import torch
import transformers

import wootz.torch
from wootz._torch.dtypes import FLOATS_BY_NAME
from wootz._torch.hugging_face.support import is_refused, with_our_experts
from wootz._torch.quantized.loading import is_quantized

_CACHE_NAMES = "cache", "cache_params", "past_key_values"  # It varies with the model and version.


def from_config(name: str, dtype: str | None) -> Any:
    """With its attention and its experts on Wootz."""
    # What transformers raises for a bad field varies with the field and the version.
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        cause = error.__context__ if isinstance(error.__context__, JSONDecodeError) else error
        raise ValueError(
            f"warm: {name!r} is neither a folder with a usable config.json nor a model that the "
            f"hub gives: {cause}"
        ) from error
    stored = str(config.dtype or torch.float32).removeprefix("torch.")
    if (dtype or stored) not in FLOATS_BY_NAME:
        raise ValueError(f"warm: the type is {dtype or stored}; use float32, float16 or bfloat16")
    attention = None if is_refused(config) else "wootz"
    if is_quantized(config):
        # Only the files tell the format of each layer, and the types of its scales.
        model = wootz.torch.from_pretrained(
            name, dtype=dtype or "auto", attn_implementation=attention
        )
        return with_our_experts(model.to("meta"))
    try:
        architecture = getattr(transformers, (config.architectures or [""])[0], None)
        build = getattr(architecture, "_from_config", transformers.AutoModelForCausalLM.from_config)
        with torch.device("meta"):
            model = build(
                config, dtype=FLOATS_BY_NAME[dtype or stored], attn_implementation=attention
            )
    except Exception as error:
        raise ValueError(f"warm: the config.json of {name!r} gives no model: {error}") from error
    return with_our_experts(model.eval())


def runs(model: Any, max_tokens: int, static_cache: bool) -> list[Callable[[int, int], None]]:
    """The ways in which a model of text is run, as functions of the batch size and token count."""
    if getattr(model, "main_input_name", None) != "input_ids" or model.config.is_encoder_decoder:
        raise ValueError(
            f"warm: the inputs of a {type(model).__name__} are not known, only those of "
            "transformers' decoders and encoders of text; call wootz.warm(module, inputs)"
        )
    for part in model.modules():
        if hasattr(part, "warn_if_padding_and_no_attention_mask"):  # It reads the tokens.
            part.warn_if_padding_and_no_attention_mask = lambda *_, **__: None
    capacity = max_tokens if static_cache else None
    return [partial(_prefill_and_decode, model, capacity, padded) for padded in (False, True)]


def _prefill_and_decode(
    model: Any, capacity: int | None, is_padded: bool, batch: int, tokens: int
) -> None:
    def step(new: int, total: int, **options: Any) -> Any:
        ids = torch.zeros(batch, new, dtype=torch.long, device="meta")
        if is_padded:
            options["attention_mask"] = (
                torch.arange(total, device="meta").clamp(max=1).repeat(batch, 1)
            )
        return model(input_ids=ids, **options)

    if not model.can_generate():
        step(tokens, tokens)
        return
    parameters = inspect.signature(model.forward).parameters
    cache_name = next((name for name in _CACHE_NAMES if name in parameters), _CACHE_NAMES[-1])
    options: dict[str, Any] = {"use_cache": True}
    if capacity is not None:
        options[cache_name] = transformers.StaticCache(model.config, max_cache_len=capacity)
    # generate() wants the last token's logits, and a plain call all of them. One run does each.
    if is_padded and "logits_to_keep" in parameters:
        options["logits_to_keep"] = 1
    output = step(tokens, tokens, return_dict=True, **options)
    cache = next((output[name] for name in _CACHE_NAMES if name in output), None)
    if cache is None:
        step(1, 1)
    elif tokens != capacity:
        step(1, tokens + 1, **options | {cache_name: cache})
