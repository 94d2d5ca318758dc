"""The Python examples. scripts/test builds and runs the C++ one."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(example, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def minilm_folder():
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.txt"]
    try:
        return snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files)
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_minilm_agrees_with_pytorch(minilm_folder, device):
    done = run("minilm.py", "--model", minilm_folder, "--device", device)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "37 linear layers, 6 with fused GELU" in done.stdout
    assert "Embeddings agree" in done.stdout


def test_minilm_notices_a_wrong_layer(minilm_folder, monkeypatch, capsys):
    import wootz

    addmm = wootz.addmm
    monkeypatch.setattr(wootz, "addmm", lambda *arrays, activation: addmm(*arrays))
    monkeypatch.setattr(sys, "argv", ["minilm.py", "--model", minilm_folder, "--device", "cpu"])
    assert runpy.run_path(str(EXAMPLES / "minilm.py"))["main"]() == 1
    assert "DIFFER" in capsys.readouterr().out


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_pruning_more_blocks_gives_more_error(minilm_folder, device, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["pruned", "--model", minilm_folder, "--device", device])
    assert runpy.run_path(str(EXAMPLES / "pruned_layer.py"))["main"]() == 0
    errors = [float(x) for x in re.findall(r"% +([\d.]+)%", capsys.readouterr().out)]
    assert len(errors) == 5
    assert errors == sorted(set(errors))
    assert errors[0] < 0.2


@pytest.fixture(scope="module")
def resnet_weights():
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def run_resnet(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["resnet18.py", *arguments])
    return runpy.run_path(str(EXAMPLES / "resnet18.py"))["main"]()


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_resnet_agrees_with_pytorch(resnet_weights, device, monkeypatch, capsys):
    assert run_resnet(monkeypatch, "--weights", resnet_weights, "--device", device) == 0
    output = capsys.readouterr().out
    assert "20 convolutions, 9 with fused ReLU" in output
    assert "ImageNet class 457" in output.splitlines()[1]  # A bow tie.
    assert "Logits agree" in output


def test_resnet_notices_a_wrong_layer(resnet_weights, monkeypatch, capsys):
    import wootz

    conv2d = wootz.conv2d
    monkeypatch.setattr(
        wootz, "conv2d", lambda x, w, *args, **kw: conv2d(x, w.flip(1), *args, **kw)
    )
    assert run_resnet(monkeypatch, "--weights", resnet_weights, "--device", "cpu") == 1
    assert "DIFFER" in capsys.readouterr().out


@pytest.mark.parametrize(("option", "message"), [("--image", "read"), ("--weights", "load")])
def test_resnet_names_a_file_of_the_wrong_kind(option, message, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run_resnet(monkeypatch, option, __file__)
    assert f"cannot {message} {__file__}" in capsys.readouterr().err


def finetune_resnet(monkeypatch, weights, device):
    monkeypatch.syspath_prepend(EXAMPLES)
    arguments = ["--weights", weights, "--device", device, "--steps", "8", "--batch", "8"]
    monkeypatch.setattr(sys, "argv", ["finetune_resnet.py", *arguments])
    return runpy.run_path(str(EXAMPLES / "finetune_resnet.py"))["main"]()


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_resnet_learns_with_pytorchs_loss(resnet_weights, device, monkeypatch, capsys):
    assert finetune_resnet(monkeypatch, resnet_weights, device) == 0
    losses = [float(line.split()[2]) for line in capsys.readouterr().out.splitlines()[1:-1]]
    assert len(losses) == 8
    assert losses[-1] < 0.9 * losses[0]


def test_finetuning_notices_a_lost_gradient(resnet_weights, monkeypatch, capsys):
    import wootz

    conv2d = wootz.conv2d
    monkeypatch.setattr(wootz, "conv2d", lambda x, *args, **kw: conv2d(x.detach(), *args, **kw))
    assert finetune_resnet(monkeypatch, resnet_weights, "cpu") == 1
    assert "DIFFER" in capsys.readouterr().out


def test_the_demonstration_checks_and_times_its_workloads():
    done = run("demo.py")
    assert done.returncode == 0, done.stdout + done.stderr
    for text in ("against float64", "code path", "odd-4k", "bert-bias-gelu", "geometric mean"):
        assert text in done.stdout


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_expert_layer_agrees_with_pytorch(device):
    done = run("expert_layer.py", "--device", device)
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("CUDA graph" in done.stdout) == (device == "gpu")
    assert len(set(re.findall(r"goes to \[.*\]", done.stdout))) == 3
    assert "Results agree" in done.stdout


def test_the_expert_layer_notices_wrong_experts(monkeypatch):
    import wootz

    expert_layer = wootz.expert_layer

    def misrouted(x, ids, *arrays, **options):
        return expert_layer(x, ids.flip(1), *arrays, **options)

    monkeypatch.setattr(wootz, "expert_layer", misrouted)
    assert not runpy.run_path(str(EXAMPLES / "expert_layer.py"))["compare"]("cpu")


def test_smollm2_chats_in_4_bits(device, monkeypatch, capsys):
    from huggingface_hub import snapshot_download

    files = ["*.json", "merges.txt", "model.safetensors"]
    try:
        folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    arguments = ["--model", folder, "--device", device, "--tokens", "8", "--windows", "1"]
    monkeypatch.setattr(sys, "argv", ["chat", *arguments, "What is the capital of France?"])
    assert runpy.run_path(str(EXAMPLES / "quantized_chat.py"))["main"]() == 0
    printed = capsys.readouterr().out
    plain, quantized = ([*map(float, row.split()[1:])] for row in printed.splitlines()[1:3])
    assert quantized[0] < 0.3 * plain[0]
    assert plain[2] < quantized[2] < 2 * plain[2]
    assert "Paris" in printed
