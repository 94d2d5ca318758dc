"""Times a call of PyTorch's on its own kernels and on Wootz's, whatever `enable()`'s rules say."""

import gc
import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from resource import RUSAGE_SELF, getrusage
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any, NamedTuple

import torch

from wootz._bench.timers import gpu_clock, turns
from wootz._torch.aten import Enabled, ignoring_speed, kernels

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "tf32": torch.float32}
TOLERANCES = {"bf16": 3e-2, "f16": 5e-3, "f32": 1e-3, "tf32": 5e-3}  # Shares of a result's norm.
CONTENDERS = {"pytorch": nullcontext, "wootz": ignoring_speed}
COMPILED_TOGETHER = 64  # A caller that stops early has wasted no more than these.

Row = dict[str, Any]


class Case(NamedTuple):
    sizes: dict[str, Any]
    operations: float
    make: Callable[[Callable[..., torch.Tensor]], Callable[[], object]]  # From a `randn`.


def settled_seconds(call: Any) -> list[float]:
    """Prefers calls that reuse their memory. glibc can give seven results in a row fresh pages."""
    call()
    reused: list[float] = []
    fresh: list[float] = []
    while sum(reused) < 0.004 and len(fresh) < 8:
        faults, start = getrusage(RUSAGE_SELF).ru_minflt, perf_counter()
        call()
        seconds = perf_counter() - start
        (reused if getrusage(RUSAGE_SELF).ru_minflt - faults < 16 else fresh).append(seconds)
    return reused or fresh


def cpu_seconds(call: Any) -> dict[str, float]:
    samples = defaultdict(list)
    for name in turns(CONTENDERS, 2):
        with CONTENDERS[name]():
            samples[name] += settled_seconds(call)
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


def traced(call: Any, context: Any) -> tuple[Any, str | None]:
    """The result, and why the call stayed with PyTorch, if it did."""

    def reasons() -> list[str]:
        return [x for each in kernels().values() for _, x, _ in each.counts(True) if x]

    with context():
        reasons()
        return call(), next(iter(reasons()), None)


def fault(call: Any, dtype: str) -> str | None:
    """Why Wootz's time would mean nothing."""
    found, refusal = traced(call, ignoring_speed)
    if refusal:
        return f"left to PyTorch: {refusal}"
    pairs = (x if isinstance(x, tuple) else (x,) for x in (found, call()))
    for position, (ours, stock) in enumerate(zip(*pairs, strict=True)):
        if ours is not None:
            share = float((ours.float() - stock).norm() / stock.float().norm().clamp(min=1e-30))
            if not share <= TOLERANCES[dtype]:
                return f"result {position} differs from PyTorch's by {share:.2g} of its norm"
    return None


def survey(cases: list[Case], device: str, dtype: str, autotunes: bool = True) -> Iterator[Row]:
    if device == "cuda":
        gpu_clock()  # Its first call changes the settings below.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = dtype == "tf32"
    torch.backends.cudnn.benchmark = autotunes
    normal = torch.randn(2**21, device=device).to(DTYPES[dtype])
    period, starts = 2**20 + 7, random.Random(0)

    def randn(*shape: int) -> torch.Tensor:  # A CPU is slow to draw new numbers.
        count, start = torch.Size(shape).numel(), starts.randrange(len(normal) - period)
        piece = normal[start : start + min(count, period)]
        return piece.repeat(count // period + 1)[:count].view(shape)

    for number, case in enumerate(cases):
        if device == "cuda" and number % COMPILED_TOGETHER == 0:  # Compiles side by side.
            ahead = cases[number : number + COMPILED_TOGETHER]
            with ignoring_speed(), ThreadPoolExecutor(min(16, os.cpu_count())) as pool:
                list(pool.map(lambda each: each.make(randn)() is None, ahead))
        call = case.make(randn)
        checks = {"fault": fault(call, dtype), "verdict": traced(call, Enabled)[1] or "Wootz"}
        seconds = cpu_seconds(call) if device == "cpu" else gpu_seconds(call, case.operations)
        if device == "cuda" and torch.cuda.memory_reserved() > 2**34:
            gc.collect()  # Graphs keep their memory until then.
            torch.cuda.empty_cache()
        ratio = seconds["pytorch"] / seconds["wootz"]
        yield case.sizes | seconds | {"dtype": dtype, "ratio": ratio} | checks


def summarise(title: str, rows: list[Row]) -> None:
    """By what `enable()` does with the calls. Those with a fault are only counted."""
    timed = [row for row in rows if not row["fault"]]
    for name in sorted({row["verdict"] for row in timed}):
        ratios = sorted(row["ratio"] for row in timed if row["verdict"] == name)
        print(
            f"{title:<25} {len(ratios):>4} calls  mean {geometric_mean(ratios):5.2f}  "
            f"tenth {ratios[len(ratios) // 10]:5.2f}  worst {ratios[0]:5.2f}  {name}",
            flush=True,
        )
    if faults := [row["fault"] for row in rows if row["fault"]]:
        print(f"{title:<25} {len(faults):>4} calls have a fault, such as: {faults[0]}", flush=True)
