"""Prunes a pretrained layer by block magnitude, and reports the error and the speed.

The layer is the first feed-forward projection of all-MiniLM-L6-v2, and its input is what the model
gives it for a few sentences. It is not trained again, so the error is that of pruning alone.
It needs `pip install torch transformers`.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from minilm import DTYPES, embed, run
from torch import Tensor

import wootz

BLOCK = 32
DENSITIES = (1, 0.75, 0.5, 0.25, 0.1)
ROWS = {"cpu": 1024, "cuda": 32768}  # Enough to fill the device.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3}  # Relative to the result's norm.


def layer_and_input(model: Any, tokens: Any) -> tuple[Tensor, Tensor]:
    """The weight as (inputs, outputs), and a row for each token that is not padding."""
    layer = next(x for name, x in model.named_modules() if name.endswith("intermediate.dense"))
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        embed(model, tokens)
    return layer.weight.T, seen[0][tokens["attention_mask"].bool()]


def largest_blocks(weight: Tensor, density: float) -> Tensor:
    """A mask of that share of the blocks: those with the largest sums of squares."""
    squares = weight.float().square()[None]
    sums = torch.nn.functional.avg_pool2d(squares, BLOCK, ceil_mode=True, divisor_override=1)[0]
    return sums >= sums.quantile(1 - density)


def relative_error(result: Tensor, expected: Tensor) -> float:
    return float((result - expected).norm() / expected.norm())


def microseconds(call: Callable[[], object], device: str) -> float:
    """On a GPU, calls are replayed from a graph, which leaves out Python's time."""
    call()
    calls = 20 if device == "cuda" else 1
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(calls):
                call()
        call = graph.replay
    samples = []
    for _ in range(9):
        start = time.perf_counter()
        call()
        if device == "cuda":
            torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return 1e6 * statistics.median(samples) / calls


@torch.inference_mode()
def compare(model: Any, tokens: Any, device: str) -> bool:
    dtype = DTYPES[device]
    weight, x = layer_and_input(model.to(device, dtype), tokens.to(device))
    x = x[torch.arange(ROWS[device], device=device) % len(x)]
    k, n = weight.shape
    unpruned = x.float() @ weight.float()
    dense_time = microseconds(partial(torch.mm, x, weight), device)
    print(f"{device}, {dtype}: {len(x)} rows, a {k} x {n} layer in blocks of {BLOCK}")
    print(f"  PyTorch's dense product takes {dense_time:.0f} us")
    print("  blocks kept  pruning error  time (us)  speed-up")

    agrees = True
    for density in DENSITIES:
        mask = largest_blocks(weight, density)
        pruned = partial(wootz.block_masked_mm, x, weight, BLOCK, mask_rhs=mask)
        y, taken = pruned(), microseconds(pruned, device)
        error = relative_error(y, unpruned)
        print(f"  {density:11.0%}  {error:13.1%}  {taken:9.0f}  {dense_time / taken:8.2f}")
        kept = mask.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:k, :n]
        agrees &= relative_error(y, x.float() @ (weight.float() * kept)) <= TOLERANCES[dtype]
    verdict = "agree with" if agrees else "DIFFER from"
    print(f"  Results {verdict} PyTorch's for weights with those blocks set to zero")
    return agrees


def main() -> int:
    return run(compare, __doc__)


if __name__ == "__main__":
    sys.exit(main())
