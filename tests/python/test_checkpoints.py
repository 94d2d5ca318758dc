"""`wootz.torch.from_pretrained`, on what tests/checkpoints/make.py got from the formats' makers."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import wootz.torch
from quantized_reference import codes_of, words_of
from wootz._torch.quantized.layers import install
from wootz._torch.quantized.packed import Format, Packed

ROOT = Path(__file__).parents[1] / "checkpoints"
NAMES = sorted(path.parent.name for path in ROOT.glob("*/config.json"))
TOKENS = [[3, 1, 4, 15, 9, 26, 5, 30]]
DOWN = "model.layers.0.mlp.down_proj"
EXPERTS = "model.layers.0.mlp.experts"


def load(folder, device="cpu", **options):
    return wootz.torch.from_pretrained(folder, dtype=torch.float32, **options).to(device)


@torch.no_grad()
def logits(model):
    return model(torch.tensor(TOKENS, device=model.device)).logits.float().cpu().numpy()


def assert_as_its_maker(model, name, tolerance=0.01):
    """Some makers round the decoded weights to 16 bits."""
    expected = np.load(ROOT / name / "logits.npy")
    assert np.linalg.norm(logits(model) - expected) < tolerance * np.linalg.norm(expected)


@pytest.fixture
def edited(tmp_path):
    """A copy of a checkpoint, with other settings and other tensors. None removes a tensor."""

    def edit(name, change=lambda tensors: {}, **settings):
        config = json.loads((ROOT / name / "config.json").read_text())
        config["quantization_config"] |= settings
        (tmp_path / "config.json").write_text(json.dumps(config))
        tensors = load_file(ROOT / name / "model.safetensors")
        tensors |= change(tensors) if callable(change) else change
        kept = {key: x.clone().contiguous() for key, x in tensors.items() if x is not None}
        save_file(kept, tmp_path / "model.safetensors")
        return tmp_path

    return edit


def words(codes, bits=4):
    return torch.tensor(words_of(codes, bits).view(np.int32))


@pytest.mark.parametrize("name", NAMES)
def test_it_computes_what_its_maker_does_and_stays_quantized(device, name):
    model = load(ROOT / name, device)
    assert_as_its_maker(model, name, 1e-3 if name.startswith(("mlx", "gpt-")) else 0.01)
    kept = [key for key, _ in model.named_parameters() if key.endswith(("proj", "proj.weight"))]
    assert len(kept) == 8 * (name == "gpt-oss")  # Its attention is not quantized.


@pytest.mark.parametrize(
    "name", ["mlx-tied", "ct-int4-mixtral", "gptq-3-bits", "awq", "gpt-oss", "fp8"]
)
def test_loading_makes_no_float_copy_of_a_quantized_weight(name):
    shapes = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            tensors = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
            floats = [x for x in tensors if x.is_floating_point() and x.itemsize > 1]
            shapes.update(x.numel() for x in floats if not x.is_meta)
            return result

    with Watch():
        model = wootz.torch.from_pretrained(ROOT / name)
    assert max(shapes) <= max(x.numel() for x in [*model.parameters(), torch.empty(1024)])
    assert_as_its_maker(model, name, 0.05)  # In its own 16-bit type.


def test_options_reach_transformers(edited, device):
    pytest.importorskip("accelerate")
    folder = edited("mlx-tied")
    transformers.GenerationConfig(max_new_tokens=3, pad_token_id=0).save_pretrained(folder)
    model = load(folder, device, device_map=device, attn_implementation="wootz", use_cache=False)
    assert (model.config._attn_implementation, model.config.use_cache) == ("wootz", False)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.generate(torch.tensor(TOKENS, device=device)).shape == (1, 11)


def test_shards(tmp_path):
    shutil.copy(ROOT / "ct-int4-mixtral/config.json", tmp_path)
    tensors = load_file(ROOT / "ct-int4-mixtral/model.safetensors")
    files = {key: f"part{i % 3}.safetensors" for i, key in enumerate(tensors)}
    for file in set(files.values()):
        save_file({key: tensors[key] for key in files if files[key] == file}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert_as_its_maker(load(tmp_path), "ct-int4-mixtral")
    (tmp_path / "part1.safetensors").write_bytes((tmp_path / "part1.safetensors").read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"part1\.safetensors is damaged"):
        load(tmp_path)
    (tmp_path / "part0.safetensors").unlink()
    with pytest.raises(ValueError, match=r"it has no part0\.safetensors"):
        load(tmp_path)


@pytest.mark.parametrize("shard", ["1GB", "20KB"])
def test_a_variant_has_files_of_its_own(tmp_path, shard):
    model = load(ROOT / "awq")
    model.save_pretrained(tmp_path, max_shard_size=shard)
    model.model.norm.weight.data *= -1
    model.save_pretrained(tmp_path, max_shard_size=shard, variant="other")
    assert_close(logits(load(tmp_path, variant="other")), logits(model))
    assert_close(logits(load(tmp_path)), -logits(model))
    with pytest.raises(ValueError, match=r"it has no model\.absent\.safetensors"):
        load(tmp_path, variant="absent")


def test_an_adapter_beside_the_weights_is_not_dropped_in_silence(edited):
    folder = edited("awq")
    save_file({}, folder / "adapter_model.safetensors")
    with pytest.warns(UserWarning, match="holds an adapter, which is not applied") as caught:
        load(folder)
    assert __file__ in [each.filename for each in caught]


def test_an_embedding_in_another_order(device):
    table, order = torch.randn(96, 64), torch.randperm(64)
    packed = replace(Packed.of(table[:, order], Format(32, 8)), order=order)
    layer, ids = torch.nn.Embedding(96, 64), torch.tensor([[5, 0, 95]])
    install(layer, "weight", packed)
    assert_close(layer.to(device)(ids.to(device)).cpu(), table[ids], atol=0.03, rtol=0)


def rows_of_down_proj(folder, device):
    """Its `(N, K)` values, as its products show them."""
    layer = load(folder, device).get_submodule(DOWN)
    return layer(torch.eye(layer.in_features, device=device)).T.cpu()


def test_desc_act(edited, device):
    rng = np.random.default_rng(0)
    codes, zeros = rng.integers(8, size=(64, 128)), rng.integers(1, 8, size=(4, 64))
    scales, groups = torch.randn(4, 64).half(), rng.permutation(128) // 32
    layer = {"qweight": words(codes, 3).T, "qzeros": words(zeros - 1, 3), "scales": scales}
    layer["g_idx"] = torch.tensor(groups).int()
    folder = edited("gptq-3-bits", {f"{DOWN}.{key}": x for key, x in layer.items()})
    expected = torch.tensor(codes - zeros[groups].T) * scales[groups].T.float()
    assert_close(rows_of_down_proj(folder, device), expected)


def test_experts_with_orders_of_their_own(edited):
    """Each layer's inputs are shuffled, and so is the gate's, apart from the value's."""
    name, rng = "ct-int4-mixtral", np.random.default_rng(0)

    def shuffle(tensors):
        changed = {}
        for key in [key for key in tensors if key.endswith("weight_packed")]:
            prefix, groups = key.removesuffix("_packed"), torch.tensor(rng.permutation(64) // 32)
            changed[f"{prefix}_scale"] = tensors[f"{prefix}_scale"].repeat(1, 2)
            changed[f"{prefix}_g_idx"] = groups.int()
        return changed

    weights = {"num_bits": 4, "strategy": "group", "group_size": 32, "actorder": "group"}
    model = load(edited(name, shuffle, config_groups={"all": {"weights": weights}}))
    assert len(model.get_submodule(f"{EXPERTS}.gate_up_proj")) == 2
    assert_as_its_maker(model, name)
    with pytest.raises(ValueError, match="q_proj has reordered inputs, which MLX's format cannot"):
        model.save_pretrained(ROOT / "never")
    assert not (ROOT / "never").exists()


@pytest.mark.parametrize(("version", "value"), [("gptq", 1.0), ("gptq_v2", 1.5)])
def test_two_versions_of_gptq(edited, device, version, value):
    layer = {"qweight": words(np.full((64, 128), 10)).T, "qzeros": words(np.full((1, 64), 7))}
    layer["scales"] = torch.full((1, 64), 0.5).half()
    tensors = {f"{DOWN}.{key}": x for key, x in layer.items()}
    folder = edited("gptq-rows", tensors, checkpoint_format=version)
    assert_close(rows_of_down_proj(folder, device), torch.full((64, 128), value))


def test_a_zero_point_of_0_in_awq(edited, device):
    zeros = np.tile([0, 15, 0, 8], (2, 16)).reshape(2, 8, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
    layer = {"qweight": words(np.full((128, 64), 5)), "qzeros": words(zeros.reshape(2, 64))}
    layer["scales"] = torch.full((2, 64), 0.25).half()
    values = rows_of_down_proj(edited("awq", {f"{DOWN}.{k}": x for k, x in layer.items()}), device)
    assert_close(
        values, torch.tensor([1.25, -2.5, 1.25, -0.75]).repeat(16)[:, None].expand(-1, 128)
    )


def test_a_short_last_group_in_a_layer_that_differs(edited, device):
    def widen(tensors):
        changed = {f"{DOWN}.qweight": words(np.full((64, 320), 9)).T, f"{DOWN}.g_idx": None}
        changed[f"{DOWN}.qzeros"] = words(np.full((3, 64), 7))
        changed[f"{DOWN}.scales"] = torch.tensor([[1.0], [2], [4]]).repeat(1, 64).half()
        for key in [key for key in tensors if "gate_proj" in key or "up_proj" in key]:
            changed[key] = None
            changed[key.rpartition(".")[0] + ".weight"] = torch.zeros(320, 64)
        return changed

    folder = edited("gptq-rows", widen, dynamic={r"+:.*down_proj": {"group_size": 128}})
    layer = load(folder, device, intermediate_size=320).get_submodule(DOWN)
    assert layer(torch.ones(320, device=device)).tolist() == [640] * 64


def test_zero_points_keep_their_float32_biases_when_the_model_is_cast():
    model = load(ROOT / "awq")
    layer, stored = model.get_submodule(DOWN), load_file(ROOT / "awq/model.safetensors")
    zeros = codes_of(stored[f"{DOWN}.qzeros"].numpy(), 4)[:, 0]
    model.bfloat16()
    assert layer.biases[0].tolist() == (-zeros * stored[f"{DOWN}.scales"][:, 0].numpy()).tolist()


def test_fused_experts_are_cut_inside_a_block_of_scales(edited, device, tmp_path):
    def fuse(tensors):
        changed = {key: None for key in tensors if key.startswith(EXPERTS)}
        for name, shape in ("gate_up", (3, 320, 128)), ("down", (3, 128, 160)):
            changed[f"{EXPERTS}.{name}_proj"] = torch.ones(shape).to(torch.float8_e4m3fn)
        changed[f"{EXPERTS}.gate_up_proj_scale_inv"] = torch.tensor([[[1.0], [2], [3]]] * 3)
        return changed | {f"{EXPERTS}.down_proj_scale_inv": torch.ones(3, 1, 2).bfloat16()}

    model = load(edited("fp8-qwen3-moe", fuse), device, moe_intermediate_size=160)
    model.save_pretrained(tmp_path / "saved")
    x, ids = torch.ones(1, 1, 128, device=device), torch.tensor([2], device=device)
    for each in model, load(tmp_path / "saved", device):
        _, value = each.get_submodule(f"{EXPERTS}.gate_up_proj")(x, ids, None).chunk(2, -1)
        assert value.flatten().tolist() == [256] * 96 + [384] * 64


def test_fp8_with_one_static_scale_for_each_tensor(edited):
    def widen(tensors):
        changed = {}
        for key in [key for key in tensors if key.endswith("weight_scale")]:
            changed[key] = tensors[key][0]
            changed[key.replace("weight_scale", "input_scale")] = torch.ones(())
        return changed

    name = "ct-fp8-weights-mixtral"
    assert_as_its_maker(load(edited(name, widen, quant_method="fp8")), name)


def test_layers_that_transformers_ignores_may_be_quantized(edited, monkeypatch):
    monkeypatch.setattr(transformers.LlamaModel, "_keys_to_ignore_on_load_unexpected", ["layers.1"])
    folder = edited("fp8", lambda all: {k.replace(".0.", ".1."): x for k, x in all.items()})
    assert_as_its_maker(load(folder), "fp8")


def test_activations_are_rounded_on_request_and_not_for_a_checkpoint_of_weights(device):
    name, x = "ct-fp8-weights-mixtral", torch.randn(70, 64, device=device)
    layers = [
        load(ROOT / name, device, quantize_activations=choice).model.layers[0].self_attn.q_proj
        for choice in (None, False, True)
    ]
    by_default, never, always = (layer(x) for layer in layers)
    assert by_default.equal(never)
    assert 0.01 < (always - never).norm() / never.norm() < 0.05


ZEROS = torch.zeros(64, 3)
GROUP = {"all": {"weights": {"num_bits": 4, "strategy": "block"}}}


@pytest.mark.parametrize(
    ("name", "tensors", "settings", "message"),
    [
        ("awq", {}, {"quant_method": "hqq"}, "quantization_config.quant_method is 'hqq'"),
        ("awq", {}, {"version": "gemv"}, "version is 'gemv'"),
        ("awq", {}, {"group_size": 16}, "group_size is 16"),
        ("awq", {}, {"bits": "4"}, "bits is '4'"),
        ("awq", {f"{DOWN}.qzeros": None}, {}, f"{DOWN}.qzeros is missing"),
        ("awq", {f"{DOWN}.bias": torch.ones(64)}, {}, f"{DOWN}.weight comes with a bias"),
        ("awq", {"model.norm.weight": None}, {}, "model.norm.weight is missing"),
        ("awq", {"model.norm.weight": ZEROS}, {}, r"model.norm.weight has shape \(64, 3\)"),
        ("awq", {"model.extra.qweight": ZEROS}, {}, "model.extra is quantized, but"),
        ("gptq-rows", {}, {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        ("gptq-rows", {}, {"bits": 8}, r"qweight has shape \(16, 64\), but config.json calls"),
        ("gptq-rows", {f"{DOWN}.g_idx": torch.ones(128).int()}, {}, "g_idx names a group outside"),
        ("gptq-3-bits", {f"{DOWN}.g_idx": None}, {"desc_act": True}, "g_idx is missing"),
        ("ct-int4", {}, {"config_groups": GROUP}, "all.weights.strategy is 'block'"),
        ("ct-int4", {}, {"transform_config": {"u": 1}}, "transform_config is"),
        ("ct-int4-zeros", {f"{DOWN}.weight_zero_point": None}, {}, "weight_zero_point is missing"),
        ("ct-mxfp4", {f"{DOWN}.weight_scale": torch.ones(64, 4)}, {}, "has type torch.float32"),
        ("fp8", {}, {"weight_block_size": [64, 64]}, r"weight_block_size is \[64, 64\]"),
        ("fp8", {}, {"fmt": "e5m2"}, "fmt is 'e5m2'"),
        ("fp8", {f"{DOWN}.weight_scale_inv": None}, {}, "weight has type torch.float8_e4m3fn"),
        ("fp8", {f"{DOWN}.weight_scale_inv": ZEROS}, {}, r"scale_inv has shape \(64, 3\)"),
        ("ct-fp8-blocks", {f"{DOWN}.weight": None}, {}, f"{DOWN}.weight is missing"),
        ("mlx-mixed", {f"{DOWN}.biases": None}, {}, f"{DOWN}.biases is missing"),
        ("mlx-nvfp4", {f"{DOWN}.scales": None}, {}, f"{DOWN}.weight has shape"),
        ("gpt-oss", {f"{EXPERTS}.down_proj_scales": ZEROS}, {}, "down_proj_scales has shape"),
    ],
)
def test_a_bad_checkpoint_names_its_fault(edited, name, tensors, settings, message):
    with pytest.raises(ValueError, match=f"^from_pretrained: cannot load .*{message}"):
        load(edited(name, tensors, **settings))


def test_a_missing_expert_is_named(edited):
    folder = edited("ct-nvfp4-qwen3-moe", lambda all: {k: None for k in all if ".1.up_proj" in k})
    with pytest.raises(ValueError, match=f"part of expert 1 of {EXPERTS}.gate_up_proj is missing"):
        load(folder)


def test_an_ordinary_checkpoint_is_refused(tmp_path):
    transformers.LlamaConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="has no quantization_config"):
        load(tmp_path)
