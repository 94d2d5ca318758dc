"""Training with `attn_implementation="wootz"`, on padded and on packed batches."""

import pytest
import torch
from torch.testing import assert_close
from transformers import DataCollatorWithFlattening
from transformers.masking_utils import create_causal_mask

from test_transformers import CLOSE, MODELS, SIZES, pair, prompts
from wootz._torch.hugging_face import attention, masks

TEXTS = [list(range(2, 9)), [40], list(range(20, 33))]


def gradients(model, loss):
    found = torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
    return [None if x is None else x.cpu() for x in found]


def forbid_dense_attention(monkeypatch):
    monkeypatch.setattr(masks, "sdpa_mask", lambda *_, **__: pytest.fail("a dense mask"))
    monkeypatch.setattr(attention, "scaled_dot_product_attention", None)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_gradients_are_eagers(kind, padded):
    ids, mask = prompts(padded)
    expected, found = (
        gradients(model, model.train()(ids, mask).logits[mask.bool()].square().mean())
        for model in pair(kind)
    )
    assert_close(found, expected, **CLOSE)


def test_only_the_values_need_a_gradient():
    found = []
    for model in pair("gemma2"):
        weight = model.requires_grad_(False).model.layers[0].self_attn.v_proj.weight
        weight.requires_grad_()
        loss = model(prompts(False)[0]).logits.square().mean()
        found.append(torch.autograd.grad(loss, weight))
    assert_close(*found, **CLOSE)


@pytest.mark.parametrize("use_cache", [False, True])
@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss", "gemma2"])
def test_packed_texts_train_as_each_alone(kind, has_offsets, use_cache, monkeypatch):
    stock, ours = pair(kind)
    alone = torch.cat([stock(torch.tensor([text])).logits for text in TEXTS], 1)
    collate = DataCollatorWithFlattening(return_flash_attn_kwargs=has_offsets)
    batch = collate([{"input_ids": text} for text in TEXTS])
    forbid_dense_attention(monkeypatch)
    logits = ours.train()(**batch, use_cache=use_cache).logits
    assert_close(logits, alone, **CLOSE)
    expected = gradients(stock, alone.square().mean())
    assert_close(gradients(ours, logits.square().mean()), expected, **CLOSE)


def test_a_batch_of_packed_rows(device, monkeypatch):
    stock, ours = pair("gemma2")
    ids = prompts(False)[0]
    positions = torch.tensor([[0, 1, 2, 0, 1, 2, 3], [0, 1, 2, 3, 4, 5, 6], [0, 0, 1, 2, 3, 4, 0]])
    expected = stock(ids, position_ids=positions, use_cache=False).logits
    forbid_dense_attention(monkeypatch)
    found = ours.to(device)(ids.to(device), position_ids=positions.to(device), use_cache=False)
    assert_close(found.logits.cpu(), expected, **CLOSE)


def test_a_packed_mask_that_a_program_reads_or_edits_is_dense():
    ids, positions, found = prompts(False)[0][:1], torch.tensor([[0, 1, 2, 0, 1, 2, 3]]), []
    stock, ours = pair("qwen3_moe")
    stock.set_attn_implementation("sdpa")
    for model in stock, ours:
        embeddings = model.model.embed_tokens(ids)
        mask = create_causal_mask(model.config, embeddings, None, None, position_ids=positions)
        mask[:, :, :5, :5] = True
        found.append((mask.clone(), model(ids, mask, positions).logits))
    assert_close(found[1], found[0], **CLOSE)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_repeats_the_dropout(use_reentrant):
    model = pair("gemma2", **SIZES, attention_dropout=0.3)[1].train()
    batch = DataCollatorWithFlattening()([{"input_ids": text} for text in TEXTS])

    def step(seed):
        torch.manual_seed(seed)
        model.zero_grad()
        model(**batch, use_cache=False).loss.backward()
        return torch.cat([x.grad.flatten() for x in model.parameters()])

    plain = step(0)
    assert not torch.allclose(plain, step(1), **CLOSE)
    model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    assert_close(step(0), plain, **CLOSE)
