"""Times jitted calls of Wootz, the same calls from PyTorch, and JAX's own operators.

On a GPU the shapes are those of real layers, in bfloat16. On a CPU they are small, and only show
that the script works. A call's time is what it adds to a queue of calls, with its dispatch. JAX
takes long to start a queue and to report its end, so one call and its wait are timed apart.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import mean, median
from time import perf_counter
from typing import Any, NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs memory too.

import jax
import jax.numpy as jnp
import torch

import wootz
import wootz.jax
from wootz._bench.timers import turns

ON_GPU = jax.default_backend() == "gpu"
DEVICE = "cuda" if ON_GPU else "cpu"
ROUNDS, TURN_SECONDS = (32, 0.015) if ON_GPU else (1, 0.001)
TOLERANCE = 0.03  # A share of a result's norm.


class Case(NamedTuple):
    name: str
    ours: Callable[..., Any]  # For the arrays of either library.
    peer_name: str
    peer: Callable[..., Any]
    tensors: list[torch.Tensor]
    differentiates: bool = False  # If so, the first tensor is the result's gradient.


class Times(NamedTuple):
    queued: float = float("nan")
    alone: float = float("nan")


def normal(*shape: int, scale: float = 1.0) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16) * scale


def attention(*qkv: Any) -> Any:
    heads_first = (x.swapaxes(1, 2) for x in qkv)
    return wootz.scaled_dot_product_attention(*heads_first, mask="causal").swapaxes(1, 2)


def gathered(rows: Any, weights: Any, ids: Any, counts: Any) -> Any:
    return wootz.gather_mm(rows[:, None], weights, rhs_indices=ids, sorted_indices=True)[:, 0]


def ragged(rows: Any, weights: Any, ids: Any, counts: Any) -> Any:
    return jax.lax.ragged_dot(rows, weights, counts)


def experts(x: Any, ids: Any, shares: Any, up: Any, down: Any) -> Any:
    return wootz.expert_layer(x, ids, shares, up.mT, down.mT)


def ragged_experts(x: Any, ids: Any, shares: Any, up: Any, down: Any) -> Any:
    order, counts = jnp.argsort(ids.ravel()), jnp.bincount(ids.ravel(), length=len(up))
    gates, values = jnp.split(jax.lax.ragged_dot(x[order // ids.shape[1]], up, counts), 2, -1)
    parts = jax.lax.ragged_dot(jax.nn.silu(gates) * values, down, counts)[jnp.argsort(order)]
    return (parts.reshape(*ids.shape, -1) * shares[..., None]).sum(1)


def cases() -> list[Case]:
    tokens, width, count, top_k = (4096, 2048, 16, 4) if ON_GPU else (32, 64, 4, 2)
    batch, length, heads, depth = (4, 2048, 32, 128) if ON_GPU else (1, 32, 2, 16)
    hidden, scale = width // 2, width**-0.5
    g, *qkv = (normal(batch, length, heads, depth) for _ in range(4))
    ids = torch.randn(tokens, count, device=DEVICE).topk(top_k).indices.int()
    routes = ids.flatten().sort().values
    up, down = (
        normal(count, width, 2 * hidden, scale=scale),
        normal(count, hidden, width, scale=scale),
    )

    stock = "cudnn" if ON_GPU else "xla"
    stock_attention = partial(jax.nn.dot_product_attention, is_causal=True, implementation=stock)
    attending = f"causal attention {batch}x{length}x{heads}x{depth}"
    return [
        Case(
            f"x @ w.T {tokens}x{2 * width}x{4 * width}",
            lambda x, w: wootz.matmul(x, w.T),
            "jnp.matmul",
            lambda x, w: x @ w.T,
            [normal(tokens, 2 * width), normal(4 * width, 2 * width, scale=scale)],
        ),
        Case(attending, attention, stock, stock_attention, qkv),
        Case(f"{attending}, both passes", attention, stock, stock_attention, [g, *qkv], True),
        Case(
            f"gather_mm {len(routes)}x{width}x{2 * hidden}, {count} experts",
            gathered,
            "ragged_dot",
            ragged,
            [normal(len(routes), width), up, routes, routes.bincount(minlength=count).int()],
        ),
        Case(
            f"expert_layer {tokens}x{width}x{hidden}, {top_k} of {count}",
            experts,
            "ragged_dot",
            ragged_experts,
            [normal(tokens, width), ids, normal(tokens, top_k).softmax(-1), up, down],
        ),
    ]


def from_torch(case: Case) -> Callable[[], Any]:
    if not case.differentiates:
        return lambda: case.ours(*case.tensors)
    g, *rest = case.tensors
    leaves = [x.detach().requires_grad_() for x in rest]
    return lambda: torch.autograd.grad(case.ours(*leaves), leaves, g)


def jitted(function: Callable[..., Any], case: Case) -> Callable[[], Any]:
    """Compiled and warm, on the memory of the tensors."""

    def both_passes(g: Any, *arrays: Any) -> Any:
        return jax.vjp(function, *arrays)[1](g)

    program = jax.jit(both_passes if case.differentiates else function)
    call = partial(program, *map(jnp.from_dlpack, case.tensors))
    finished(call())
    return call


def finished(results: Any) -> list[Any]:
    jax.block_until_ready(results)
    if ON_GPU:
        torch.cuda.synchronize()
    return jax.tree.leaves(results)


def queue_seconds(call: Callable[[], Any], count: int) -> float:
    start = perf_counter()
    for _ in range(count - 1):
        call()
    finished(call())
    return perf_counter() - start


def microseconds(calls: dict[str, Callable[[], Any]], rounds: int) -> dict[str, Times]:
    counts = {name: int(3 * TURN_SECONDS / queue_seconds(x, 3)) + 1 for name, x in calls.items()}
    single: dict[str, list[float]] = {name: [] for name in calls}
    longer: dict[str, list[float]] = {name: [] for name in calls}
    for name in turns(calls, rounds):
        single[name].append(1e6 * queue_seconds(calls[name], 1))
        longer[name].append(1e6 * queue_seconds(calls[name], 1 + counts[name]))
    alone = {name: median(single[name]) for name in calls}
    return {
        name: Times((mean(longer[name]) - alone[name]) / counts[name], alone[name])
        for name in calls
    }


def largest_difference(calls: dict[str, Callable[[], Any]]) -> float:
    first, *others = ([torch.from_dlpack(x).float() for x in finished(f())] for f in calls.values())
    pairs = (pair for other in others for pair in zip(first, other, strict=True))
    return float(torch.stack([(x - y).norm() / x.norm() for x, y in pairs]).max())


def main() -> int:
    torch.manual_seed(0)
    chosen = cases()
    finished(())
    with ThreadPoolExecutor(2 * len(chosen)) as pool:  # Compiling takes most of the time.
        made = [[pool.submit(jitted, f, x) for f in (x.ours, x.peer)] for x in chosen]

    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}; microseconds for each call")
    print(f"{'':48}{'in a queue':>34}{'alone, with its wait':>27}")
    print(
        f"{'':48}{'jit':>9}{'PyTorch':>9}{'ratio':>7}{'peer':>9}{'jit':>9}{'PyTorch':>9}{'peer':>9}"
    )
    status = 0
    for case, (ours, peer) in zip(chosen, made, strict=True):
        calls = {"jit": ours.result(), "torch": from_torch(case)}
        note = case.peer_name
        if (error := peer.exception()) is None:
            calls["peer"] = peer.result()
        else:
            note, status = f"{note} failed: {error!r:.200}", 1
        if not (difference := largest_difference(calls)) < TOLERANCE:
            note, status = f"{note}; the results DIFFER by {difference:.2g}", 1
        # Apart from the peer, whose use of power would change the clock of whichever came next.
        stock = microseconds({"peer": calls.pop("peer")} if "peer" in calls else {}, 2)
        jit, pytorch = microseconds(calls, ROUNDS).values()
        other = stock.get("peer", Times())
        queued = f"{jit.queued:9.1f}{pytorch.queued:9.1f}{jit.queued / pytorch.queued:7.3f}"
        alone = f"{jit.alone:9.1f}{pytorch.alone:9.1f}{other.alone:9.1f}"
        print(f"{case.name:48}{queued}{other.queued:9.1f}{alone}  {note}")
    return status


if __name__ == "__main__":
    sys.exit(main())
