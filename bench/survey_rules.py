"""Times the calls of real models on PyTorch's kernels and on Wootz's, to check `enable()`'s rules.

    python bench/survey_rules.py cuda --dtype bf16 tf32 --kind product --json times.json

Wootz is timed on every call, whatever python/src/aten/rules.cpp says. A ratio is PyTorch's time
over Wootz's, so a good rule has low ratios, and what Wootz takes has none far under 1.
"""

import argparse
import gc
import itertools
import json
import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any, NamedTuple

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import wootz.torch
from wootz._bench.timers import gpu_clock, turns
from wootz._torch.aten import ignoring_speed

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "tf32": torch.float32}
MOST_OPERATIONS = {"cuda": 6e11, "cpu": 4e9 * os.cpu_count() ** 0.5}
ROWS = 1, 2, 4, 8, 16, 32, 64, 128, 197, 256, 384, 512, 768, 1024, 1500, 2048, 4096, 12608, 16384
WIDTHS = (
    (64, 256), (128, 512), (256, 1024), (384, 1536), (576, 1536), (576, 192), (768, 768),
    (768, 2304), (768, 3072), (768, 1000), (896, 4864), (1024, 4096), (1280, 1280), (1280, 5120),
    (2048, 16), (2048, 128), (2048, 512), (2048, 2048), (2048, 8192), (2560, 9728), (3584, 512),
    (4096, 4096), (4096, 1024), (4096, 14336), (8192, 16), (768, 50257), (2048, 128256),
)  # fmt: skip
IMAGE_MODELS = (
    "resnet", "convnext", "mobilenet_v2", "mobilenet_v1", "regnet", "segformer", "vit", "swin",
    "mobilevit", "poolformer", "cvt", "pvt_v2",
)  # fmt: skip


class Case(NamedTuple):
    sizes: dict[str, Any]
    operations: float
    make: Callable[[Callable[..., torch.Tensor]], Callable[[], object]]  # From a `randn`.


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


class Convolutions(TorchDispatchMode):
    """Collects (input's shape without its batch, weight's shape, has a bias, other arguments)."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: dict[str, Any] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.convolution.default:
            layer = tuple(args[0].shape[1:]), tuple(args[1].shape), args[2] is not None, args[3:]
            self.layers[repr(layer)] = layer
        return op(*args, **kwargs or {})


def layers_of_models() -> list[Any]:
    def model(name: str) -> Any:
        return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name)).eval()

    with torch.device("meta"), Convolutions() as seen:
        for name in IMAGE_MODELS:
            model(name)(torch.empty(1, 3, 224, 224))
        model("wav2vec2").feature_extractor(torch.empty(1, 80000))
        for channels, filters, stride in (80, 384, 1), (384, 384, 2), (128, 1280, 1), (768, 768, 2):
            torch.nn.Conv1d(channels, filters, 3, stride, 1)(torch.empty(1, channels, 3000))
        for channels, side in (320, 64), (640, 32), (1280, 16), (1280, 8), (128, 256), (512, 64):
            x = torch.empty(1, channels, side, side)
            torch.nn.Conv2d(channels, channels, 3, padding=1)(x)
            torch.nn.Conv2d(channels, 4, 3, padding=1)(x)
            torch.nn.ConvTranspose2d(channels, channels // 2, 4, 2, 1)(x)
        for channels in 32, 128, 512:
            x = torch.empty(1, channels, 2**20 // channels)
            torch.nn.Conv1d(channels, channels, 7, dilation=3, padding=9)(x)
            torch.nn.Conv1d(channels, channels, 4, groups=channels, padding=3)(x)
            torch.nn.ConvTranspose1d(channels, channels // 2, 16, 8, 4)(x)
            torch.nn.Conv3d(channels, channels, 3, padding=1)(x.view(1, channels, 8, 16, -1))
    return list(seen.layers.values())


def convolution(layer: Any, batch: int, channels_last: bool) -> Case:
    shape, weight_shape, has_bias, options = layer
    stride, _, dilation, transposed, _, groups = options
    filters = weight_shape[1] * groups if transposed else weight_shape[0]

    def make(randn: Any) -> Any:
        x, weight = randn(batch, *shape), randn(*weight_shape)
        if channels_last:
            x, weight = (t.movedim(1, -1).contiguous().movedim(-1, 1) for t in (x, weight))
        return partial(torch.convolution, x, weight, randn(filters) if has_bias else None, *options)

    pixels, weights = batch * torch.Size(shape[1:]).numel(), torch.Size(weight_shape)
    sizes = {"channels_last": channels_last, "axes": len(shape) - 1, "batch": batch}
    sizes |= {"pixels": pixels, "channels": shape[0], "filters": filters, "groups": groups}
    sizes |= {"taps": weights[2:].numel(), "stride": max(stride), "dilation": max(dilation)}
    sizes |= {"transposed": transposed, "bias": has_bias}
    steps = pixels if transposed else pixels / max(stride) ** (len(shape) - 1)
    return Case(sizes, 2 * steps * weights.numel(), make)


def convolutions(device: str) -> Iterator[Case]:
    batches = (1, 8, 64) if device == "cuda" else (1, 8)
    for layer, batch, last in itertools.product(layers_of_models(), batches, (False, True)):
        if len(layer[0]) > 2 or not last:
            yield convolution(layer, batch, last)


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
    "convolution": convolutions,
    "attention": attentions,
    "attention-training": partial(attentions, backward=True),
}
CONTENDERS = {"pytorch": nullcontext, "wootz": ignoring_speed}


def cpu_seconds(call: Any) -> dict[str, float]:
    samples = defaultdict(list)
    for name in turns(CONTENDERS, 2):
        with CONTENDERS[name]():
            call()
            end = perf_counter() + 0.004
            while (start := perf_counter()) < end:
                call()
                samples[name].append(perf_counter() - start)
    return {name: median(seconds) for name, seconds in samples.items()}


def gpu_seconds(call: Any, operations: float) -> dict[str, float]:
    """In a graph, unless PyTorch's kernel waits for the GPU."""
    clock, repeats = gpu_clock(), 8 if operations < 1e10 else 2
    clock.synchronize()
    with clock.stream():
        replays = {}
        for name, context in CONTENDERS.items():
            with context():
                call()
                work = partial(lambda: [call() for _ in range(repeats)] and None)
                waits = name == "pytorch" and call.func is torch._grouped_mm
                waits = waits and call.args[0].dtype != torch.bfloat16
                replays[name] = partial(clock.time, work) if waits else clock.record(work)
        readings = [(name, replays[name]()) for name in turns(CONTENDERS, 4)][2:]
        return {
            name: median(read() for each, read in readings if each == name) / repeats
            for name in CONTENDERS
        }


def verdict(call: Any) -> str:
    with wootz.torch.enable():
        wootz.torch.report(clear=True)
        call()
    return wootz.torch.report().rows[-1].reason or "Wootz"


def survey(cases: list[Case], device: str, dtype: str) -> Iterator[dict[str, Any]]:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = dtype == "tf32"
    normal = torch.randn(2**20 + 7, device=device).to(DTYPES[dtype])

    def randn(*shape: int) -> torch.Tensor:  # A CPU is slow to draw new numbers.
        count = torch.Size(shape).numel()
        return normal[:count].repeat(count // len(normal) + 1)[:count].view(shape)

    if device == "cuda":  # Compiles side by side.
        with ignoring_speed(), ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda case: case.make(randn)() is None, cases))
    for case in cases:
        call = case.make(randn)
        seconds = cpu_seconds(call) if device == "cpu" else gpu_seconds(call, case.operations)
        if device == "cuda" and torch.cuda.memory_reserved() > 2**34:
            gc.collect()  # Graphs keep their memory until then.
            torch.cuda.empty_cache()
        ratio = seconds["pytorch"] / seconds["wootz"]
        yield case.sizes | seconds | {"dtype": dtype, "ratio": ratio, "verdict": verdict(call)}


def summarise(title: str, rows: list[dict[str, Any]]) -> None:
    for name in sorted({row["verdict"] for row in rows}):
        ratios = sorted(row["ratio"] for row in rows if row["verdict"] == name)
        print(
            f"{title:<23} {len(ratios):>4} calls  mean {geometric_mean(ratios):5.2f}  "
            f"tenth {ratios[len(ratios) // 10]:5.2f}  worst {ratios[0]:5.2f}  {name}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=["bf16", "f32"])
    parser.add_argument("--calls", type=int, default=200, help="drawn for each kind and type")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="gets every call's sizes and times")
    args = parser.parse_args()
    if args.device == "cuda":
        gpu_clock()  # Its first call sets PyTorch's precision.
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
