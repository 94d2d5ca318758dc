"""Models whose weights are 8-bit floats: converting, running, training and saving them."""

import copy
import json

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import wootz.torch
from fp8_reference import assert_within_its_terms, decoded
from test_quantized_models import CHECKPOINTS, TOKENS, build, logits

WHOLE_BLOCKS = {"hidden_size": 256, "head_dim": 128, "intermediate_size": 256}
WHOLE_BLOCKS |= {"num_hidden_layers": 1}


def in_fp8(kind, device="cpu", **sizes):
    sizes |= {"moe_intermediate_size": sizes.get("intermediate_size", 64)}
    return wootz.torch.quantize(build(kind, device, **sizes), mode="fp8")


def rounded(x, block):
    return decoded(*wootz.quantize_fp8(x.detach(), block))


@pytest.mark.parametrize("kind", ["llama", "gpt2", "mixtral", "gpt_oss"])
def test_it_equals_the_model_with_rounded_weights(device, kind):
    plain = build(kind, device, intermediate_size=192)
    model = wootz.torch.quantize(copy.deepcopy(plain), mode="fp8")
    left = dict(model.named_parameters())
    assert [name for name in left if name.endswith(("proj", "proj.weight"))] == []
    for name, weight in plain.named_parameters():
        if name not in left:
            module = plain.get_submodule(name.rpartition(".")[0])
            is_transposed = getattr(module, "is_transposed", kind == "gpt2")
            rows = weight.data.mT if is_transposed else weight.data
            for part in rows.chunk(1 + (kind == "mixtral" and "gate_up" in name), -2):
                part.copy_(rounded(part, (128, 128)))
    results = [logits(each) for each in (model, plain)]
    assert_close(*results, atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(y.square().mean(), each.get_input_embeddings().weight)
        for y, each in zip(results, (model, plain), strict=True)
    ]
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("choice", "rows", "trains", "devices_that_round"),
    [
        (None, 32, False, []),
        (None, 33, False, ["cuda"]),
        (False, 33, False, []),
        (True, 2, False, ["cpu", "cuda"]),
        (True, 2, True, []),
    ],
)
def test_when_activations_are_rounded(device, choice, rows, trains, devices_that_round):
    layer = nn.Linear(256, 128, device=device)
    w = rounded(layer.weight, (128, 128)).T
    wootz.torch.quantize(layer, mode="fp8", quantize_activations=choice)
    x = torch.randn(1, rows, 256, device=device, requires_grad=trains)
    used = rounded(x, (1, 128)) if device in devices_that_round else x.double()
    result = layer(x)
    assert result.dtype == torch.float32
    assert_within_its_terms(result, used @ w + layer.bias, used.abs() @ w.abs())
    with torch.autocast(device, torch.float16):
        assert layer(x).dtype == torch.float16


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "mixtral"])
def test_transformers_reads_what_is_saved(tmp_path, kind):
    pytest.importorskip("accelerate")
    model = in_fp8(kind, **WHOLE_BLOCKS)
    model.save_pretrained(tmp_path)
    assert not hasattr(model.config, "quantization_config")
    assert torch.equal(logits(wootz.torch.from_pretrained(tmp_path)), logits(model))
    settings = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    assert settings["modules_to_not_convert"] == ["lm_head"] * (kind == "llama")  # It is tied.
    decoding = transformers.FineGrainedFP8Config(dequantize=True)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=decoding
    )
    assert_close(logits(theirs), logits(model), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("source", ["made", "ct-fp8-blocks", "ct-fp8-weights-mixtral"])
def test_short_blocks_are_saved_and_loaded_again(tmp_path, source):
    if source == "made":
        model = in_fp8("qwen3_moe", intermediate_size=160)
    else:
        model = wootz.torch.from_pretrained(CHECKPOINTS / source, dtype=torch.float32)
    model.save_pretrained(tmp_path)
    assert_close(logits(wootz.torch.from_pretrained(tmp_path)), logits(model))
    assert not any("gate_up" in name for name in load_file(tmp_path / "model.safetensors"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: in_fp8("gpt2"), r"c_attn is stored as \(K, N\)"),
        (lambda: in_fp8("gpt_oss"), r"experts is stored as \(E, K, N\)"),
        (lambda: wootz.torch.quantize(in_fp8("mixtral")), "in fp8 and in another mode"),
        (
            lambda: wootz.torch.from_pretrained(CHECKPOINTS / "ct-fp8-rows-qwen3-moe"),
            "q_proj has scales for each row",
        ),
    ],
)
def test_what_the_format_cannot_hold_is_not_written(tmp_path, make, message):
    with pytest.raises(ValueError, match=f"^save_pretrained: .*{message}"):
        make().save_pretrained(tmp_path / "never")
    assert not (tmp_path / "never").exists()


def test_it_compiles_whole_with_rounded_activations():
    model = wootz.torch.quantize(build("qwen3_moe"), mode="fp8", quantize_activations=True)
    torch.compiler.reset()
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=True, backend="eager")
        assert_close(compiled(TOKENS, use_cache=False).logits, logits(model))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mode": "fp8", "bits": 4}, ValueError, "bits is 4; the mode 'fp8' has only 8"),
        ({"quantize_activations": True}, ValueError, "quantize_activations is True, which needs"),
        ({"mode": "fp8", "quantize_activations": "no"}, TypeError, "quantize_activations is 'no'"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=f"^quantize: {message}"):
        wootz.torch.quantize(nn.Linear(64, 64), **options)
