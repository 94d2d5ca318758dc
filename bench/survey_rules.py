"""Times the calls of real models on PyTorch's kernels and on Wootz's, to check `enable()`'s rules.

    python bench/survey_rules.py cuda --dtype bf16 tf32 --kind product --json times.json

Wootz is timed on every call, whatever python/src/aten/rules.cpp says. A ratio is PyTorch's time
over Wootz's, so a good rule has low ratios, and what Wootz takes has none far under 1.
"""

import argparse
import itertools
import json
import os
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from beside_pytorch import DTYPES, Case, summarise, survey
from survey_convolutions import convolutions

MOST_OPERATIONS = {"cuda": 6e11, "cpu": 4e9 * os.cpu_count() ** 0.5}
ROWS = 1, 2, 4, 8, 16, 32, 64, 128, 197, 256, 384, 512, 768, 1024, 1500, 2048, 4096, 12608, 16384
WIDTHS = (
    (64, 256), (128, 512), (256, 1024), (384, 1536), (576, 1536), (576, 192), (768, 768),
    (768, 2304), (768, 3072), (768, 1000), (896, 4864), (1024, 4096), (1280, 1280), (1280, 5120),
    (2048, 16), (2048, 128), (2048, 512), (2048, 2048), (2048, 8192), (2560, 9728), (3584, 512),
    (4096, 4096), (4096, 1024), (4096, 14336), (8192, 16), (768, 50257), (2048, 128256),
)  # fmt: skip


def product(form: str, batch: int, m: int, n: int, k: int) -> Case:
    """`form` says which operands are transposed, and "+" adds a bias."""

    def make(randn: Any) -> Any:
        first = (batch,) if batch > 1 else ()
        a = randn(*first, k, m).mT if form[0] == "T" else randn(*first, m, k)
        b = randn(*first, n, k).mT if form[1] == "T" else randn(*first, k, n)
        return partial(torch.addmm, randn(n), a, b) if "+" in form else partial(torch.matmul, a, b)

    return Case({"form": form, "batch": batch, "m": m, "n": n, "k": k}, 2 * batch * m * n * k, make)


def products(device: str) -> Iterator[Case]:
    for rows, widths, is_down in itertools.product(ROWS, WIDTHS, (False, True)):
        k, n = widths[::-1] if is_down else widths
        yield product("NT+" if k in (256, 384, 768, 1024, 1280, 3072) else "NT", 1, rows, n, k)
        if rows >= 128:
            yield product("NN", 1, rows, k, n)
            yield product("TN", 1, n, k, rows)
    for batch, length, size in itertools.product((12, 96, 2048), (1, 8, 49, 197, 512), (8, 32, 64)):
        yield product("NT", batch, length, max(length, 49), size)
        yield product("NN", batch, length, size, max(length, 49))
        yield product("TN", batch, max(length, 49), size, length)


def grouped_product(splits_rows: bool, groups: int, rows: int, n: int, k: int) -> Case:
    def make(randn: Any) -> Any:
        a = randn(rows, k)
        ends = torch.randint(groups, (rows,)).bincount(minlength=groups).cumsum(0).int()
        a, b = (a, randn(groups, n, k).mT) if splits_rows else (a.mT, randn(rows, n))
        return partial(torch._grouped_mm, a, b, ends.to(a.device))

    sizes = {"splits_rows": splits_rows, "groups": groups, "rows": rows, "n": n, "k": k}
    return Case(sizes, 2 * rows * n * k, make)


def grouped_products(device: str) -> Iterator[Case]:
    experts = (8, 2048, 1024), (16, 512, 256), (32, 1024, 1024), (64, 2048, 1408), (128, 1536, 2048)
    for splits_rows, (groups, n, k), rows in itertools.product(
        (True, False), experts, (8, 64, 512, 4096, 16384, 65536)
    ):
        if device == "cuda" or groups <= 32:
            yield grouped_product(splits_rows, groups, rows, n, k)


def scaled_product(scales: str, m: int, n: int, k: int) -> Case:
    def make(randn: Any) -> Any:
        a, b = (randn(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
        shapes = ((), ()) if scales == "tensors" else ((m, 1), (1, n))
        factors = (randn(*shape).float().abs() for shape in shapes)
        return partial(torch._scaled_mm, a, b.T, *factors, out_dtype=torch.bfloat16)

    return Case({"scales": scales, "m": m, "n": n, "k": k}, 2 * m * n * k, make)


def scaled_products(device: str) -> Iterator[Case]:
    for scales, rows, (k, n) in itertools.product(("tensors", "rows"), ROWS, WIDTHS):
        if device == "cuda" and min(k, n) >= 1024:
            yield scaled_product(scales, rows, n, k)


def attention(
    batch: int, heads: int, queries: int, keys: int, size: int, mask: str, backward: bool
) -> Case:
    def make(randn: Any) -> Any:
        q, k, v = (randn(batch, n, heads, size).transpose(1, 2) for n in (queries, keys, keys))
        options = {
            "none": {},
            "causal": {"is_causal": True},
            "padding": {"attn_mask": randn(batch, 1, queries, keys).clamp(max=0)},
            "bias": {"attn_mask": randn(1, heads, queries, keys)},
        }
        attend = partial(torch.nn.functional.scaled_dot_product_attention, **options[mask])
        if not backward:
            return partial(attend, q, k, v)
        g = torch.randn_like(q)

        def train() -> Any:
            leaves = [x.detach().requires_grad_() for x in (q, k, v)]
            with torch.enable_grad():
                return torch.autograd.grad(attend(*leaves), leaves, g)

        return partial(train)

    sizes = {"batch": batch, "heads": heads, "queries": queries, "keys": keys, "size": size}
    return Case(
        sizes | {"mask": mask},
        (14 if backward else 4) * batch * heads * queries * keys * size,
        make,
    )


def attentions(device: str, backward: bool = False) -> Iterator[Case]:
    lengths = [(n, n) for n in (16, 49, 128, 197, 512, 1500, 4096)]
    lengths += [(1, 64), (1, 512), (1, 4096), (64, 1500), (4096, 77)]
    for batch, (queries, keys), size, mask in itertools.product(
        (1, 8, 64), lengths, (32, 40, 64, 128, 256, 512), ("none", "causal", "padding", "bias")
    ):
        if (mask != "causal" or queries == keys) and not (backward and queries == 1):
            yield attention(batch, 12 if size < 512 else 1, queries, keys, size, mask, backward)


KINDS = {
    "product": products,
    "grouped": grouped_products,
    "scaled": scaled_products,
    "convolution": partial(convolutions, directions=["forward"]),
    "convolution-backward": partial(convolutions, directions=["backward"]),
    "attention": attentions,
    "attention-training": partial(attentions, backward=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=["bf16", "f32"])
    parser.add_argument("--calls", type=int, default=200, help="drawn for each kind and type")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="gets every call's sizes and times")
    args = parser.parse_args()
    draw, everything = random.Random(args.seed), []
    for kind in args.kind:
        cases = [c for c in KINDS[kind](args.device) if c.operations < MOST_OPERATIONS[args.device]]
        for dtype in args.dtype:
            rows = list(survey(draw.sample(cases, min(args.calls, len(cases))), args.device, dtype))
            summarise(f"{kind} {dtype}", rows)
            everything += [{"kind": kind} | row for row in rows]
            if args.json:
                args.json.write_text(json.dumps(everything))


if __name__ == "__main__":
    main()
