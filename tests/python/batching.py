"""Tiny language models, and two ways to generate with them."""

import inspect

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, ContinuousBatchingConfig

SIZES = {
    "vocab_size": 97,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,
    "pad_token_id": 0,
}
ROUTING = {"num_experts_per_tok": 2}
MODELS = {
    "llama": {},
    "mistral": {"sliding_window": 12},
    "gemma2": {"sliding_window": 20, "attn_logit_softcapping": 2.0},
    "gpt_oss": {"sliding_window": 9, "num_local_experts": 4, **ROUTING},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 32, **ROUTING},
}
NEW_TOKENS = 9
PAGE = (
    "page_size"
    if "page_size" in inspect.signature(ContinuousBatchingConfig).parameters
    else "block_size"
)


def tiny(name, device, dtype=torch.float32, **changes):
    config = AutoConfig.for_model(name, **SIZES | MODELS[name] | changes)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager", dtype=dtype)
    return model.to(device).eval()


def prompts(vocabulary=97):
    """Some are longer than a step, and some share whole pages."""
    drawn = [torch.randint(1, vocabulary, (count,)).tolist() for count in (3, 1, 70, 25, 8)]
    return [*drawn, drawn[2][:50] + drawn[0], drawn[2]]


def one_by_one(model, texts):
    options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": None}
    ids = (torch.tensor([text], device=model.device) for text in texts)
    return [model.generate(x, **options)[0, -NEW_TOKENS:].tolist() for x in ids]


def in_batches(model, texts, **settings):
    settings = {PAGE: 16, "num_blocks": 128, "max_batch_tokens": 32, **settings}
    options = transformers.GenerationConfig(max_new_tokens=NEW_TOKENS, eos_token_id=-1)
    config = ContinuousBatchingConfig(**settings)
    answers = list(model.generate_batch(texts, options, config, progress_bar=False).values())
    assert [each.error for each in answers] == [None] * len(texts)
    return answers
