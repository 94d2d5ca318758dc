"""Fine-tunes ResNet-18 through `wootz.conv2d` and through PyTorch, and prints both losses.

    python examples/finetune_resnet.py --steps 20

The model learns to tell how random crops of a photograph were turned. Every weight trains, in
float32, and the batch norms keep their statistics. So each folds into its convolution, as in
resnet18.py, and the gradients pass through the fused bias and ReLU.
"""

import argparse
import sys
from functools import partial
from typing import Any

import torch
from resnet18 import (
    SIDE,
    Weights,
    add_sources,
    features,
    layer_in_pytorch,
    layer_in_wootz,
    read_sources,
)
from torch.nn import functional

CROP, TURNS = 96, 4
TOLERANCE = 0.02  # Of the loss, which starts at 1.39. Each step magnifies the rounding before it.


def draw_batch(image: torch.Tensor, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    turns, corners = torch.arange(size) % TURNS, torch.randint(SIDE - CROP, (size, 2))
    crops = [
        image[0, :, top : top + CROP, left : left + CROP].rot90(turn, (1, 2))
        for turn, (top, left) in zip(turns.tolist(), corners.tolist(), strict=True)
    ]
    return torch.stack(crops).contiguous(memory_format=torch.channels_last), turns


def train(layer: Any, pretrained: Weights, batches: list[Any], device: str) -> list[float]:
    weights = {name: x.to(device, copy=True) for name, x in pretrained.items()}
    body = [x.requires_grad_() for name, x in weights.items() if name.endswith(("weight", "bias"))]
    head = torch.zeros(TURNS, weights["fc.weight"].shape[1], requires_grad=True)
    optimizer = torch.optim.Adam([{"params": body}, {"params": [head], "lr": 3e-3}], lr=3e-5)
    losses = []
    for crops, turns in batches:
        pooled = features(crops.to(device), partial(layer, weights))
        loss = functional.cross_entropy(functional.linear(pooled, head), turns)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_sources(parser)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--device", choices=["cpu", "gpu"], help="default: the GPU if there is one")
    args = parser.parse_args()
    if args.steps < 1 or args.batch < 1:
        parser.error("it needs at least 1 step and 1 image")
    device = "cuda" if args.device != "cpu" and torch.cuda.is_available() else "cpu"
    if args.device == "gpu" and device == "cpu":
        parser.error("PyTorch sees no GPU")
    image, weights = read_sources(parser, args)

    torch.manual_seed(0)
    batches = [draw_batch(image, args.batch) for _ in range(args.steps)]
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            stock = train(layer_in_pytorch, weights, batches, device)
    except KeyError as error:
        parser.error(f"{args.weights} is not a ResNet-18: it lacks {error}")
    ours = train(layer_in_wootz, weights, batches, device)
    print("step  PyTorch    Wootz")
    for step, (expected, found) in enumerate(zip(stock, ours, strict=True), 1):
        print(f"{step:>4} {expected:>8.4f} {found:>8.4f}")
    distance = float((torch.tensor(stock) - torch.tensor(ours)).abs().max())
    agrees = distance <= TOLERANCE
    print(f"Losses {'agree' if agrees else 'DIFFER'} on {device}: at most {distance:.1e} apart")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
