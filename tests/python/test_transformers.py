"""Small transformers models with random weights, beside their own eager attention and experts."""

import copy

import pytest
import torch
import transformers
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from transformers.masking_utils import create_causal_mask

import architectures
import wootz.torch
from wootz._torch.hugging_face import attention

SIZES = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
EXPERTS = {"num_experts_per_tok": 2}
MODELS = {
    "qwen3_moe": EXPERTS | {"num_experts": 6, "moe_intermediate_size": 32},
    "mixtral": EXPERTS | {"num_local_experts": 4, "intermediate_size": 80},
    "gpt_oss": EXPERTS | {"num_local_experts": 4, "sliding_window": 4},  # Sinks, experts' biases.
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 2.0},
}
CLOSE = {"rtol": 1e-4, "atol": 2e-4}


def pair(kind, auto=transformers.AutoModelForCausalLM, **sizes):
    """A stock model, and the same on Wootz."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(sizes or SIZES | MODELS[kind]))
    stock, ours = (
        auto.from_config(
            copy.deepcopy(config), attn_implementation=name, experts_implementation=name
        ).eval()
        for name in ("eager", "wootz")
    )
    for name, parameter in stock.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    ours.load_state_dict(stock.state_dict())
    return stock, ours


def prompts(padded):
    ids = torch.randint(2, 64, (3, 7), generator=torch.Generator().manual_seed(1))
    return ids, (torch.arange(7) >= torch.tensor([[0], [3], [5]]) * padded).long()


def generated_logits(model, ids, mask, **options):
    options |= {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    ids, mask = ids.to(model.device), mask.to(model.device)
    output = model.generate(ids, attention_mask=mask, disable_compile=True, **options)
    return torch.stack(output.logits).cpu()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_generation(kind, padded, cache):
    expected, logits = (
        generated_logits(model, *prompts(padded), cache_implementation=cache)
        for model in pair(kind)
    )
    assert_close(logits, expected, **CLOSE)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_a_prompt_in_pieces(device, padded, static):
    stock, ours = pair("qwen3_moe")
    ids, mask = prompts(padded)
    cache = transformers.StaticCache(config=ours.config, max_cache_len=20) if static else None
    pieces = []
    with torch.no_grad():
        for begin, end in [(0, 3), (3, 6), (6, 7)]:
            output = ours.to(device)(
                ids[:, begin:end].to(device),
                attention_mask=mask[:, :end].to(device) if padded else None,
                past_key_values=cache,
            )
            cache = output.past_key_values
            pieces.append(output.logits.cpu())
        expected = stock(ids, attention_mask=mask).logits
    assert_close(torch.cat(pieces, 1)[mask.bool()], expected[mask.bool()], **CLOSE)


def test_packed_sequences_do_not_see_each_other():
    stock, ours = pair("qwen3_moe")
    ids, positions = prompts(False)[0][:1], torch.tensor([[0, 1, 2, 0, 1, 2, 3]])
    logits = ours(ids, position_ids=positions, use_cache=False).logits
    assert_close(logits[:, 3:], stock(ids[:, 3:]).logits, **CLOSE)


@pytest.mark.parametrize("padded", [False, True])
def test_an_encoder_and_a_decoder_with_position_biases(padded):
    sizes = {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1}
    if "ALL_ATTENTION_FUNCTIONS" not in vars(transformers.models.t5.modeling_t5):
        pytest.skip("this version's T5 has attention of its own")
    ids, mask = prompts(padded)
    expected, logits = (
        model(ids, attention_mask=mask, decoder_input_ids=ids[:, :4]).logits
        for model in pair("t5", transformers.AutoModelForSeq2SeqLM, **sizes)
    )
    assert_close(logits, expected, **CLOSE)


def test_experts_train_beside_stock_attention():
    stock, ours = pair("qwen3_moe")
    ours.set_attn_implementation("sdpa")
    ids = prompts(False)[0]
    for model in (stock.double(), ours):
        model(ids, labels=ids).loss.backward()
    gradients = [[p.grad.float() for p in model.parameters()] for model in (ours, stock)]
    assert_close(*gradients, **CLOSE)


def test_experts_of_another_rank_add_nothing():
    stock, ours = (model.model.layers[0].mlp.experts for model in pair("qwen3_moe"))
    ours._is_expert_parallel = True
    x, ids, weights = torch.randn(2, 64), torch.tensor([[1, 6], [6, 6]]), torch.rand(2, 2)
    assert_close(ours(x, ids, weights), stock(x, ids % 6, weights * (ids < 6)), **CLOSE)


def test_compiled_as_one_graph():
    stock, ours = pair("qwen3_moe", **SIZES | MODELS["qwen3_moe"] | {"num_hidden_layers": 1})
    ids, mask = prompts(True)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        logits, expected = (m(ids, mask).logits[mask.bool()] for m in (compiled, stock))
    assert_close(logits, expected, **CLOSE)


@pytest.mark.parametrize("context", [lambda: torch.device("meta"), FakeTensorMode])
def test_static_decoding_reads_no_value_on_the_host(context):
    config = transformers.AutoConfig.for_model("qwen3_moe", **SIZES | MODELS["qwen3_moe"])
    names = {"attn_implementation": "wootz", "experts_implementation": "wootz"}
    with context(), torch.no_grad():
        model = wootz.torch.accelerate(
            transformers.AutoModelForCausalLM.from_config(config, **names)
        )
        cache = transformers.StaticCache(config=config, max_cache_len=20)
        for length in (5, 3, 1):
            logits = model(torch.ones(2, length, dtype=torch.long), past_key_values=cache).logits
            assert logits.shape == (2, length, 64)


@pytest.mark.parametrize(
    "kind",
    [
        *("llama", "bert", "bart", "vit", "whisper", "wav2vec2", "clip", "llava", "paligemma"),
        *("pegasus_x", "splinter", "deepseek_v4", "doge", "umt5"),  # They need eager's masks.
        "gemma4_text",  # It drops queries before its layers that share keys.
        *("deepseek_v32", "minimax_m3_vl_text"),  # They pick keys.
        "inkling2_text",  # It has a sink for each query.
        "deepseek_vl_hybrid",  # One of its parts has attention of its own.
    ],
)
def test_an_architecture_equals_eager(kind):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip("this version of transformers lacks it")
    verdict, remark = architectures.compare(kind)
    assert verdict == "equal", remark


def test_the_name_can_be_set_after_loading():
    _, model, results = architectures.reference("minimax_m3_vl_text", "")
    model.set_attn_implementation("wootz")
    run, expected = results["40 tokens, 3 of padding"]
    assert architectures.distance(architectures.seeded(run, copy.deepcopy(model)), expected) < 1e-3


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("change", [lambda mask: mask, copy.deepcopy])
def test_an_edited_mask_is_obeyed(mode, change):
    stock, ours = pair("qwen3_moe")
    ids, padding = prompts(True)
    with mode():
        embeddings = ours.model.embed_tokens(ids)
        mask = change(create_causal_mask(ours.config, embeddings, padding, None))
        mask[:, :, :5, :5] = True
        stock.set_attn_implementation("sdpa")
        assert_close(ours(ids, mask).logits, stock(ids, mask).logits, **CLOSE)


def test_asking_for_weights_warns(monkeypatch):
    warnings = []
    monkeypatch.setattr(attention._logger, "warning_once", warnings.append)
    pair("qwen3_moe")[1](prompts(False)[0], output_attentions=True)
    assert 'use attn_implementation="eager"' in warnings[0]


def test_what_attention_cannot_do_is_refused():
    with pytest.raises(ValueError, match=r"BloomForCausalLM does not use.*wootz\.torch\.enable"):
        pair("bloom", vocab_size=64, hidden_size=16, n_layer=1, n_head=2)
