"""The built-in jobs: well-known architectures with random weights."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import wootz.torch
from wootz._bench.catalogue import matching
from wootz._bench.jobs.inputs import random_inputs
from wootz._bench.jobs.serving import InvariantDecoding, decode, serve_requests
from wootz._bench.jobs.tasks import Decoding, Generation, Inference, Job, Prefill, Task, Training
from wootz._torch.quantized.layers import QuantizedWeights


@dataclass(frozen=True)
class Architecture:
    title: str
    model_type: str
    auto_class: str
    config: dict[str, Any]  # Where the real model differs from transformers' defaults.
    cuts: dict[str, Any]  # What changes when it is scaled down,
    cuts_in_words: str  # and how the table says so.

    def build(self, device: str, dtype: torch.dtype, scaled: bool) -> Any:
        settings = self.config | (self.cuts if scaled else {})
        config = transformers.AutoConfig.for_model(self.model_type, **settings)
        with torch.device(device):
            model = getattr(transformers, self.auto_class).from_config(config, dtype=dtype)
        if self.model_type == "resnet":
            damp_residual_branches(model)
        return model.eval()


LLAMA = Architecture(
    "Llama 3.2 1B",
    "llama",
    "AutoModelForCausalLM",
    {
        "vocab_size": 128256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
    },
    {"num_hidden_layers": 2, "vocab_size": 8192},
    "2 layers and 8192 words",
)
LLAMA_8B = Architecture(
    "Llama 3.1 8B (on Wootz: 4 bits, and its attention)",
    "llama",
    "AutoModelForCausalLM",
    LLAMA.config
    | {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "tie_word_embeddings": False,
    },
    {"num_hidden_layers": 1, "vocab_size": 8192},
    "1 layer and 8192 words",
)
QWEN3_MOE = Architecture(
    "Qwen3 30B-A3B (4 of 48 layers)",
    "qwen3_moe",
    "AutoModelForCausalLM",
    {
        "vocab_size": 151936,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_hidden_layers": 4,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "experts_implementation": "grouped_mm",
    },
    {"num_hidden_layers": 1, "num_experts": 16, "vocab_size": 8192},
    "1 layer, 16 experts and 8192 words",
)
BERT = Architecture("BERT base", "bert", "AutoModel", {}, {"num_hidden_layers": 4}, "4 layers")
VIT = Architecture(
    "ViT-B/16",
    "vit",
    "AutoModelForImageClassification",
    {"num_labels": 1000},
    {"num_hidden_layers": 4},
    "4 layers",
)
WHISPER = Architecture(
    "Whisper small",
    "whisper",
    "AutoModelForSpeechSeq2Seq",
    {
        "d_model": 768,
        "encoder_layers": 12,
        "decoder_layers": 12,
        "encoder_attention_heads": 12,
        "decoder_attention_heads": 12,
        "encoder_ffn_dim": 3072,
        "decoder_ffn_dim": 3072,
    },
    {"encoder_layers": 1, "decoder_layers": 1},
    "1 + 1 layers",
)
RESNET = Architecture(
    "ResNet-50", "resnet", "AutoModelForImageClassification", {"num_labels": 1000}, {}, ""
)


def damp_residual_branches(resnet: Any) -> None:
    """With every norm's weight at 1, an untrained ResNet magnifies rounding beyond any check."""
    for stage in resnet.resnet.encoder.stages:
        for block in stage.layers:
            nn.init.constant_(block.layer[-1].normalization.weight, 0.1)


class LoraLinear(nn.Module):
    def __init__(self, base: nn.Linear, rank: int = 16) -> None:
        super().__init__()
        like: dict[str, Any] = {"device": base.weight.device, "dtype": base.weight.dtype}
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False, **like)
        self.up = nn.Linear(rank, base.out_features, bias=False, **like)
        nn.init.normal_(self.up.weight, std=0.02)  # At zero, `down` would get no gradient to check.

    def forward(self, x: Tensor) -> Any:
        return self.base(x) + 2 * self.up(self.down(x))


def channels_last(model: Any, inputs: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
    pixels = inputs["pixel_values"].contiguous(memory_format=torch.channels_last)
    return model.to(memory_format=torch.channels_last), {"pixel_values": pixels}


def infer_channels_last(model: Any, inputs: dict[str, Tensor]) -> Task:
    return Inference(*channels_last(model, inputs))


def train_on_images(model: Any, inputs: dict[str, Tensor]) -> Task:
    batch = len(inputs["pixel_values"])
    labels = torch.randint(model.config.num_labels, (batch,), device=model.device)
    return Training(model.train(), inputs | {"labels": labels})


def train_channels_last(model: Any, inputs: dict[str, Tensor]) -> Task:
    return train_on_images(*channels_last(model, inputs))


def train_on_text(model: Any, inputs: dict[str, Tensor]) -> Task:
    return Training(model.train(), {**inputs, "labels": inputs["input_ids"], "use_cache": False})


def train_lora(model: Any, inputs: dict[str, Tensor]) -> Task:
    model.requires_grad_(False)
    layers = model.model.layers
    for name, module in list(layers.named_modules()):
        if isinstance(module, nn.Linear):
            layers.set_submodule(name, LoraLinear(module))
    return train_on_text(model, inputs)


def decode_in_4_bits(model: Any, inputs: dict[str, Tensor]) -> Task:
    """The stock model gets the rounded weights, so that the two can be compared."""
    twin = wootz.torch.quantize(copy.deepcopy(model), bits=4, group_size=64)
    twin.set_attn_implementation("wootz")
    for name, layer in twin.named_modules():
        if isinstance(layer, QuantizedWeights):
            model.get_submodule(name).weight.data = layer.packed.values(model.dtype)
    return Decoding(model, inputs, on_wootz=Decoding(twin, inputs))


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    task: Callable[[Any, dict[str, Tensor]], Task]
    size: tuple[int, int]  # The batch, and the tokens of each text.
    scaled_size: tuple[int, int]
    allows_tf32: bool = False

    def build(self, device: str, dtype: torch.dtype, scaled: bool) -> Task:
        model = self.architecture.build(
            device, torch.float32 if self.allows_tf32 else dtype, scaled
        )
        return self.task(model, random_inputs(model, *(self.scaled_size if scaled else self.size)))


RECIPES = {
    "llama-generate": Recipe(LLAMA, partial(Generation, new_tokens=16), (4, 512), (1, 64)),
    "llama-prefill": Recipe(LLAMA, Prefill, (1, 2048), (1, 128)),
    "llama-decode": Recipe(LLAMA, Decoding, (1, 1024), (1, 128)),
    "llama-decode-32": Recipe(LLAMA, partial(decode, Decoding), (32, 1024), (32, 2)),
    "llama-invariant-32": Recipe(LLAMA, partial(decode, InvariantDecoding), (32, 1024), (32, 2)),
    "llama-batching": Recipe(LLAMA, serve_requests, (256, 512), (4, 32)),
    "llama-4bit-decode": Recipe(LLAMA_8B, decode_in_4_bits, (1, 1024), (1, 32)),
    "llama-4bit-decode-16": Recipe(LLAMA_8B, decode_in_4_bits, (16, 1024), (16, 4)),
    "bert": Recipe(BERT, Inference, (32, 512), (2, 128)),
    "bert-tf32": Recipe(BERT, Inference, (32, 512), (2, 128), allows_tf32=True),
    "vit": Recipe(VIT, Inference, (64, 0), (2, 0)),
    "whisper": Recipe(WHISPER, Inference, (8, 0), (1, 0)),
    "resnet": Recipe(RESNET, Inference, (64, 0), (2, 0)),
    "resnet-nhwc": Recipe(RESNET, infer_channels_last, (64, 0), (2, 0)),
    "llama-train": Recipe(LLAMA, train_on_text, (4, 1024), (1, 128)),
    "llama-lora-train": Recipe(LLAMA, train_lora, (4, 1024), (1, 128)),
    "qwen3-moe-train": Recipe(QWEN3_MOE, train_on_text, (4, 2048), (1, 128)),
    "resnet-train": Recipe(RESNET, train_on_images, (64, 0), (2, 0)),
    "resnet-nhwc-train": Recipe(RESNET, train_channels_last, (64, 0), (2, 0)),
}


def select(patterns: Sequence[str], device: str, dtype: torch.dtype, scaled: bool) -> list[Job]:
    wanted = matching(list(RECIPES), patterns, "job")
    jobs = []
    for name, recipe in RECIPES.items():
        if name in wanted:
            title, cuts = recipe.architecture.title, recipe.architecture.cuts_in_words
            title += f" cut to {cuts}" if scaled and cuts else ""
            build = partial(recipe.build, device, dtype, scaled)
            jobs.append(Job(name, title, build, recipe.allows_tf32))
    return jobs
