"""The survey of real models' convolutions, in bench/."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

BENCH = Path(__file__).parents[2] / "bench"


@pytest.fixture
def survey(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return import_module("survey_convolutions")


def test_every_listed_layer_makes_valid_calls(survey):
    layers = survey.read_layers()
    assert len({layer.model for layer in layers}) > 36
    for layer in (each.within(1e9) for each in layers):
        call = survey.convolution(layer, "first", "forward").make(
            lambda *shape: torch.empty(shape, device="meta")
        )
        assert call().shape == (layer.batch, layer.filters, *layer.out_size)


def test_a_run_checks_and_times_both_layouts_and_directions(tmp_path):
    path = tmp_path / "times.json"
    command = [sys.executable, BENCH / "survey_convolutions.py", "cpu", "--match", "stft_16"]
    printed = subprocess.check_output([*command, "--json", path], text=True)
    rows = json.loads(path.read_text())
    assert len({(row["layer"], row["layout"], row["direction"]) for row in rows}) == 8
    assert all(row["ratio"] == row["pytorch"] / row["wootz"] for row in rows)
    assert "under 0.7" in printed


def test_a_call_that_wootz_refuses_or_gets_wrong_has_a_fault(survey):
    fault, a = import_module("beside_pytorch").fault, torch.randn(8, 8)
    assert fault(lambda: a @ a, "f32") is None
    assert fault(lambda: a.double() @ a.double(), "f32").startswith("left to PyTorch")
    assert "differs from PyTorch's" in fault(lambda: a @ torch.randn(8, 8), "f32")
