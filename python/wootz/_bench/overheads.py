"""The host's share of a call: when it is warm, and when its variant is new to the process."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

from wootz._bench import BenchError
from wootz._bench.libraries import gpu_library
from wootz._bench.machine import Machine
from wootz._bench.matmul import Matmul
from wootz._bench.measure import contenders_of, make_input_set
from wootz._bench.timers import gpu_clock, time_on_cpu, turns

CALLS = 200  # Few enough for the GPU's launch queue, so that no call waits.


def warm_call_seconds(machine: Machine, dtype: str) -> dict[str, float]:
    side = 256 if machine.device == "gpu" else 8
    workload = Matmul(m=side, n=side, k=side, dtype=dtype)
    contenders, inputs = contenders_of(workload, machine), make_input_set(workload, machine)
    if machine.device == "cpu":
        return time_on_cpu(contenders, [inputs])

    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for name in turns(contenders, rounds=21):
        call = contenders[name].call
        a, b = inputs[contenders[name].library.name]
        gpu_clock().synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call(a, b)
        samples[name].append((time.perf_counter() - start) / CALLS)
    return {name: median(seconds) for name, seconds in samples.items()}


def first_call_seconds(dtype: str) -> dict[str, float]:
    """Two new processes share a cache that starts empty."""
    with tempfile.TemporaryDirectory() as cache:
        # NVRTC has a cache of its own, which would hide the compilation.
        environment = os.environ | {"WOOTZ_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        seconds = {}
        for variant in ("new", "cached"):
            command = [sys.executable, "-m", __name__, dtype]
            child = subprocess.run(command, env=environment, capture_output=True, text=True)
            if child.returncode != 0:
                raise BenchError(f"the first call of a {variant} variant failed:\n{child.stderr}")
            seconds[variant] = float(child.stdout.split()[-1])
    return seconds


def time_first_call(dtype: str) -> float:
    workload = Matmul(m=2048, n=2048, k=2048, dtype=dtype)
    a, b = workload.make_inputs(gpu_library().normal)
    a @ b  # The array library and its CUDA context are ready, as in a running program.
    gpu_clock().synchronize()
    start = time.perf_counter()
    workload.wootz_call()(a, b)
    gpu_clock().synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(time_first_call(sys.argv[1]))
