"""Timers: from {name: callable(inputs)} and a list of input sets to {name: median seconds}."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import cycle
from statistics import median
from typing import Any

from wootz._bench.libraries import gpu_library

Contenders = Mapping[str, Callable[[Any], object]]
Work = Callable[[], None]
Reading = Callable[[], float]  # Waits for work that is queued on the GPU, and gives its seconds.

CPU_TURN_SECONDS = 0.05
GRAPH_SECONDS = 1.5e-3


def turns(contenders: Iterable[str], rounds: int) -> Iterator[str]:
    """Each round starts one contender later, so that none always meets a hot or a cool chip."""
    names = list(contenders)
    for first in range(rounds):
        for offset in range(len(names)):
            yield names[(first + offset) % len(names)]


def time_on_cpu(
    contenders: Contenders, input_sets: Sequence[Any], rounds: int = 5
) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    all_inputs = cycle(input_sets)
    for name in turns(contenders, rounds):
        wait_for_threads_to_sleep()
        call, end = contenders[name], time.perf_counter() + CPU_TURN_SECONDS
        while (start := time.perf_counter()) < end:
            call(next(all_inputs))
            samples[name].append(time.perf_counter() - start)
    return {name: median(seconds) for name, seconds in samples.items()}


def wait_for_threads_to_sleep() -> None:
    """OpenBLAS and OpenMP workers spin after a call, and would take cores from the next library."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def time_on_gpu(
    contenders: Contenders, input_sets: Sequence[Any], rounds: int = 12
) -> dict[str, float]:
    """The contenders launch on PyTorch's current stream, or on CuPy's without PyTorch."""
    clock = gpu_clock()

    def run(name: str, inputs: Sequence[Any]) -> None:
        for one_set in inputs:
            contenders[name](one_set)

    clock.synchronize()  # The inputs come from another stream.
    with clock.stream():
        for name in contenders:
            run(name, input_sets[:1])  # Compiles, and gives cuBLAS its workspace on this stream.
        one_pass = min(clock.time(partial(run, name, input_sets))() for name in contenders)
        calls = list(input_sets) * math.ceil(GRAPH_SECONDS / max(one_pass, 1e-5))
        replays = {name: clock.record(partial(run, name, calls)) for name in contenders}
        # Everything is queued before anything is read, so the GPU does not wait for the host.
        # The extra round uploads the graphs, and is not counted.
        readings = [(name, replays[name]()) for name in turns(contenders, rounds + 1)]
        samples = [(name, read()) for name, read in readings[len(contenders) :]]
    return {name: median(s for n, s in samples if n == name) / len(calls) for name in contenders}


class TorchClock:
    """Replays work from a CUDA graph."""

    def __init__(self, torch: Any) -> None:
        self.cuda = torch.cuda
        self.side_stream = torch.cuda.Stream()  # The default stream cannot be captured.

    def stream(self) -> Any:
        return self.cuda.stream(self.side_stream)

    def synchronize(self) -> None:
        self.cuda.synchronize()

    def time(self, work: Work) -> Reading:
        start, stop = self.cuda.Event(enable_timing=True), self.cuda.Event(enable_timing=True)
        start.record()
        work()
        stop.record()

        def read() -> float:
            stop.synchronize()
            return float(start.elapsed_time(stop)) / 1e3

        return read

    def record(self, work: Work) -> Callable[[], Reading]:
        graph = self.cuda.CUDAGraph()
        graph.capture_begin()  # torch.cuda.graph would also empty the allocator, which is slow.
        try:
            work()
        finally:
            graph.capture_end()
        return partial(self.time, graph.replay)


class CuPyClock:
    """CuPy refuses to capture cuBLAS, so work queues up behind a kernel that only waits."""

    WAIT = """extern "C" __global__ void wait_cycles(long long cycles) {
      for (long long start = clock64(); clock64() - start < cycles;) {}
    }"""

    def __init__(self, cupy: Any) -> None:
        self.cuda = cupy.cuda
        self.wait = partial(cupy.RawKernel(self.WAIT, "wait_cycles"), (1,), (1,))
        self.int64 = cupy.int64

    def stream(self) -> Any:
        return self.cuda.get_current_stream()

    def synchronize(self) -> None:
        self.cuda.Device().synchronize()

    def time(self, work: Work) -> Reading:
        start, stop = self.cuda.Event(), self.cuda.Event()
        start.record()
        work()
        stop.record()

        def read() -> float:
            stop.synchronize()
            return float(self.cuda.get_elapsed_time(start, stop)) / 1e3

        return read

    def record(self, work: Work) -> Callable[[], Reading]:
        start = time.perf_counter()
        work()
        cycles = self.int64((time.perf_counter() - start) * 4e9)  # No GPU's clock reaches 4 GHz.

        def replay() -> Reading:
            self.wait((cycles,))
            return self.time(work)

        return replay


@cache
def gpu_clock() -> TorchClock | CuPyClock:
    library = gpu_library()
    return TorchClock(library.module) if library.name == "torch" else CuPyClock(library.module)
