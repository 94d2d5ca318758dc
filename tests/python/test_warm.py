"""wootz.warm, `wootz warm` and `wootz cache`."""

import os
import re
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM

import wootz
import wootz.torch
from batching import in_batches, prompts, tiny
from harness import in_new_process
from wootz import _core
from wootz._cli import main
from wootz._torch import dispatch
from wootz._torch.hugging_face.support import with_our_experts
from wootz._warm import enabled
from wootz._warm.calls import Call, replay
from wootz._warm.interpolation import calls_at_every_size
from wootz._warm.tracing import describe

SIZES = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "dtype": "bfloat16"}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
MOE = transformers.Qwen3MoeConfig(
    **SIZES, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64
)
GPT2 = transformers.GPT2Config(**SIZES)
SLIDING = transformers.MistralConfig(**SIZES, sliding_window=24)

GENERATE = """
import torch, transformers, wootz.torch

def generate(config, device, sizes, **options):
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="wootz")
    if hasattr(config, "num_experts"):
        model.set_experts_implementation("wootz")
    wootz.torch.accelerate(model).to(device).eval()
    for batch, tokens, padding in sizes:
        ids = torch.randint(2, config.vocab_size, (batch, tokens), device=device)
        mask = torch.ones_like(ids)
        mask[0, :padding] = 0
        model.generate(ids, attention_mask=mask, max_new_tokens=3, **options)
"""


def python(*arguments, cache, **environment):
    environment |= {"WOOTZ_CACHE_DIR": str(cache), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def nvrtc():
    if problem := _core.cuda_info()["nvrtc_problem"]:
        pytest.skip(problem)


@pytest.fixture
def warmed(nvrtc, monkeypatch):
    """The sources that wootz.warm asks for, which are then not compiled."""
    sources = set()
    monkeypatch.setattr(_core, "precompile", lambda source, _: sources.add(source) or True)
    return sources


def sources_of_real_calls(run):
    """What an H100 would load for the calls that `run` makes on the CPU."""
    calls = []

    def noting(function, name, arguments):
        calls.append(describe(name, arguments))
        return function(name, arguments)

    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        for module in _core, dispatch:
            patch.setattr(module, "call", partial(noting, module.call))
        patch.setattr(enabled, "_are_taken", lambda *tensors: True)
        with enabled.as_enabled():
            run()
    return _core.dry_run("h100", lambda: [replay(call) for call in calls])


@pytest.mark.parametrize(
    ("size", "most_runs"),
    [
        (lambda batch, tokens: batch * tokens * (tokens + 1), 100),
        (lambda batch, tokens: batch * min(tokens, 77), 150),
        (lambda batch, tokens: (tokens + batch) // 2, 7 * 200),
    ],
)
def test_a_few_runs_give_the_calls_of_every_size(size, most_runs):
    runs = []

    def trace(batch, tokens):
        runs.append((batch, tokens))
        extra = [Call("addmm", (), (tokens,))] if tokens > 150 else []
        return [Call("matmul", (), (size(batch, tokens), 5)), *extra]

    found = list(calls_at_every_size(trace, 7, 200))
    assert len(runs) <= most_runs
    assert found == [trace(batch, tokens) for batch in range(1, 8) for tokens in range(1, 201)]


@pytest.mark.parametrize(
    ("config", "limits", "sizes"),
    [
        (MOE, {"max_batch": 2}, [(1, 1, 0), (1, 67, 0), (2, 30, 0), (2, 17, 5)]),
        (GPT2, {}, [(1, 3, 0), (1, 64, 1)]),
        (SLIDING, {}, [(1, 10, 0), (1, 23, 0), (1, 50, 0), (1, 33, 2)]),
        (MOE, {"static_cache": True}, [(1, 7, 0), (1, 40, 0), (1, 40, 3)]),
    ],
    ids=["experts", "biases", "sliding window", "static cache"],
)
def test_generation_needs_only_warmed_kernels(config, limits, sizes, warmed, tmp_path):
    config.save_pretrained(tmp_path)
    result = wootz.warm(tmp_path, card="h100", max_tokens=70, **limits)
    assert (result.card, result.kernels) == ("h100", len(warmed))

    exec(GENERATE, script := {})
    static = {"cache_implementation": "static", "max_cache_len": 70}
    options = static if "static_cache" in limits else {}
    needed = sources_of_real_calls(lambda: script["generate"](config, "cpu", sizes, **options))
    assert any("attention" in source for source in needed)
    assert any("GroupRows" in s or "PickMatrices" in s for s in needed) == (config is MOE)
    assert needed <= warmed


@pytest.mark.parametrize("name", ["mlx-qwen3-moe", "awq"])
def test_a_quantized_checkpoint_needs_only_warmed_kernels(name, warmed):
    folder = Path(__file__).parents[1] / "checkpoints" / name
    wootz.warm(folder, card="h100", max_tokens=40)
    model = wootz.torch.from_pretrained(folder, attn_implementation="wootz")
    prompts = [torch.ones(1, tokens, dtype=torch.long) for tokens in (2, 37)]
    needed = sources_of_real_calls(lambda: [model.generate(x, max_new_tokens=3) for x in prompts])
    assert len(needed) > 2
    assert needed <= warmed


@pytest.mark.parametrize("name", ["llama", "gpt_oss", "awq"])
@pytest.mark.parametrize("setting", [nullcontext, wootz.batch_invariant])
def test_continuous_batching_needs_only_warmed_kernels(name, setting, warmed, tmp_path):
    if name == "awq":
        folder = Path(__file__).parents[1] / "checkpoints" / name
    else:
        tiny(name, "cpu", torch.bfloat16).save_pretrained(folder := tmp_path)
    load = wootz.torch.from_pretrained if name == "awq" else AutoModelForCausalLM.from_pretrained
    model = with_our_experts(load(folder, attn_implementation="wootz"))
    texts = [*prompts(model.config.vocab_size), [5] * 600]
    with setting():
        wootz.warm(folder, card="h100", max_tokens=1, step_tokens=100)
        needed = sources_of_real_calls(partial(in_batches, model, texts, max_batch_tokens=100))
    assert any("is_paged = true" in source for source in needed)
    assert needed <= warmed


@pytest.mark.parametrize("choice", [False, True])
def test_an_8_bit_model_gets_the_kernels_of_few_and_of_many_rows(choice, warmed):
    folder = Path(__file__).parents[1] / "checkpoints/fp8-qwen3-moe"
    wootz.warm(folder, card="h100", max_tokens=64)
    model = wootz.torch.from_pretrained(
        folder, attn_implementation="wootz", quantize_activations=choice
    )
    ids = torch.ones(1, 60 if choice else 9, dtype=torch.long)
    needed = sources_of_real_calls(lambda: model(ids))
    assert len(needed) > 2
    assert needed <= warmed


def test_a_module_gets_the_kernels_of_each_size_and_no_others(warmed):
    layers = torch.nn.Conv1d(16, 512, 3, padding=1), torch.nn.Conv1d(512, 64, 1)
    model = wootz.torch.accelerate(torch.nn.Sequential(*layers)).half()

    def inputs(batch, tokens):
        return torch.ones(batch, 16, tokens, dtype=torch.float16)

    wootz.warm(model, inputs, card="h100", max_tokens=150)
    assert warmed == sources_of_real_calls(lambda: [model(inputs(1, n)) for n in range(1, 151)])
    assert model.training
    assert not model[0].weight.is_meta


class Calling(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


def test_every_kind_of_operator_is_planned(warmed):
    def forward(x, ids):
        wootz.matmul(x, x, out=torch.empty_like(x))
        wootz.block_masked_mm(x, x, mask_rhs=x[:1, :1].bool())
        wootz.matmul(x, x, epilogue=wootz.DeviceFunction("return value * by(row);", by=x[0]))
        wootz.segmented_mm(x, x, ids)
        heads = x[None, None]
        output, lse = wootz.scaled_dot_product_attention(heads, heads, heads, return_lse=True)
        wootz.merge_attention([output, output.float()], [lse, lse])

    inputs = {"x": torch.ones(64, 64).half(), "ids": torch.tensor([[0, 9]])}
    wootz.warm(Calling(forward), inputs, card="a100")
    text = "".join(warmed)
    assert all(part in text for part in ("Masked", "by(row)", "PickMatrices", "PortableAttention"))
    assert text.count("wootz_merge_parts") >= 2
    assert "Hopper" not in text


LINEAR = torch.nn.Linear(4, 4)
X = torch.ones(4, 4)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((LINEAR, X), {"card": "h1000"}, "no card 'h1000': use h100, "),
        ((LINEAR, X), {"max_tokens": 8}, "inputs are of one size"),
        ((LINEAR, X), {"dtype": "float16"}, "dtype is for a named model"),
        ((LINEAR, X), {"jobs": 0}, "jobs is 0"),
        ((LINEAR, X[:, :3]), {}, "does not run on meta tensors.*same reduction dim"),
        ((LINEAR,), {"max_tokens": 8}, "pass the inputs of this Linear"),
        ((torch.nn.ReLU(), X), {}, "never calls Wootz"),
        ((Calling(lambda x: x.sum().item()), X), {}, "depends on its weights or its activations"),
        (("./absent",), {"max_tokens": 8}, "'./absent' is neither a folder"),
        (("model",), {}, "max_tokens is None"),
        (("model",), {"max_tokens": 1 << 20, "max_batch": 5}, "at most 4194304"),
        ((3, X), {}, "model is a int"),
    ],
)
def test_a_bad_request_names_its_cause(arguments, options, message, warmed):
    with pytest.raises((TypeError, ValueError), match=message):
        wootz.warm(*arguments, **{"card": "h100"} | options)
    assert not warmed


def test_the_command_warms_a_folder_and_refuses_other_models(warmed, tmp_path, capsys):
    command = ["warm", str(tmp_path), "--card", "l4", "--max-tokens", "2", "--dtype", "f32"]
    transformers.BertConfig(**SIZES, architectures=["BertModel"]).save_pretrained(tmp_path)
    assert main(command) == 0
    assert f"{len(warmed)} kernels for l4" in capsys.readouterr().out
    assert any("using Q = float;" in source for source in warmed)

    transformers.ViTConfig(num_hidden_layers=1, architectures=["ViTModel"]).save_pretrained(
        tmp_path
    )
    assert main(command) == 2
    assert "wootz warm: the inputs of a ViTModel are not known" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ('"vocab_size": 96', '"vocab_size": "64"', "vocab_size"),
        ('"dtype": "bfloat16"', '"torch_dtype": "auto"', "auto"),
        ('"intermediate_size": 192', '"intermediate_size": -1', "negative"),
        ('"hidden_act": "silu"', '"hidden_act": "sliu"', "sliu"),
        ("{", "\ufeff{", "BOM"),
        ("{", "[", "line 2"),
    ],
)
def test_an_edited_config_is_refused_with_its_cause(before, after, cause, warmed, tmp_path, capsys):
    text = SLIDING.to_json_string()
    assert before in text
    (tmp_path / "config.json").write_text(text.replace(before, after, 1))
    assert main(["warm", str(tmp_path), "--card", "l4", "--max-tokens", "2"]) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in (str(tmp_path), "config.json", cause)), message


def test_the_cache_is_shown_and_cleared_of_its_entries_alone(nvrtc, tmp_path):
    cache = partial(python, "-m", "wootz", "cache", cache=tmp_path / "cache")
    assert "Removed 0 kernels" in cache("clear")
    store = "from wootz import _core; _core.precompile('__global__ void k() {}', 'sm_89')"
    python("-c", store, cache=tmp_path / "cache")
    (tmp_path / "cache" / "1.wootz-kernel").write_text("damaged")
    others = {tmp_path / "cache" / name for name in ("notes", "mine.wootz-kernel")}
    for file in others:
        file.write_text("kept")

    shown = cache()
    assert re.search(rf"Kernels +1 \(.*\) for sm_89, by NVRTC {_core.nvrtc_build()}", shown)
    assert re.search(r"Kernels +1 \(.*\) unused: damaged", shown)
    assert "Removed 2 kernels" in cache("clear")
    assert set((tmp_path / "cache").iterdir()) == others


@pytest.mark.gpu
def test_a_server_compiles_nothing_with_a_moved_read_only_cache(tmp_path):
    card = _core.present_card()
    known = {"NVIDIA H100 80GB HBM3": "h100", "NVIDIA H200": "h200"}
    assert card == known.get(torch.cuda.get_device_name(), card)
    MOE.save_pretrained(tmp_path / "model")
    options = tmp_path / "model", "--card", card, "--max-tokens", "300", "--max-batch", "3"
    python("-m", "wootz", "warm", *options, cache=tmp_path / "built", CUDA_VISIBLE_DEVICES="")

    moved = (tmp_path / "built").rename(tmp_path / "moved")
    for entry in moved.iterdir():
        entry.chmod(0o444)
    moved.chmod(0o555)
    serve = f"""{GENERATE}
import sys
from wootz import _core
sizes = [(b, n, p) for b in (1, 2, 3) for n in (1, 9, 32, 77, 200, 297) for p in (0, n // 2)]
generate(transformers.AutoConfig.from_pretrained(sys.argv[1]), "cuda", sizes)
print("compiled", _core.compiled_count(), "loaded", _core.cuda_info()["loaded_kernels"])
"""
    output = python("-c", serve, tmp_path / "model", cache=moved)
    moved.chmod(0o755)
    assert re.search(r"compiled 0 loaded [1-9]", output), output


def stock_model():
    layers = torch.nn.Conv2d(16, 128, 3), torch.nn.Flatten(2), Calling(lambda x: x.permute(2, 0, 1))
    block = torch.nn.TransformerEncoderLayer(128, 2, 256)
    model = torch.nn.Sequential(*layers, block).to(
        torch.bfloat16, memory_format=torch.channels_last
    )
    return model.eval(), torch.randn(2, 18, 18, 16).bfloat16().permute(0, 3, 1, 2)


def test_stock_layers_are_warmed_as_enable_runs_them(warmed):
    model, x = stock_model()
    wootz.warm(model, x, card="h100")
    assert all(part in "".join(warmed) for part in ("kernels/conv/", "Attention", "Gemm"))
    assert warmed == sources_of_real_calls(lambda: model(x))


def compiled_after_warming():
    model, x = stock_model()
    wootz.warm(model, x)
    before = _core.compiled_count()
    with wootz.torch.enable(), torch.no_grad():
        model.cuda()(x.cuda())
    on_wootz = {row.operator for row in wootz.torch.report().rows if row.reason is None}
    return _core.compiled_count() - before, len(on_wootz)


@pytest.mark.gpu
def test_a_warmed_module_compiles_nothing_under_enable(tmp_path):
    compiled, operators = in_new_process(compiled_after_warming, WOOTZ_CACHE_DIR=str(tmp_path))
    assert compiled == 0
    assert operators >= 3 or _core.cuda_info()["devices"][0]["code_path"] != "hopper"
