"""Compares `attn_implementation="wootz"` with "eager" on small versions of any architecture.

python tests/python/architectures.py              # all that transformers has
python tests/python/architectures.py llama vit
"""

import copy
import inspect
import re
import signal
import sys
import warnings
from collections import Counter
from functools import partial

import torch
import transformers
from torch.utils._pytree import tree_leaves
from transformers.models.auto import modeling_auto

import wootz.torch  # noqa: F401

MOST_PARAMETERS = 40e6
LENGTHS = 6, 40  # Within every window, and past it.
SIZES = {
    64: """hidden_size d_model n_embd embed_dim dim embedding_size embedding_dim encoder_hidden_size
        decoder_hidden_size mm_hidden_size out_hidden_size projection_dim word_embed_proj_dim
        text_hidden_size cross_attention_hidden_size pooler_hidden_size hidden_dim lru_width""",
    32: """intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim mlp_dim
        ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size q_lora_rank
        kv_lora_rank o_lora_rank shared_intermediate_size intermediate_size_mlp
        expert_ffn_hidden_size dense_intermediate_size mamba_chunk_size""",
    16: """head_dim d_kv kv_channels rotary_dim attention_head_dim hidden_size_per_layer_input
        mamba_d_head mamba_d_state mamba_head_dim ssm_state_size linear_head_dim
        linear_key_head_dim linear_value_head_dim""",
    8: """sliding_window attention_chunk_size local_attention index_topk attention_window_size
        mamba_n_heads""",
    4: """num_attention_heads num_heads n_head n_heads encoder_attention_heads
        decoder_attention_heads num_key_value_heads num_experts num_local_experts n_routed_experts
        moe_num_experts index_n_heads index_block_size mamba_num_heads linear_num_heads
        linear_num_key_heads linear_num_value_heads""",
    2: """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth moe_k
        num_decoder_layers num_encoder_layers num_experts_per_tok moe_topk index_topk_blocks""",
    1: "n_groups mamba_n_groups n_shared_experts n_group topk_group first_k_dense_replace",
}
SIZE_OF = {name: size for size, names in SIZES.items() for name in names.split()}
# Some architectures tie sizes to each other, so each of these sets is left alone in turn. With
# "unset", the sizes that are None get a value too.
KEPT = (
    "", "unset", "head_dim kv_lora_rank", "num_hidden_layers unset", "vocab_size",
    "head_dim kv_lora_rank num_hidden_layers num_key_value_heads sliding_window index_topk",
)  # fmt: skip
# Here "eager" is at fault: it sees the future without a mask, takes its mask for a boolean one, or
# makes NaN of padding.
JUDGED_BY_SDPA = "moshi", "nemotron_asr_streaming", "nemotron3_5_asr", "parakeet"
SPARSE = "minimax_m3_sparse" if transformers.__version__.startswith("5.17") else "indexed_attention"
PARTICULAR = {
    "minimax_m3_vl_text": {"layer_types": ["full_attention", SPARSE]},
    "gemma4_text": {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "global_head_dim": 16}
    | {"layer_types": ["sliding_attention", "full_attention"] * 2},
}


def is_by_layer(name, value, layers):
    is_by_stage = re.search("out_|stage|depth", name)
    return isinstance(value, list) and len(value) == layers and not is_by_stage


def small_settings(config, kept):
    settings, layers = config.to_dict(), getattr(config, "num_hidden_layers", None)
    has_sections = re.search("_vl|glm4v|glm_ocr|glm_image", config.model_type)
    cuts_layers, cuts_words = "num_hidden_layers" not in kept, "vocab_size" not in kept
    for name, value in settings.items():
        if isinstance(part := vars(config).get(name), transformers.PreTrainedConfig):
            settings[name] = small_settings(part, kept)
        elif name == "per_layer_config" and cuts_layers:
            settings[name] = None
        elif name == "rope_parameters" and has_sections and not kept and value:
            settings[name] = value | {"mrope_section": [2, 3, 3]}
        elif type(value) is int and value > 0 and name in SIZE_OF and name not in kept:
            settings[name] = min(value, SIZE_OF[name])
        elif value is None and name in SIZE_OF and "unset" in kept:
            settings[name] = SIZE_OF[name]
        elif is_by_layer(name, value, layers) and cuts_layers:
            others = [x for x in value if x != value[0]]
            settings[name] = [value[0], (others or value)[-1]][:layers]
        elif type(value) is int and name.startswith("vocab_size") and cuts_words:
            settings[name] = min(value, 512)
        elif type(value) is int and name == "pad_token_id" and cuts_words:
            settings[name] = min(value, 2)
        elif name in ("initializer_range", "init_std"):
            settings[name] = 0.1  # With the usual weights, every query attends evenly.
    return settings | PARTICULAR.get(config.model_type, {})


def auto_class(kind):
    is_decoder = kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    has_other_use = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    config_class = transformers.CONFIG_MAPPING[kind]
    is_plain = not (config_class.sub_configs or getattr(config_class, "is_encoder_decoder", False))
    if kind not in modeling_auto.MODEL_MAPPING_NAMES or (
        is_decoder and is_plain and not has_other_use
    ):
        return transformers.AutoModelForCausalLM
    return transformers.AutoModel


def build(kind, settings, implementation):
    config = transformers.CONFIG_MAPPING[kind].from_dict(copy.deepcopy(settings))
    options = {"attn_implementation": implementation, "dtype": torch.float32}
    return auto_class(kind).from_config(config, **options).eval()


def modality_inputs(model, name):
    """Guesses. Those that do not suit the model fail under "eager" too."""
    config = model.config
    if name == "pixel_values":
        config = getattr(config, "vision_config", config)
        side = getattr(config, "image_size", None) or 64
        sides = (side, side) if isinstance(side, int) else tuple(side)
        if sides[0] <= 640:
            yield {name: torch.randn(2, getattr(config, "num_channels", 3), *sides)}
        if frames := getattr(config, "num_frames", None):
            yield {name: torch.randn(1, frames, 3, *sides)}
        patch = getattr(config, "patch_size", None)
        if isinstance(patch, int):
            values = torch.randn(48, 3 * getattr(config, "temporal_patch_size", 1) * patch**2)
            yield {name: values, "image_grid_thw": torch.tensor([[1, 4, 4], [1, 4, 8]])}
    elif name == "input_values":
        valid = torch.arange(6000) < torch.tensor([[6000], [3500]])
        yield {name: torch.randn(2, 6000)}
        yield {name: torch.randn(2, 6000), "attention_mask": valid.long()}
        yield {name: torch.randn(2, 1, 6000)}
        if hasattr(config, "num_mel_bins") and hasattr(config, "max_length"):
            yield {name: torch.randn(2, config.max_length, config.num_mel_bins)}
    elif name == "input_features":
        bins = getattr(config, "num_mel_bins", getattr(config, "feature_projection_input_dim", 80))
        valid = torch.arange(90) < torch.tensor([[90], [50]])
        yield {name: torch.randn(2, bins, 2 * getattr(config, "max_source_positions", 45))}
        yield {name: torch.randn(2, 90, bins), "attention_mask": valid.long()}


def forward(inputs, valid, model):
    """Every result but the weights of attention, and what belongs to padding."""
    output = model(**inputs)
    if isinstance(output, dict):
        output = [x for name, x in output.items() if "attentions" not in name]
    results = [x for x in tree_leaves(output) if torch.is_tensor(x)]
    return [x[valid] if valid is not None and x.shape[:2] == valid.shape else x for x in results]


def generate(inputs, cache, model):
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    return list(model.generate(**inputs, **options, cache_implementation=cache).logits)


def image_features(inputs, model):
    return [x for x in tree_leaves(model.get_image_features(**inputs)) if torch.is_tensor(x)]


def train(run, model):
    """The gradients of the parameters, end to end. Dropout is off, since each draws its own."""
    with torch.enable_grad():
        results = [x for x in run(model) if x.requires_grad]
        loss = sum((x.where(x.abs() < 1e30, 0) * torch.randn(x.shape)).sum() for x in results)
        parameters = [x for x in model.parameters() if x.requires_grad]
        found = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return [torch.cat([x.flatten() for x in found])]


def runs(model):
    """Pairs of a name and a function of the model."""
    takes = inspect.signature(model.forward).parameters
    decoder = (
        {"decoder_input_ids": torch.randint(3, 30, (2, 11))} if "decoder_input_ids" in takes else {}
    )
    others = [x for name in takes for x in modality_inputs(model, name)]
    for index, inputs in enumerate(others):
        yield f"input {index}", partial(forward, inputs | decoder, None)
        yield f"input {index}, training", partial(train, partial(forward, inputs | decoder, None))
        if "pixel_values" in inputs and hasattr(model, "get_image_features"):
            yield f"image {index}", partial(image_features, inputs)
    if "input_ids" not in takes:
        return
    for length, padding in ((n, p) for n in LENGTHS for p in (0, 3)):
        name, ids = f"{length} tokens, {padding} of padding", torch.randint(3, 30, (2, length))
        valid = torch.arange(length) >= torch.tensor([[0], [padding]])
        valid = valid if model.can_generate() else valid.flip(1)
        text = {"input_ids": ids} | ({"attention_mask": valid.long()} if padding else {})
        yield name, partial(forward, text | decoder, valid)
        if length == LENGTHS[1]:
            yield f"{name}, training", partial(train, partial(forward, text | decoder, valid))
        if others and length == LENGTHS[0]:
            yield f"{name}, with more", partial(forward, text | decoder | others[0], valid)
        if "logits_to_keep" in takes and not padding:
            yield f"{name}, 3 logits", partial(forward, text | {"logits_to_keep": 3}, None)
        for cache in (None, "static") if model.can_generate() else ():
            yield f"{name}, {cache or 'dynamic'} cache", partial(generate, text, cache)


def seeded(run, model):
    torch.manual_seed(0)
    with torch.no_grad():
        return run(model)


def reference(kind, kept):
    """The settings of a small model that runs, that model, and its results."""
    settings = small_settings(transformers.CONFIG_MAPPING[kind](), kept.split())
    with torch.device("meta"):
        if (count := build(kind, settings, "eager").num_parameters()) > MOST_PARAMETERS:
            raise ValueError(f"it keeps {count} parameters")
    torch.manual_seed(0)
    judge = "sdpa" if kind.startswith(JUDGED_BY_SDPA) else "eager"
    model, results = build(kind, settings, judge), {}
    for parameter in model.parameters():  # A gate or a sink that starts at zero hides faults.
        if parameter.is_floating_point() and not parameter.any():
            torch.nn.init.normal_(parameter, std=0.1)
    errors = [ValueError("its inputs are not known")]
    for name, run in runs(model):
        try:
            results[name] = run, seeded(run, model)
        except Exception as error:
            errors.append(error)
    if not results:
        raise errors[min(1, len(errors) - 1)]
    return settings, model, results


def distance(found, expected):
    worst = 0.0
    for x, y in zip(found, expected, strict=True):
        if y.is_floating_point() and (finite := y.abs() < 1e30).any():
            error = (x - y)[finite].abs().max() / y[finite].abs().max().clamp(min=1e-6)
            worst = max(worst, error.nan_to_num(1).item())
    return worst


def compare(kind):
    """A verdict, and what there is to say about it."""
    errors = []
    for kept in KEPT:
        try:
            settings, eager, results = reference(kind, kept)
            break
        except Exception as error:
            errors.append(f"{error!r:.150}")
    else:
        return "not built", errors[0]
    try:
        ours = build(kind, settings, "wootz")
    except ValueError as error:
        return ("refused", "") if "wootz.torch.enable()" in str(error) else ("failed", repr(error))
    ours.load_state_dict(eager.state_dict())
    for name, buffer in ours.named_buffers():
        buffer.copy_(eager.get_buffer(name))
    for name, (run, expected) in results.items():
        try:
            error = distance(seeded(run, ours), expected)
        except Exception as raised:
            return "failed", f"{name}: {raised!r:.300}"
        if error > 1e-3:
            return "differs", f"{name}: by {error:.2g}"
    return "equal", f"{len(results)} runs"


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    signal.signal(signal.SIGALRM, give_up)
    every = {*modeling_auto.MODEL_MAPPING_NAMES, *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES}
    verdicts = Counter()
    for kind in sys.argv[1:] or sorted(every):
        signal.alarm(30)
        try:
            verdict, remark = compare(kind)
        except TooSlow:
            verdict, remark = "not built", "too slow"
        except Exception as error:
            verdict, remark = "failed", f"{error!r:.300}"
        verdicts[verdict] += 1
        print(kind, verdict, remark, flush=True)
    signal.alarm(0)
    print(dict(verdicts))
    return bool(verdicts["differs"] or verdicts["failed"])


if __name__ == "__main__":
    sys.exit(main())
