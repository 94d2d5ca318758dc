"""transformers' `generate_batch` gives the tokens of plain `generate`."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
from transformers.generation.continuous_batching.continuous_api import ContinuousBatchProcessor

import wootz
import wootz.torch
from batching import MODELS, NEW_TOKENS, in_batches, one_by_one, prompts, tiny
from wootz._torch.hugging_face import batching, paged

ROOT = Path(__file__).parents[2]


def tokens_of(answers):
    return [each.generated_tokens for each in answers]


@pytest.mark.filterwarnings("ignore:.*prefix is no longer needed")
@pytest.mark.parametrize("name", MODELS)
def test_tokens_equal_those_of_generate(device, name, monkeypatch):
    model, texts = tiny(name, device), prompts()
    expected = one_by_one(model, texts)
    model.set_attn_implementation("paged|wootz")
    if "num_experts_per_tok" in MODELS[name]:
        model.set_experts_implementation("wootz")
    monkeypatch.setattr(torch, "index_select", None)  # transformers gathers the pool with it.
    assert tokens_of(in_batches(model, texts)) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"max_blocks_per_request": 0},
        {"max_requests_per_batch": 2},
        {"use_cuda_graph": False},
        {"allow_block_sharing": False, "max_batch_tokens": 256},
    ],
    ids=str,
)
def test_the_plain_name_serves_with_any_settings(device, settings):
    model, texts = tiny("llama", device), prompts()
    expected = one_by_one(model, texts)
    model.set_attn_implementation("wootz")
    assert tokens_of(in_batches(model, texts, **settings)) == expected
    assert one_by_one(model, texts[:1]) == expected[:1]


@pytest.mark.gpu
def test_cuda_graphs_are_the_default(monkeypatch):
    model, captured, attend = tiny("llama", "cuda"), [], paged.attention

    def noting(*arguments, **options):
        captured.append(torch.cuda.is_current_stream_capturing())
        return attend(*arguments, **options)

    monkeypatch.setattr(paged, "attention", noting)
    model.set_attn_implementation("wootz")
    in_batches(model, prompts())
    assert any(captured)


@pytest.mark.gpu
def test_the_first_step_waits_until_its_inputs_are_cleared(monkeypatch):
    model, texts, were_idle = tiny("llama", "cuda"), prompts(), []
    expected = one_by_one(model, texts)
    reset, prepare = ContinuousBatchProcessor.reset, ContinuousBatchProcessor.prepare_next_batch

    def reset_on_a_busy_gpu(processor):
        torch.cuda._sleep(10**9)
        reset(processor)

    def noting(processor, *arguments):
        if not were_idle:
            were_idle.append(torch.cuda.default_stream().query())
        return prepare(processor, *arguments)

    monkeypatch.setattr(ContinuousBatchProcessor, "reset", reset_on_a_busy_gpu)
    monkeypatch.setattr(ContinuousBatchProcessor, "prepare_next_batch", noting)
    model.set_attn_implementation("wootz")
    assert tokens_of(in_batches(model, texts)) == expected
    assert were_idle[0]


@pytest.mark.parametrize("checkpoint", ["awq", "mlx-qwen3-moe"])
def test_quantized_models(device, checkpoint):
    folder = ROOT / "tests/checkpoints" / checkpoint
    model = wootz.torch.from_pretrained(folder, dtype=torch.float32).to(device)
    texts = prompts(model.config.vocab_size)[1:4]
    expected = one_by_one(model, texts)
    model.set_attn_implementation("wootz")
    assert tokens_of(in_batches(model, texts)) == expected


def test_batch_invariance_reaches_the_thread_that_generates(device):
    model, texts = tiny("llama", device, hidden_size=1024), prompts()
    model.set_attn_implementation("wootz")
    runpy.run_path(str(ROOT / "examples/same_answers.py"))["use_fused_norms"](model)
    with wootz.torch.enable(), wootz.batch_invariant():
        together = in_batches(model, texts, return_logprobs=True)[3]
        (alone,) = in_batches(model, texts[3:4], return_logprobs=True, max_batch_tokens=7)
    assert len(alone.logprobs) == NEW_TOKENS
    assert together.logprobs == alone.logprobs


def test_other_attention_is_left_alone():
    model, texts = tiny("llama", "cpu"), prompts()[:2]
    assert tokens_of(in_batches(copy.deepcopy(model), texts)) == one_by_one(model, texts)


def test_an_unknown_version_of_transformers_is_refused_only_here(monkeypatch):
    monkeypatch.setattr(batching, "_part", lambda _name: object())
    monkeypatch.setattr(batching, "adapt", batching.adapt.__wrapped__)
    model = tiny("llama", "cpu")
    model.set_attn_implementation("wootz")
    ids = torch.tensor([[5, 6, 7]])
    assert model(ids).logits.isfinite().all()
    with pytest.raises(ValueError, match="this version of transformers"):
        model(ids, write_index=[])


def test_the_paged_name_never_ignores_padding():
    model = tiny("llama", "cpu")
    inputs = {"input_ids": torch.tensor([[5, 6, 7]]), "attention_mask": torch.tensor([[0, 1, 1]])}
    expected = model(**inputs).logits[:, -1]
    model.set_attn_implementation("paged|wootz")
    if model.config._attn_implementation == "wootz":  # Newer versions drop the prefix.
        torch.testing.assert_close(model(**inputs).logits[:, -1], expected, atol=1e-4, rtol=1e-4)
        return
    with pytest.raises(ValueError, match="is for continuous batching"):
        model(**inputs)
