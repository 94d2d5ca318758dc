"""The host's share of PyTorch's calls under `enable()`, and of Wootz's own with gradients."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from statistics import median

import torch
from torch.nn import functional

import wootz
from wootz._bench import DTYPES
from wootz._bench.machine import Machine
from wootz._bench.measure import WOOTZ
from wootz._bench.timers import turns
from wootz._torch.aten import Enabled

CALLS = 100  # Few enough for the GPU's launch queue, so that no call waits.

Contender = tuple[Callable[[], AbstractContextManager[None]], Callable[[], object]]


def _median_seconds(contenders: dict[str, Contender], device: str) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for name in turns(contenders, rounds=15):
        context, call = contenders[name]
        with context():
            call()
            torch.get_device_module(device).synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            samples[name].append((time.perf_counter() - start) / CALLS)
    return {name: median(seconds) for name, seconds in samples.items()}


def host_seconds(machine: Machine, dtype: str) -> dict[str, dict[str, float]]:
    device, side = ("cuda", 128) if machine.device == "gpu" else ("cpu", 8)
    randn = partial(torch.randn, device=device, dtype=getattr(torch, DTYPES[dtype]))
    x, bias, heads = randn(side, side), randn(side), randn(1, 2, side, 64)
    image, filters, deep = (
        randn(*shape).permute(0, 3, 1, 2)
        for shape in [(4, 32, 32, 32), (32, 3, 3, 32), (side, 3, 3, side)]
    )
    weight, exact = randn(side, side, requires_grad=True), x.double()
    leaves = image.detach().requires_grad_(), filters.detach().requires_grad_()
    calls: dict[str, Callable[[], object]] = {
        "mm": partial(torch.mm, x, x),
        "linear": partial(functional.linear, x, x, bias),
        "linear with gradients": partial(functional.linear, x, weight, bias),
        "linear and its backward pass": lambda: torch.autograd.grad(
            functional.linear(x, weight, bias), weight, x
        ),
        "attention": partial(functional.scaled_dot_product_attention, heads, heads, heads),
        "conv2d, channels last": partial(functional.conv2d, image, filters),
        "conv2d, channels first": partial(
            functional.conv2d, image.contiguous(), filters.contiguous()
        ),
        "conv2d of one pixel, with a split sum": partial(functional.conv2d, deep[:1], deep),
        "conv_transpose2d": partial(functional.conv_transpose2d, image, filters),
        "conv2d and its backward pass": lambda: torch.autograd.grad(
            functional.conv2d(*leaves, padding=1), leaves, image
        ),
        "mm of float64, left to PyTorch": partial(torch.mm, exact, exact),
    }
    cases: dict[str, dict[str, Contender]] = {
        f"Under enable(), {name}": {"stock": (nullcontext, call), WOOTZ: (Enabled, call)}
        for name, call in calls.items()
    }
    cases["wootz.matmul with gradients"] = {
        "stock": (nullcontext, partial(torch.mm, x, weight)),
        WOOTZ: (nullcontext, partial(wootz.matmul, x, weight)),
    }
    return {name: _median_seconds(contenders, device) for name, contenders in cases.items()}
