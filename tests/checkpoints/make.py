"""Makes the tiny checkpoints beside this file, with their formats' own tools.

Each folder also gets `logits.npy`: what the maker computes for `TOKENS`, in float32.

    pip install torch==2.11.0 transformers==5.17.0 llmcompressor==0.15.0 auto-round==0.16.1 \\
        gptqmodel==7.6.0 mlx-lm==0.31.1 'mlx[cpu]==0.31.1'
    GPTQMODEL_CPU_WORKERS=2 python tests/checkpoints/make.py [NAME...]
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

TOKENS = [[3, 1, 4, 15, 9, 26, 5, 30]]
SIZES = {"vocab_size": 32, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64}
EXPERTS = {"num_experts_per_tok": 2, "intermediate_size": 64}
MODELS: dict[str, dict[str, Any]] = {
    "llama": {},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3_moe": EXPERTS | {"num_experts": 3, "moe_intermediate_size": 64},
    "mixtral": EXPERTS | {"num_local_experts": 3},
    "gpt_oss": EXPERTS | {"num_local_experts": 3, "num_hidden_layers": 2},
}


def save_original(folder: Path, kind: str, dtype: torch.dtype, **sizes: Any) -> None:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | MODELS[kind] | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, float("norm" in name), 0.1)
    model.save_pretrained(folder)
    words = tokenizers.models.WordLevel({str(i): i for i in range(config.vocab_size)}, "0")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), eos_token="2"
    ).save_pretrained(folder)


def logits_of(model: Any) -> Any:
    with torch.no_grad():
        return model.float()(torch.tensor(TOKENS)).logits.numpy()


def with_mlx(kind: str, original: Path, folder: Path, **options: Any) -> Any:
    import mlx.core as mx
    import mlx_lm

    if kind == "gpt_oss":  # mlx-lm reads it only as it was published.
        as_gpt_oss(original.with_name("plain"), original)
    else:
        save_original(original, kind, torch.bfloat16)
    # mlx-lm reads the settings under the names of transformers 4.
    config = json.loads((original / "config.json").read_text())
    rope = config["rope_parameters"]
    config |= {"rope_theta": rope["rope_theta"], "num_experts": config.get("num_local_experts", 3)}
    config |= {"rope_scaling": rope} if rope["rope_type"] != "default" else {}
    (original / "config.json").write_text(json.dumps(config))
    mlx_lm.convert(str(original), str(folder), quantize=True, **options)
    model, _ = mlx_lm.load(str(folder))
    model.set_dtype(mx.float32)
    return np.array(model(mx.array(TOKENS)))


def mixed_bits(path: str, *_: Any) -> Any:
    return {"bits": 6, "group_size": 32} if "down_proj" in path else "lm_head" not in path


def with_llmcompressor(kind: str, original: Path, folder: Path, scheme: Any, **sizes: Any) -> Any:
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import disable_quantization
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    save_original(original, kind, torch.bfloat16, **sizes)
    model = transformers.AutoModelForCausalLM.from_pretrained(original)
    if isinstance(scheme, str):
        settings = {"targets": "Linear", "scheme": scheme}
    else:
        settings = {"config_groups": {"all": {"targets": ["Linear"], "weights": scheme}}}
    oneshot(model=model, recipe=QuantizationModifier(ignore=["lm_head"], **settings))
    model.save_pretrained(folder, save_compressed=True)
    ModelCompressor.from_pretrained_model(model).decompress_model(model)
    return logits_of(model.apply(disable_quantization))


def with_auto_round(
    format: str, original: Path, folder: Path, inner: int = 128, **options: Any
) -> Any:
    from auto_round import AutoRound

    save_original(original, "llama", torch.float16, intermediate_size=inner)
    rounder = AutoRound(str(original), iters=0, disable_opt_rtn=True, **options)
    model, _ = rounder.quantize()
    rounded = transformers.AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
    rounded.load_state_dict(model.state_dict(), strict=False)
    rounder.save_quantized(str(folder), format=format)
    return logits_of(rounded)


def with_auto_round_in_fp8(kind: str, original: Path, folder: Path, **sizes: Any) -> Any:
    """Its own layers also round their inputs, so transformers decodes the folder."""
    from auto_round import AutoRound

    save_original(original, kind, torch.bfloat16, hidden_size=128, head_dim=128, **sizes)
    rounder = AutoRound(str(original), scheme="FP8_BLOCK", iters=0, disable_opt_rtn=True)
    rounder.quantize_and_save(str(folder), format="fp8")
    made = next(folder.rglob("config.json")).parent
    return logits_of(transformers.AutoModelForCausalLM.from_pretrained(made, dtype=torch.float32))


def with_gptqmodel(format: str, original: Path, folder: Path) -> Any:
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    save_original(original, "llama", torch.float16)
    settings = QuantizeConfig(
        bits=4, group_size=32, desc_act=True, sym=False, format=format, offload_to_disk=False
    )
    model = GPTQModel.load(str(original), settings, device="cpu")
    texts = [{"input_ids": x, "attention_mask": x * 0 + 1} for x in torch.randint(32, (8, 1, 64))]
    model.quantize(texts, backend=BACKEND.TORCH)
    model.save(str(folder))
    loaded = GPTQModel.load(str(folder), device="cpu", backend=BACKEND.TORCH, dtype=torch.float16)
    return logits_of(loaded.model)


def as_gpt_oss(original: Path, folder: Path) -> Any:
    """Its maker is not public. MLX rounds the experts, and transformers reads the folder back."""
    import mlx.core as mx

    save_original(original, "gpt_oss", torch.bfloat16)
    shutil.copytree(original, folder)
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        values = mx.array(tensors.pop(name).mT.float().contiguous().numpy())
        words, scales = map(np.array, mx.quantize(values, mode="mxfp4"))
        tensors[f"{name}_blocks"] = torch.tensor(words.view(np.uint8).reshape(*scales.shape, 16))
        tensors[f"{name}_scales"] = torch.tensor(scales)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    kept = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": kept}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    decoding = transformers.Mxfp4Config(dequantize=True)
    return logits_of(
        transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=decoding)
    )


INT4 = {"num_bits": 4, "strategy": "group", "group_size": 64}
FP8_TENSORS = {"num_bits": 8, "type": "float", "strategy": "tensor"}
RECIPES: dict[str, Callable[[Path, Path], Any]] = {
    "mlx-tied": partial(with_mlx, "qwen2"),
    "mlx-mixed": partial(with_mlx, "llama", quant_predicate=mixed_bits),
    "mlx-nvfp4": partial(with_mlx, "llama", q_mode="nvfp4"),
    "mlx-qwen3-moe": partial(with_mlx, "qwen3_moe"),
    "mlx-mixtral": partial(with_mlx, "mixtral"),
    "mlx-gpt-oss": partial(with_mlx, "gpt_oss", q_bits=8),
    "ct-int4": partial(with_llmcompressor, "qwen2", scheme=INT4),
    "ct-int4-zeros": partial(with_llmcompressor, "llama", scheme=INT4 | {"symmetric": False}),
    "ct-int8-rows": partial(
        with_llmcompressor, "llama", scheme={"num_bits": 8, "strategy": "channel"}
    ),
    "ct-mxfp4": partial(with_llmcompressor, "llama", scheme="MXFP4A16"),
    "ct-nvfp4-qwen3-moe": partial(with_llmcompressor, "qwen3_moe", scheme="NVFP4A16"),
    "ct-int4-mixtral": partial(with_llmcompressor, "mixtral", scheme=INT4),
    "ct-fp8-blocks": partial(
        with_llmcompressor, "qwen2", scheme="FP8_BLOCK", intermediate_size=192
    ),
    "ct-fp8-rows-qwen3-moe": partial(with_llmcompressor, "qwen3_moe", scheme="FP8_DYNAMIC"),
    "ct-fp8-weights-mixtral": partial(with_llmcompressor, "mixtral", scheme=FP8_TENSORS),
    "fp8": partial(with_auto_round_in_fp8, "llama", intermediate_size=256),
    "fp8-qwen3-moe": partial(with_auto_round_in_fp8, "qwen3_moe", moe_intermediate_size=128),
    "gptq-short-group": partial(with_auto_round, "auto_gptq", inner=96, group_size=64),
    "gptq-rows": partial(with_auto_round, "auto_gptq", group_size=-1),
    "gptq-3-bits": partial(with_auto_round, "auto_gptq", bits=3, group_size=32, sym=False),
    "gptq-desc-act": partial(with_gptqmodel, "gptq"),
    "gptq-v2-desc-act": partial(with_gptqmodel, "gptq_v2"),
    "awq": partial(with_auto_round, "auto_awq", group_size=64, sym=False),
    "gpt-oss": as_gpt_oss,
}


def make(name: str) -> None:
    target = Path(__file__).with_name(name)
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, "made")
        logits = RECIPES[name](Path(scratch, "original"), made)
        target.mkdir(exist_ok=True)
        for file in "config.json", "model.safetensors":
            shutil.copyfile(next(made.rglob(file)), target / file)
    np.save(target / "logits.npy", logits)


if __name__ == "__main__":
    for each in sys.argv[1:] or RECIPES:
        make(each)
