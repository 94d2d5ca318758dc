"""`wootz bench --models`, on tiny models."""

import json
import math
import sys
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
import transformers

import wootz.torch
from wootz._bench.jobs import agreement, built_in, measure
from wootz._bench.jobs.tasks import GRADIENT, Inference
from wootz._cli import main

ENCODER = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1}
ENCODER |= {"num_hidden_layers": 1, "vocab_size": 64}
DECODER = ENCODER | {"num_key_value_heads": 1, "head_dim": 64}
TINY = {
    "llama": DECODER,
    "qwen3_moe": DECODER | {"moe_intermediate_size": 32, "num_experts": 12},
    "bert": ENCODER,
    "vit": ENCODER | {"image_size": 32},
    "whisper": {"d_model": 96, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 1}
    | {"decoder_layers": 1, "max_source_positions": 16},
    "resnet": {"depths": [1, 1], "hidden_sizes": [64, 64], "image_size": 32},
}
MODELS = """
import torch
from torch import nn

def tensor():
    return nn.Sequential(nn.Linear(64, 64), nn.Dropout()), torch.randn(64, 64)

def arguments():
    return nn.CosineSimilarity(), (torch.randn(4, 8), torch.randn(4, 8))

def keywords():
    return nn.Embedding(8, 8), {"input": torch.arange(8)}

def misfit():
    return nn.Linear(8, 8), torch.randn(4, 9)

def no_inputs():
    return nn.Linear(8, 8)

def broken():
    raise KeyError("weights")
"""


@pytest.fixture(autouse=True)
def _quick_and_tiny(monkeypatch, tmp_path):
    monkeypatch.setattr(measure, "ROUNDS", 1)
    monkeypatch.setattr(measure, "TURN_SECONDS", 0)
    for name, recipe in built_in.RECIPES.items():
        config = recipe.architecture.config | TINY[recipe.architecture.model_type]
        tiny = replace(recipe.architecture, config=config, cuts={})
        recipe = replace(recipe, architecture=tiny, size=(2, 16), scaled_size=(2, 16))
        monkeypatch.setitem(built_in.RECIPES, name, recipe)
    (tmp_path / "mine.py").write_text(MODELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for setting in ("benchmark", "allow_tf32"):  # The benchmark sets these for its process.
        monkeypatch.setattr(torch.backends.cudnn, setting, getattr(torch.backends.cudnn, setting))


@pytest.fixture
def bench(device, tmp_path):
    """Returns the exit status, and the rows by name."""

    def run(*arguments):
        where = "gpu" if device == "cuda" else "cpu"
        status = main(["bench", "--device", where, "--json", "out.json", "--models", *arguments])
        rows = json.loads((tmp_path / "out.json").read_text())["jobs"]
        return status, {row["name"]: row for row in rows}

    return run


@contextmanager
def faulty(fault):
    """In place of `enable()`: every linear layer's result goes through `fault`."""

    def hook(module, inputs, output):
        return fault(output) if isinstance(module, torch.nn.Linear) else output

    with torch.nn.modules.module.register_module_forward_hook(hook):
        yield


def test_every_built_in_job_agrees_and_is_timed(bench, device, capsys):
    status, rows = bench("--verbose")
    printed = capsys.readouterr().out
    assert {name: row["failure"] for name, row in rows.items()} == dict.fromkeys(built_in.RECIPES)
    assert status == 0
    for name, row in rows.items():
        assert row["ratio"] == row["seconds"]["stock"] / row["seconds"]["wootz"]
        assert len(row["peak_bytes"]) == (2 if device == "cuda" else 0)
        assert row["report"] in printed
        line = next(line for line in printed.splitlines() if line.startswith(f"{name} "))
        assert line.split()[1:5:3] == [row["dtype"], f"{row['ratio']:.2f}"]
    assert any(row["share_on_wootz"] > 0 for row in rows.values())
    assert rows["bert"]["dtype"] == ("bf16" if device == "cuda" else "f32")
    assert rows["bert-tf32"]["dtype"] == "tf32"
    assert torch.get_float32_matmul_precision() == "highest"


def test_wrong_outputs_are_not_timed(bench, monkeypatch):
    monkeypatch.setattr(wootz.torch, "enable", lambda: faulty(lambda x: 1.2 * x))
    status, rows = bench("--name", "llama-generate", "llama-prefill", "llama-decode", "vit")
    assert (status, len(rows)) == (1, 4)
    for row in rows.values():
        assert "differs from stock's" in row["failure"]
        assert (row["seconds"], row["ratio"]) == ({}, None)


def test_wrong_gradients_are_found_behind_a_right_loss(bench, monkeypatch):
    monkeypatch.setattr(wootz.torch, "enable", lambda: faulty(lambda x: 2 * x - x.detach()))
    status, rows = bench("--name", "*-train")
    assert (status, len(rows)) == (1, 5)
    assert all(row["failure"].startswith(GRADIENT) for row in rows.values())


def test_models_from_functions_go_on_after_one_that_fails(bench):
    names = [f"mine.py:{name}" for name in ("misfit", "tensor", "arguments", "keywords")]
    status, rows = bench(*names, "--dtype", "bf16")
    assert status == 1
    assert rows.pop(names[0])["failure"].startswith("stock raised RuntimeError")
    assert [(row["dtype"], row["failure"]) for row in rows.values()] == [("bf16", None)] * 3


def test_saved_models_get_inputs_that_suit_them(bench, device):
    for name in ("llama-generate", "bert", "resnet", "whisper"):
        model = built_in.RECIPES[name].architecture.build("cpu", torch.float32, scaled=True)
        model.save_pretrained(name)
    status, rows = bench("llama-generate", "bert", "resnet", "whisper")
    assert status == 0
    endings = ["16 new tokens", "x512" if device == "cuda" else "x128", "x3x32x32", "x64"]
    assert all(map(str.endswith, [row["description"] for row in rows.values()], endings))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--verbose", "--verbose needs --models"),
        ("--models --name gpt", "no job matches 'gpt'; choose from llama-generate"),
        ("--models --plot a.png", "does not go with --plot"),
        ("--models mine.py:tensor --name bert", "--name picks from the built-in jobs"),
        ("--models mine.py", "write FILE.py:FUNCTION"),
        ("--models other.py:build", "there is no file other.py"),
        ("--models mine.py:build", "mine.py has no function build"),
        ("--models mine.py:broken", "mine.py:broken raised KeyError: 'weights'"),
        ("--models mine.py:no_inputs", "and returned Linear"),
        ("--models .", "neither a folder with a usable config.json"),
        ("--models weightless", "cannot load the weights of weightless"),
    ],
)
def test_bad_requests(arguments, message, capsys):
    transformers.BertConfig(**ENCODER).save_pretrained("weightless")
    assert main(["bench", "--device", "cpu", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("actual", "expected", "share"),
    [
        ([3, 5], [3, 4], 0.2),
        ([3, 5, -math.inf], [3, 4, -math.inf], 0.2),
        ([0], [0], 0),
        ([1], [0], math.inf),
        ([math.nan], [1], math.inf),
        ([1], [1, 1], math.inf),
    ],
)
def test_difference(actual, expected, share):
    found = agreement.difference(torch.tensor(actual), torch.tensor(expected))
    assert found == pytest.approx(share)


def test_a_model_that_magnifies_rounding_is_judged_by_a_wider_type():
    class Cancels(torch.nn.Module):
        def forward(self, x):
            return (x + 100) - 100

    x = torch.randn(1000, generator=torch.Generator().manual_seed(0)).bfloat16()
    task = Inference(Cancels(), (x,))
    stock = task.results(task.step)
    difference, complaint = agreement.compare(task, {"output 0": x}, stock, "bf16")
    assert difference > agreement.TOLERANCES["bf16"]
    assert complaint is None
    assert "differs" in agreement.compare(task, {"output 0": 1.5 * x}, stock, "bf16")[1]
