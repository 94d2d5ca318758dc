"""Pretrained models give the same answers on the CPU with Wootz as without it."""

import runpy
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from threadpoolctl import threadpool_limits
from torch.testing import assert_close

import wootz.torch
from beneath import on_wootz

GREEDY = {"do_sample": False, "max_new_tokens": 10}


@pytest.fixture(autouse=True)
def _one_thread():
    """On a busy machine, the threads of so many small calls would mostly wait for each other."""
    with threadpool_limits(1):
        yield


def download(name):
    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def load(auto, folder):
    return auto.from_pretrained(folder, dtype=torch.float32)


@contextmanager
def moved_to_wootz(model):
    """Every call must run there, whatever this processor's rules say."""
    with on_wootz():
        wootz.torch.accelerate(model).set_attn_implementation("wootz")
        assert model.config._attn_implementation == "wootz"
        yield
    assert {row.reason for row in wootz.torch.report().rows} == {None}


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_the_same_greedy_text_from_a_padded_batch(name):
    folder = download(name)
    model = load(transformers.AutoModelForCausalLM, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    texts = ["Steel is an alloy of iron and carbon, and it is used to", "The capital of France"]
    batch = tokenizer(texts, padding=True, return_tensors="pt")

    def continuations(**options):
        ids = model.generate(**batch, **GREEDY, pad_token_id=tokenizer.pad_token_id, **options)
        return tokenizer.batch_decode(ids[:, batch.input_ids.shape[1] :])

    expected = continuations()
    assert len(expected[0].split()) > 4
    with moved_to_wootz(model):
        assert continuations() == expected
        assert continuations(cache_implementation="static") == expected


@torch.no_grad()
def test_vit_sees_the_same_in_a_photograph():
    model = load(
        transformers.AutoModelForImageClassification, download("google/vit-base-patch16-224")
    )
    image = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((224, 224))
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 127.5 - 1
    expected = model(pixels).logits
    with moved_to_wootz(model):
        logits = model(pixels).logits
        assert_close(logits, expected, rtol=0, atol=1e-3)
        assert model.config.id2label[logits.argmax().item()] == "military uniform"


@torch.no_grad()
def test_whisper_hears_the_same_in_a_melody():
    folder = download("openai/whisper-tiny")
    model = load(transformers.AutoModelForSpeechSeq2Seq, folder)
    pitches = np.repeat([262, 330, 392, 523, 392, 330], 8000)
    sound = 0.3 * np.sin(2 * np.pi * np.cumsum(pitches) / 16000)
    extract = transformers.AutoFeatureExtractor.from_pretrained(folder)
    features = extract(sound, sampling_rate=16000, return_tensors="pt").input_features

    def transcribe():
        options = {"return_dict_in_generate": True, "output_logits": True, "language": "en"}
        output = model.generate(features, **GREEDY, **options)
        return output.sequences, torch.stack(output.logits)

    expected = transcribe()
    with moved_to_wootz(model):
        assert_close(transcribe(), expected, rtol=0, atol=2e-3)


def test_fine_tuning_on_packed_text_follows_stock(tmp_path, monkeypatch, capsys):
    folder, plot = download("HuggingFaceTB/SmolLM2-135M-Instruct"), tmp_path / "loss.svg"
    options = ["--model", folder, "--steps", "2", "--tokens", "160", "--plot", str(plot)]
    monkeypatch.setattr(sys, "argv", ["finetune.py", *options])
    assert runpy.run_path(str(Path(__file__).parents[2] / "examples/finetune.py"))["main"]() == 0
    assert "Losses agree" in capsys.readouterr().out
    assert plot.read_text().startswith("<?xml")
