"""What the kernel examples share: checking a result, and timing it beside a peer."""

import statistics
import sys
from collections.abc import Callable

import torch

Call = Callable[[], torch.Tensor]


def require_gpu(hopper: bool) -> None:
    if not torch.cuda.is_available() or (hopper and torch.cuda.get_device_capability()[0] != 9):
        sys.exit(f"This example needs {'a Hopper' if hopper else 'an NVIDIA'} GPU.")


def normal(*shape: int, scale: float = 1.0) -> torch.Tensor:
    return (scale * torch.randn(shape, device="cuda")).bfloat16()


def compare(contenders: dict[str, Call]) -> int:
    """Checks the first against the others, and times them in turns. Returns an exit status."""
    ours, *theirs = (call().float() for call in contenders.values())
    error = max(float((ours - other).norm() / other.norm()) for other in theirs)
    graphs = {name: torch.cuda.CUDAGraph() for name in contenders}
    for name, call in contenders.items():
        with torch.cuda.graph(graphs[name]):
            for _ in range(5):
                call()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for name in list(contenders) * 11:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graphs[name].replay()
        end.record()
        end.synchronize()
        times[name].append(start.elapsed_time(end) * 1000 / 5)
    first = statistics.median(next(iter(times.values())))
    for name, each in times.items():
        time = statistics.median(each)
        print(f"{name:36} {time:8.1f} us  {time / first:.2f}")
    agrees = error < 0.01
    print(f"Results {'agree' if agrees else 'DIFFER'}: the relative error is {error:.1e}.")
    return 0 if agrees else 1
