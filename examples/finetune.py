"""Fine-tunes SmolLM2 on packed text with Wootz's attention and PyTorch's, and plots both losses.

    python examples/finetune.py --steps 30 --plot loss.svg

The text is the language reference that comes with Python. Each step packs as many paragraphs as fit
into one row, with no padding. PyTorch's attention gets a dense mask for them, and Wootz's offsets.
"""

import argparse
import random
import sys
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from matplotlib.figure import Figure
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorWithFlattening

import wootz.torch  # noqa: F401  (registers attn_implementation="wootz")

TOLERANCES = {"cpu": 1e-3, "cuda": 3e-2}  # Of the loss. A GPU trains under bfloat16 autocast.


def packed_batches(tokenizer: Any, tokens: int) -> Iterator[dict[str, Any]]:
    paragraphs = sorted({x for text in topics.values() for x in text.split("\n\n") if len(x) > 80})
    random.Random(0).shuffle(paragraphs)
    collate = DataCollatorWithFlattening()
    row: list[list[int]] = []
    for paragraph in cycle(paragraphs):
        ids = tokenizer(" ".join(paragraph.split()))["input_ids"][:tokens]
        if sum(map(len, row)) + len(ids) > tokens:
            yield collate([{"input_ids": each} for each in row])
            row = []
        row.append(ids)


def train(name: str, attention: str, batches: list[dict[str, Any]], device: str) -> list[float]:
    model: Any = AutoModelForCausalLM.from_pretrained(
        name, attn_implementation=attention, dtype=torch.float32
    )
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), lr=5e-5, fused=True)
    losses, times = [], []
    for batch in batches:
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(**{key: x.to(device) for key, x in batch.items()}, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    print(f"{attention}: loss {losses[0]:.3f} to {losses[-1]:.3f}, best step {min(times):.3f} s")
    return losses


def plot(losses: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    for (name, values), style in zip(losses.items(), ("-", "--"), strict=True):
        axes.plot(range(1, len(values) + 1), values, style, label=f'attn_implementation="{name}"')
    axes.set(xlabel="Step", ylabel="Loss")
    axes.legend()
    figure.savefig(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or folder"
    )
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--tokens", type=int, default=512, help="of a step, at most")
    parser.add_argument(
        "--plot", type=Path, default=Path("loss.svg"), help="an SVG, PNG or PDF file"
    )
    args = parser.parse_args()
    if args.steps < 1 or args.tokens < 2:
        parser.error("it needs at least 1 step and 2 tokens")
    if args.plot.suffix not in (".svg", ".png", ".pdf") or not args.plot.parent.is_dir():
        parser.error(
            f"cannot draw {args.plot}: name an SVG, PNG or PDF file in a folder that exists"
        )
    try:
        tokenizer = AutoTokenizer.from_pretrained(args.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {args.model}: {error}")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = list(islice(packed_batches(tokenizer, args.tokens), args.steps))
    losses = {name: train(args.model, name, batches, device) for name in ("sdpa", "wootz")}
    plot(losses, args.plot)
    distance = max(abs(x - y) for x, y in zip(*losses.values(), strict=True))
    agrees = distance <= TOLERANCES[device]
    print(
        f"Losses {'agree' if agrees else 'DIFFER'}: at most {distance:.1e} apart. See {args.plot}"
    )
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
