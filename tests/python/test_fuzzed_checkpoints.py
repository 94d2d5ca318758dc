"""Damaged checkpoints. Each loads as the whole one does, or is refused with its fault named."""

import json
import re
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save

from fuzzing import check_each, seeds
from test_checkpoints import DOWN, NAMES, ROOT, load, logits

CONFIG, GENERATION = "config.json", "generation_config.json"
WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
MISTYPED = [
    None,
    "",
    "4",
    "false",
    -1,
    0,
    1,
    7,
    2**40,
    0.5,
    64.0,
    True,
    False,
    [],
    [0],
    {},
    {"a": 1},
]
DTYPES = [torch.float32, torch.float64, torch.int8, torch.uint8, torch.int32, torch.int64]
DTYPES += [torch.bool, torch.float8_e5m2]
PLAIN_EXPERT = "model.layers.0.block_sparse_moe.experts.1.w2.weight"
SIZES = re.compile(r"(hidden|intermediate|vocab)_size|layers$|heads$|head_dim|experts$")


class Checkpoint:
    def __init__(self, name):
        self.config = json.loads((ROOT / name / CONFIG).read_text())
        self.tensors = load_file(ROOT / name / WHOLE)

    def files(self, shards=1):
        tensors = {key: x.clone().contiguous() for key, x in self.tensors.items()}
        files = {CONFIG: as_json(self.config), GENERATION: as_json({"max_new_tokens": 3})}
        if shards == 1:
            return files | {WHOLE: save(tensors)}
        homes = {key: f"part{i % shards}.safetensors" for i, key in enumerate(tensors)}
        for file in sorted(set(homes.values())):
            files[file] = save({key: x for key, x in tensors.items() if homes[key] == file})
        return files | {INDEX: as_json({"metadata": {}, "weight_map": homes})}


def as_json(value):
    return json.dumps(value, indent=1).encode()


def written(folder, files):
    shutil.rmtree(folder)
    folder.mkdir()
    for file, data in files.items():
        (folder / file).write_bytes(data)
    return folder


def entries(node):
    """Each container with each of its keys, at any depth."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from entries(node[key])


def spoil(rng, node, key, values=MISTYPED):
    if rng.random() < 0.25:
        del node[key]
    else:
        node[key] = rng.choice(values)


# A damage returns the files, and a pattern for what a refusal must name.


def a_quantization_setting(rng, checkpoint):
    settings = {"quantization_config": checkpoint.config.pop("quantization_config")}
    checkpoint.config.pop("quantization", None)
    spoil(rng, *rng.choice(list(entries(settings))), [*MISTYPED, 2, 8, 32, 128, "channel"])
    checkpoint.config |= settings
    return checkpoint.files(), r"quantization_config|config\.json|model\.\w+"


def a_size_or_a_name_of_the_model(rng, checkpoint):
    keys = [*filter(SIZES.search, checkpoint.config), "architectures", "model_type", "dtype"]
    key = rng.choice([*keys, "tie_word_embeddings"])
    spoil(rng, checkpoint.config, key)
    return checkpoint.files(), rf"{key}|config\.json|model\.\w+|lm_head"


def a_tensor(rng, checkpoint):
    tensors = checkpoint.tensors
    key = rng.choice(sorted(tensors))
    x, (layer, _, _) = tensors.pop(key), key.rpartition(".")
    dtype = rng.choice(DTYPES)
    tensors |= rng.choice(
        [
            lambda: {},
            lambda: {key + "_": x},
            lambda: {key: x[: rng.randrange(len(x))]},
            lambda: {key: x[..., :-1]},
            lambda: {key: x[None]},
            lambda: {key: x.flatten()},
            lambda: {key: x.flatten()[0]},
            lambda: {key: x.view(x.shape[::-1])},
            lambda: {key: torch.cat([x, x], rng.choice([0, -1]))},
            lambda: {key: (x.double() if x.is_floating_point() else x.long()).to(dtype)},
        ]
    )()
    return checkpoint.files(), name_of(layer)


def a_whole_layer(rng, checkpoint):
    layer = rng.choice(sorted(checkpoint.tensors)).rpartition(".")[0]
    checkpoint.tensors = {k: x for k, x in checkpoint.tensors.items() if not k.startswith(layer)}
    return checkpoint.files(), name_of(layer)


def name_of(layer):
    """transformers has other names for the experts and their router."""
    return r"mlp|moe" if re.search(r"experts|switch_mlp|moe", layer) else re.escape(layer)


def the_bytes_of_a_file(rng, checkpoint):
    files = checkpoint.files(rng.choice([1, 3]))
    file = rng.choice(sorted(files))
    data = files.pop(file)
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
    choices = [None, b"", b"null", b"[]", b"<html>", pointer, rng.randbytes(64), bytes(len(data))]
    choices += [data[: rng.randrange(len(data))], data + b"\0", rng.randbytes(8) + data[8:]]
    if (damaged := rng.choice(choices)) is not None:
        files[file] = damaged
    return files, re.escape(WHOLE if file == INDEX else file)


def the_header_of_the_tensors(rng, checkpoint):
    files = checkpoint.files()
    end = 8 + int.from_bytes(files[WHOLE][:8], "little")
    header = json.loads(files[WHOLE][8:end])
    spoil(rng, *rng.choice(list(entries(header))), [*MISTYPED, "F4", "F6_E2M3", "C64"])
    text = as_json(header)
    files[WHOLE] = len(text).to_bytes(8, "little") + text + files[WHOLE][end:]
    return files, r"model\.\w+|lm_head"


def the_index(rng, checkpoint):
    files = checkpoint.files(3)
    index = json.loads(files[INDEX])
    node, key = rng.choice([(index, "weight_map"), *rng.sample(list(entries(index)), 3)])
    spoil(rng, node, key, [*MISTYPED, ".", "a\0", CONFIG, "part1.safetensors"])
    return files | {INDEX: as_json(index)}, r"model\.\w+|lm_head|config\.json"


@cache
def whole_logits(name):
    return logits(load(ROOT / name))


def assert_as_the_whole_one(model, name):
    np.testing.assert_allclose(logits(model), whole_logits(name), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "damage",
    [
        a_quantization_setting,
        a_size_or_a_name_of_the_model,
        a_tensor,
        a_whole_layer,
        the_bytes_of_a_file,
        the_header_of_the_tensors,
        the_index,
    ],
)
def test_it_loads_right_or_names_its_fault(tmp_path, damage):
    def check(rng):
        name = rng.choice(NAMES)
        files, culprit = damage(rng, Checkpoint(name))
        try:
            model = load(written(tmp_path, files))
        except ValueError as error:
            message = str(error)
        else:
            return assert_as_the_whole_one(model, name)
        cause = message.removeprefix(f"from_pretrained: cannot load {tmp_path}: ")
        assert cause != message
        assert re.search(culprit, cause), (name, cause)

    check_each(seeds(12), check)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_an_editor_of_windows_has_saved(tmp_path, encoding):
    files = Checkpoint("awq").files(3)
    for file in CONFIG, GENERATION, INDEX:
        files[file] = files[file].decode().replace("\n", "\r\n").encode(encoding)
    model = load(written(tmp_path, files))
    assert_as_the_whole_one(model, "awq")
    assert model.generation_config.max_new_tokens == 3


def test_of_two_tensors_with_one_name_the_index_chooses(tmp_path):
    checkpoint = Checkpoint("awq")
    files = checkpoint.files(3)
    homes = json.loads(files[INDEX])["weight_map"]
    for file in set(homes.values()):
        stale = {key: x * (homes[key] == file) for key, x in checkpoint.tensors.items()}
        files[file] = save(stale)
    assert_as_the_whole_one(load(written(tmp_path, files)), "awq")


def zero_points_of_symmetric_weights(checkpoint):
    del checkpoint.config["quantization_config"]["config_groups"]["group_0"]["weights"]["symmetric"]


def a_bias_of_a_plain_layer(checkpoint):
    checkpoint.tensors["lm_head.bias"] = torch.ones(32)


def scales_of_the_inputs(checkpoint):
    checkpoint.tensors[f"{DOWN}.pre_quant_scale"] = torch.full((128,), 2.0)


def a_missing_tensor_of_terabytes(checkpoint):
    checkpoint.config["vocab_size"] = 2**36
    del checkpoint.tensors["lm_head.weight"], checkpoint.tensors["model.embed_tokens.weight"]


def endless_layers(checkpoint):
    checkpoint.config["num_hidden_layers"] = 10**9


def with_plain_experts(checkpoint):
    for key in [key for key in checkpoint.tensors if ".experts." in key]:
        del checkpoint.tensors[key]
    for expert in range(checkpoint.config["num_local_experts"]):
        for name in "w1", "w2", "w3":
            checkpoint.tensors[PLAIN_EXPERT.replace("1.w2", f"{expert}.{name}")] = torch.ones(
                64, 64
            )
    return checkpoint.tensors


def a_missing_plain_expert(checkpoint):
    del with_plain_experts(checkpoint)[PLAIN_EXPERT]


def a_narrow_plain_expert(checkpoint):
    with_plain_experts(checkpoint)[PLAIN_EXPERT] = torch.ones(64, 32)


def test_plain_experts_beside_quantized_layers(tmp_path):
    with_plain_experts(checkpoint := Checkpoint("ct-int4-mixtral"))
    experts = load(written(tmp_path, checkpoint.files())).model.layers[0].mlp.experts
    assert (experts.gate_up_proj == 1).all()


def words_of_another_layers_width(checkpoint):
    key = "model.layers.0.self_attn.q_proj.weight"
    checkpoint.tensors[key] = torch.cat([checkpoint.tensors[key]] * 2, 1)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("ct-int4-zeros", zero_points_of_symmetric_weights, "weight_zero_point is more than"),
        ("awq", a_bias_of_a_plain_layer, "lm_head.bias is more than"),
        ("awq", scales_of_the_inputs, "pre_quant_scale is more than"),
        ("awq", a_missing_tensor_of_terabytes, "lm_head.weight is missing"),
        ("mlx-qwen3-moe", words_of_another_layers_width, r"q_proj.weight has shape \(64, 16\)"),
        ("ct-int4", endless_layers, "num_hidden_layers is 1000000000"),
        ("ct-int4-mixtral", a_missing_plain_expert, r"down_proj is made of \d tensors"),
        ("ct-int4-mixtral", a_narrow_plain_expert, rf"{PLAIN_EXPERT} has shape \(64, 32\)"),
    ],
)
def test_what_would_load_wrongly_or_never_is_refused(tmp_path, name, damage, message):
    damage(checkpoint := Checkpoint(name))
    with pytest.raises(ValueError, match=message):
        load(written(tmp_path, checkpoint.files()))
