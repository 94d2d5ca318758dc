"""Classifies a photograph with ResNet-18, with every convolution computed by `wootz.conv2d`.

Each batch norm is folded into its convolution, whose call also adds the bias and applies the ReLU.
It runs in float32 on the CPU and in float16 on the GPU, and fails unless the logits agree with
plain PyTorch's in float32. It needs `pip install torch transformers matplotlib`.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from matplotlib import cbook
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch.nn import functional

import wootz

MODEL = "timm/resnet18.a1_in1k"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIDE, CROP = 224, 0.95
EPSILON = 1e-5
DTYPES = {"cpu": torch.float32, "cuda": torch.float16}
# On any logit. Their range is about 15.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 0.05}

Weights = dict[str, torch.Tensor]
# Takes the input, the names of a convolution and of its batch norm, the stride, and whether a ReLU
# follows.
Layer = Callable[[torch.Tensor, str, str, int, bool], torch.Tensor]


def features(x: torch.Tensor, layer: Layer) -> torch.Tensor:
    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2, True), 3, stride=2, padding=1)
    for stage in (1, 2, 3, 4):
        for block in (0, 1):
            name = f"layer{stage}.{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            y = layer(x, f"{name}.conv1", f"{name}.bn1", stride, True)
            y = layer(y, f"{name}.conv2", f"{name}.bn2", 1, False)
            if stride > 1:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride, False)
            x = (x + y).relu()
    return x.float().mean(dim=(2, 3)).cpu()


def batch_norm(weights: Weights, name: str) -> list[torch.Tensor]:
    return [weights[f"{name}.{x}"] for x in ("running_mean", "running_var", "weight", "bias")]


def layer_in_pytorch(
    weights: Weights, x: torch.Tensor, conv: str, norm: str, stride: int, relu: bool
) -> torch.Tensor:
    weight = weights[f"{conv}.weight"]
    x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
    x = functional.batch_norm(x, *batch_norm(weights, norm), eps=EPSILON)
    return x.relu() if relu else x


def layer_in_wootz(
    weights: Weights, x: torch.Tensor, conv: str, norm: str, stride: int, relu: bool
) -> Any:
    mean, variance, gain, shift = batch_norm(weights, norm)
    scale = gain / (variance + EPSILON).sqrt()
    weight = (weights[f"{conv}.weight"] * scale[:, None, None, None]).movedim(1, -1)
    # Only the views change: in memory, channels stay last from layer to layer.
    return wootz.conv2d(
        x.movedim(1, -1),
        weight.contiguous().to(x),
        stride,
        padding=weight.shape[1] // 2,
        bias=(shift - mean * scale).to(x.device),
        activation="relu" if relu else None,
    ).movedim(-1, 1)


def logits_in_pytorch(weights: Weights, image: torch.Tensor) -> torch.Tensor:
    pooled = features(image, partial(layer_in_pytorch, weights))
    return functional.linear(pooled, weights["fc.weight"], weights["fc.bias"])[0]


def logits_in_wootz(weights: Weights, image: torch.Tensor, device: str) -> torch.Tensor:
    fused = []

    def layer(x: torch.Tensor, conv: str, norm: str, stride: int, relu: bool) -> Any:
        fused.append(relu)
        return layer_in_wootz(weights, x, conv, norm, stride, relu)

    pooled = features(image.to(device, DTYPES[device]), layer)
    print(f"{device}, {DTYPES[device]}: {len(fused)} convolutions, {sum(fused)} with fused ReLU")
    return functional.linear(pooled, weights["fc.weight"], weights["fc.bias"])[0]


def compare(weights: Weights, image: torch.Tensor, device: str) -> bool:
    logits = logits_in_wootz(weights, image, device)
    shares, classes = logits.softmax(0).topk(3)
    for share, number in zip(shares.tolist(), classes.tolist(), strict=True):
        print(f"  {share:4.0%} ImageNet class {number}")
    difference = float((logits - logits_in_pytorch(weights, image)).abs().max())
    tolerance = TOLERANCES[DTYPES[device]]
    agrees = difference <= tolerance
    verdict = "agree with" if agrees else "DIFFER from"
    print(f"  Logits {verdict} PyTorch's: off by {difference:.1e}, {tolerance:.0e} allowed")
    return agrees


def read_image(path: Path) -> torch.Tensor:
    """The middle of the picture as `(1, 3, SIDE, SIDE)`, with the channels last in memory."""
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    square = ImageOps.fit(upright, (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    pixels = (np.asarray(square) / 255 - MEAN) / STD
    return torch.tensor(pixels, dtype=torch.float32)[None].movedim(-1, 1)


def add_sources(parser: argparse.ArgumentParser) -> None:
    portrait = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    add = parser.add_argument
    add("--image", type=Path, default=portrait, help="default: a portrait of Grace Hopper")
    add("--weights", type=Path, help=f"a local copy of the model.safetensors of {MODEL}")


def read_sources(
    parser: argparse.ArgumentParser, args: argparse.Namespace
) -> tuple[torch.Tensor, Weights]:
    try:
        image = read_image(args.image)
    except OSError as error:
        parser.error(f"cannot read {args.image}: {error}")
    try:
        stored = load_file(args.weights or hf_hub_download(MODEL, "model.safetensors"))
    except (OSError, SafetensorError) as error:
        parser.error(f"cannot load {args.weights or MODEL}: {error}")
    return image, {name: tensor.float() for name, tensor in stored.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sources(parser)
    parser.add_argument("--device", choices=["cpu", "gpu"], help="default: each one there is")
    args = parser.parse_args()
    devices = [] if args.device == "gpu" else ["cpu"]
    if args.device != "cpu" and torch.cuda.is_available():
        devices.append("cuda")
    if not devices:
        parser.error("PyTorch sees no GPU")

    image, weights = read_sources(parser, args)
    try:
        agreements = [compare(weights, image, device) for device in devices]
    except KeyError as error:
        parser.error(f"{args.weights} is not a ResNet-18: it lacks {error}")
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
