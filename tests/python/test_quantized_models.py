"""`wootz.torch.quantize`, and what is then done with the model: saving, moving, training."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import wootz.torch

CHECKPOINTS = Path(__file__).parents[1] / "checkpoints"
SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64, "pad_token_id": 0}
SIZES |= {"initializer_range": 0.1}
ROUTED = {"num_experts_per_tok": 2, "num_local_experts": 3}
MODELS = {
    "llama": {"tie_word_embeddings": True, "rope_theta": 50.0, "attention_bias": True},
    "gemma": {},
    "gpt2": {"bos_token_id": 1, "eos_token_id": 1},
    "qwen3_moe": {"num_experts_per_tok": 2, "num_experts": 3, "moe_intermediate_size": 64},
    "mamba": {"time_step_rank": 64},
    "mixtral": ROUTED,
    "gpt_oss": ROUTED,
}
TOKENS = torch.tensor([[3, 1, 4, 15, 9, 26, 5, 30]])


def build(kind, device="cpu", **sizes):
    config = transformers.AutoConfig.for_model(kind, **SIZES | MODELS[kind] | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.1)
    return model.to(device).eval()


def logits(model):
    return model(TOKENS.to(model.device)).logits


def rounded_twin(model, plain):
    """`plain`, with the rounding of each weight that `model` holds quantized."""
    left = dict(model.named_parameters())
    for name, weight in plain.named_parameters():
        module = plain.get_submodule(name.rpartition(".")[0])
        if name not in left:
            is_transposed = getattr(module, "is_transposed", type(module).__name__ == "Conv1D")
            rows = weight.data.mT if is_transposed else weight.data
            rows.copy_(wootz.dequantize(*wootz.quantize(rows)))
    return plain


@pytest.mark.parametrize("kind", MODELS)
def test_it_equals_the_model_with_rounded_weights(device, kind):
    plain = build(kind, device)
    model = copy.deepcopy(plain)
    assert wootz.torch.quantize(model) is model
    assert model.get_memory_footprint() < plain.get_memory_footprint() / (
        1 if kind in ("gpt2", "mamba") else 4
    )
    results = [logits(each) for each in (model, rounded_twin(model, plain))]
    assert_close(*results, atol=1e-4, rtol=1e-4)
    norm = next(name for name, _ in model.named_parameters() if "norm" in name or "ln_" in name)
    gradients = [
        torch.autograd.grad(y.square().mean(), each.get_parameter(norm))
        for y, each in zip(results, (model, plain), strict=True)
    ]
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", MODELS)
def test_it_is_saved_and_loaded_again(tmp_path, kind):
    model = wootz.torch.quantize(build(kind), skip="*.1")
    wootz.torch.quantize(model, mode="mxfp4")
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    loaded = wootz.torch.from_pretrained(tmp_path)
    assert not hasattr(model.config, "quantization_config")
    assert torch.equal(logits(loaded), logits(model))
    loaded.save_pretrained(tmp_path, max_shard_size="20KB")  # Over the files that it maps.
    assert torch.equal(logits(wootz.torch.from_pretrained(tmp_path)), logits(loaded))


@pytest.mark.parametrize("mode", ["affine", "fp8"])
def test_weights_that_are_not_at_hand_are_not_saved(tmp_path, mode):
    model = wootz.torch.quantize(build("mixtral"), mode=mode)
    state = {key: x for key, x in model.state_dict().items() if "1.self_attn.q_proj.s" not in key}
    with pytest.raises(ValueError, match=r"state_dict lacks .*1\.self_attn\.q_proj\.scales"):
        model.save_pretrained(tmp_path, state_dict=state)
    pytest.importorskip("accelerate").cpu_offload(
        model.model.layers[1], torch.device("cpu"), offload_buffers=True
    )
    with pytest.raises(ValueError, match=r"layers\.1\..* is offloaded"):
        model.save_pretrained(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("source", ["llama", "qwen3_moe", "mixtral", "gpt_oss", "awq"])
def test_mlx_lm_reads_what_is_saved(tmp_path, source):
    mx, mlx_lm = pytest.importorskip("mlx.core"), pytest.importorskip("mlx_lm")
    if source in MODELS:
        model = wootz.torch.quantize(build(source), bits=3, group_size=32, skip="*.1")
        wootz.torch.quantize(model, mode="nvfp4")
    else:
        model = wootz.torch.from_pretrained(CHECKPOINTS / source, dtype=torch.float32)
    model.save_pretrained(tmp_path)
    theirs, _ = mlx_lm.utils.load_model(tmp_path)
    theirs.set_dtype(mx.float32)
    expected = np.array(theirs(mx.array(TOKENS.numpy())))
    assert_close(logits(model).detach().numpy(), expected, atol=2e-3, rtol=2e-3)


def test_it_stays_tied_when_it_is_copied_cast_and_moved(device):
    model = wootz.torch.quantize(build("llama"))
    expected = logits(model)
    model.tie_weights()
    moved = pickle.loads(pickle.dumps(copy.deepcopy(model))).to(device, torch.bfloat16)
    assert moved.lm_head.weight is moved.model.embed_tokens.weight
    assert (moved.dtype, moved.lm_head.scales.dtype) == (torch.bfloat16, torch.float32)
    assert_close(logits(moved).cpu(), expected.bfloat16(), atol=0.15, rtol=0)


@pytest.mark.parametrize("mode", ["affine", "fp8"])
def test_peft_trains_lora_over_it(device, tmp_path, mode):
    peft = pytest.importorskip("peft")
    base = wootz.torch.quantize(build("llama", device), mode=mode)
    config = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
    model, ids = peft.get_peft_model(copy.deepcopy(base), config), TOKENS.to(device)
    optimizer = torch.optim.Adam([x for x in model.parameters() if x.requires_grad], 0.01)
    losses = []
    for _ in range(8):
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    model.save_pretrained(tmp_path)
    assert_close(logits(peft.PeftModel.from_pretrained(base, tmp_path)), logits(model))


def test_it_compiles_whole():
    model = wootz.torch.quantize(build("qwen3_moe"))
    torch.compiler.reset()
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=True, backend="eager")
        assert_close(compiled(TOKENS, use_cache=False).logits, logits(model))


def test_any_module_keeps_its_hooks_and_what_cannot_be_converted():
    encoder = nn.TransformerEncoderLayer(64, 1, 64)
    model = nn.Sequential(nn.Embedding(9, 64), encoder, nn.Linear(64, 40), nn.Linear(40, 8))
    calls = []
    model[2].register_forward_hook(lambda *_: calls.append(1))
    with pytest.warns(UserWarning, match=r"1 layers stay as they are.*the first is 3"):
        wootz.torch.quantize(model)
    assert model(torch.tensor([1, 2])).shape == (2, 8)
    assert calls == [1]
    assert [name for name, _ in model.named_buffers() if "weight" in name] == [
        "0.weight",
        "2.weight",
    ]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bits": 7}, ValueError, "bits is 7"),
        ({"mode": "fp4"}, ValueError, "mode is 'fp4'"),
        ({"skip": ["head"]}, ValueError, "skip has 'head', which is the name of no module"),
        ({"group_size": 128}, ValueError, "the model has no linear layer"),
        ({}, TypeError, "1.weight is a Parameter of torch.float64"),
    ],
)
def test_a_refusal_changes_nothing(options, error, message):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64).double())
    with pytest.raises(error, match=f"^quantize: {message}"):
        wootz.torch.quantize(model, **options)
    assert list(model.buffers()) == []
