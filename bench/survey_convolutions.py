"""Times the convolutions of real models beside PyTorch, in both layouts and both directions.

    python bench/survey_convolutions.py cuda --calls 400 --seconds 120 --json times.json

The layers are those of convolutions.csv, which collect_convolutions.py writes. The calls come in a
seeded random order, so a run that is cut short is a fair sample. A ratio is PyTorch's time over
Wootz's. The exit status is 1 if Wootz refused a call or its result differs from PyTorch's.
"""

import argparse
import csv
import itertools
import json
import random
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any, NamedTuple

import torch
from beside_pytorch import DTYPES, Case, Row, summarise, survey

LAYERS = Path(__file__).with_name("convolutions.csv")
LAYOUTS, DIRECTIONS = ("first", "last"), ("forward", "backward")
FLOOR = 0.7

Sizes = tuple[int, ...]


class Layer(NamedTuple):
    """A row of the file. Its tuples are written as 3x3."""

    model: str  # The first one that has it.
    batch: int
    channels: int
    filters: int
    groups: int
    transposed: int
    bias: int
    trained: str  # The initials of the operands whose gradients training needs.
    size: Sizes
    taps: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    output_padding: Sizes

    @property
    def out_size(self) -> Sizes:
        return tuple(
            (n - 1) * step + gap * (taps - 1) + 1 - 2 * pad + extra
            if self.transposed
            else (n + 2 * pad - gap * (taps - 1) - 1) // step + 1
            for n, taps, step, pad, gap, extra in zip(*self[-6:], strict=True)
        )

    @property
    def operations(self) -> int:
        pixels = self.batch * prod(self.size if self.transposed else self.out_size)
        return 2 * pixels * prod(self.taps) * self.channels * self.filters // self.groups

    @property
    def work(self) -> int:
        """In operations, where moving an element counts as 64."""
        elements = prod(self.size) * self.channels + prod(self.out_size) * self.filters
        return max(self.operations, 64 * self.batch * elements)

    def within(self, work: float) -> "Layer":
        """Drops images, then halves the longest axis."""
        layer = self._replace(batch=max(1, min(self.batch, int(self.batch * work / self.work))))
        while layer.work > work:
            size = list(layer.size)
            size[size.index(max(size))] //= 2
            if min(size) < 1 or min(layer._replace(size=tuple(size)).out_size) < 8:
                break
            layer = layer._replace(size=tuple(size))
        return layer

    def with_height(self) -> "Layer":
        """PyTorch keeps channels last only with two or three axes."""
        firsts = 1, 1, 1, 0, 1, 0
        return Layer(*self[:-6], *((x, *rest) for x, rest in zip(firsts, self[-6:], strict=True)))

    def __str__(self) -> str:
        text = f"{self.batch}x{joined(self.size)} {self.channels} to {self.filters}"
        text += f", {joined(self.taps)}"
        for name, plain in ("stride", 1), ("padding", 0), ("dilation", 1):
            if set(getattr(self, name)) != {plain}:
                text += f" {name} {joined(getattr(self, name))}"
        text += f" groups {self.groups}" * (self.groups > 1) + " transposed" * self.transposed
        return f"{text}{' bias' * self.bias} ({self.model})"


def joined(sizes: Sizes) -> str:
    return "x".join(map(str, sizes))


def read_layers() -> list[Layer]:
    parsers = {str: str, int: int, Sizes: lambda text: tuple(map(int, text.split("x")))}
    with LAYERS.open() as file:
        return [
            Layer(*(parsers[kind](row[name]) for name, kind in Layer.__annotations__.items()))
            for row in csv.DictReader(file)
        ]


def convolution(layer: Layer, layout: str, direction: str) -> Case:
    def make(randn: Any) -> Any:
        def new(outer: int, channels: int, size: Sizes) -> torch.Tensor:
            if layout == "first":
                return randn(outer, channels, *size)
            return randn(outer, *size, channels).movedim(-1, 1)

        x = layer.with_height() if layout == "last" and len(layer.size) == 1 else layer
        outer, inner = (x.channels, x.filters) if x.transposed else (x.filters, x.channels)
        operands = new(x.batch, x.channels, x.size), new(outer, inner // x.groups, x.taps)
        options = x.stride, x.padding, x.dilation, bool(x.transposed), x.output_padding, x.groups
        if direction == "forward":
            bias = randn(x.filters) if x.bias else None
            return partial(torch.convolution, *operands, bias, *options)
        g, wanted = new(x.batch, x.filters, x.out_size), [each in x.trained for each in "iwb"]
        backward = torch.ops.aten.convolution_backward.default
        return partial(backward, g, *operands, [x.filters], *options, wanted)

    sizes = {"layer": str(layer), "layout": layout, "direction": direction} | layer._asdict()
    return Case(sizes, layer.operations * (1 if direction == "forward" else 2), make)


def convolutions(
    device: str,
    layouts: Sequence[str] = LAYOUTS,
    directions: Sequence[str] = DIRECTIONS,
    batch: int | None = None,
) -> Iterator[Case]:
    most_work = 2.5e11 if device == "cuda" else 2e9 * torch.get_num_threads() ** 0.5
    for layer, layout, direction in itertools.product(read_layers(), layouts, directions):
        images = batch or (layer.batch if device == "cuda" else min(layer.batch, 8))
        yield convolution(layer._replace(batch=images).within(most_work), layout, direction)


def print_report(rows: list[Row], worst: int) -> None:
    def describe(row: Row) -> str:
        return f"{row['dtype']} {row['layout']:<5} {row['direction']:<8} {row['layer']}"

    def kind(row: Row) -> str:
        return f"{row['dtype']} {row['direction']}, channels {row['layout']}"

    timed = sorted((row for row in rows if not row["fault"]), key=lambda row: row["ratio"])
    print(f"{'':<30} calls  geometric mean  under {FLOOR}  worst")
    for name in [*sorted(set(map(kind, timed))), "all"] if timed else []:
        ratios = [row["ratio"] for row in timed if name in ("all", kind(row))]
        mean, slow = geometric_mean(ratios), sum(ratio < FLOOR for ratio in ratios)
        print(f"{name:<30} {len(ratios):>5} {mean:>15.2f} {slow:>10} {ratios[0]:>6.2f}")
    print("\nratio   Wootz us  PyTorch us")
    for row in timed[:worst]:
        times = f"{row['wootz'] * 1e6:>10.1f} {row['pytorch'] * 1e6:>11.1f}"
        print(f"{row['ratio']:>5.2f} {times}  {describe(row)}")
    print()
    summarise("Under enable()", rows)
    for row in [row for row in rows if row["fault"]][:worst]:
        print(f"{describe(row)}: {row['fault']}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, help="bf16 on a GPU, else f32")
    parser.add_argument("--layout", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--direction", nargs="+", choices=DIRECTIONS, default=DIRECTIONS)
    parser.add_argument("--match", default="", help="a regular expression for the printed layer")
    parser.add_argument("--batch", type=int, help="instead of each model's usual one")
    parser.add_argument("--calls", type=int, help="drawn for each type; all by default")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="for each type")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-autotune", action="store_true", help="cuDNN's heuristics: quicker")
    parser.add_argument("--worst", type=int, default=20, help="rows to print")
    parser.add_argument("--json", type=Path, help="gets every call's sizes and times")
    args = parser.parse_args()
    cases = convolutions(args.device, args.layout, args.direction, args.batch)
    cases = [case for case in cases if re.search(args.match, case.sizes["layer"])]
    if not cases:
        parser.error(f"no layer matches {args.match!r}")
    random.Random(args.seed).shuffle(cases)
    rows = []
    try:
        for dtype in args.dtype or ["bf16" if args.device == "cuda" else "f32"]:
            end = perf_counter() + args.seconds
            for row in survey(cases[: args.calls], args.device, dtype, not args.no_autotune):
                rows.append(row)
                if perf_counter() > end:
                    break
    finally:  # What was measured outlives an interrupt or a failure.
        if args.json:
            args.json.write_text(json.dumps(rows))
        print_report(rows, args.worst)
    return int(any(row["fault"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
