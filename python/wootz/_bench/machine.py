"""The device under test, with the libraries and the timer that go with it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import threadpoolctl

from wootz import _core
from wootz._bench import BenchError
from wootz._bench.libraries import Library, cpu_libraries, gpu_library
from wootz._bench.timers import Contenders, time_on_cpu, time_on_gpu

# About 50 ms of a core. A constant, so that machines with equal thread counts run equal shapes.
CPU_FLOPS_PER_THREAD = 4e9


@dataclass(frozen=True)
class Machine:
    device: str  # "gpu" or "cpu"
    description: str
    libraries: list[Library]  # The first one makes the arrays, and Wootz is called on them.
    timer: Callable[[Contenders, Sequence[Any]], dict[str, float]]
    cache_bytes: int
    memory_bytes: int
    large_flops: float  # A problem that fills the device, yet is quick to time.
    default_dtype: str

    @property
    def versions(self) -> str:
        return ", ".join(f"{each.name} {each.module.__version__}" for each in self.libraries)


def open_machine(device: str | None) -> Machine:
    if device == "cpu":
        return open_cpu()
    cuda = _core.cuda_info()
    if not cuda["devices"]:
        if device == "gpu":
            raise BenchError(f"there is no GPU to time. {cuda['driver_problem']}")
        return open_cpu()
    if cuda["nvrtc_problem"]:
        raise BenchError(f"{cuda['nvrtc_problem']} (--device cpu works without it)")
    gpu = cuda["devices"][0]
    return Machine(
        device="gpu",
        description=f"{gpu['name']}, {gpu['code_path']} code path",
        libraries=[gpu_library()],
        timer=time_on_gpu,
        cache_bytes=gpu["l2_bytes"],
        memory_bytes=gpu["memory_bytes"],
        large_flops=2 * 8192**3,
        default_dtype="bf16",
    )


def open_cpu() -> Machine:
    cpu = _core.cpu_info()
    libraries = cpu_libraries()
    threadpoolctl.threadpool_limits(cpu["threads"])
    for library in libraries:
        if library.name == "torch":
            library.module.set_num_threads(cpu["threads"])
    cache_sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    cache_kib = max((int(size.read_text().strip("K\n")) for size in cache_sizes), default=32768)
    return Machine(
        device="cpu",
        description=f"CPU, {cpu['isa']} code path, threads: {cpu['threads']}",
        libraries=libraries,
        timer=time_on_cpu,
        cache_bytes=cache_kib * 1024,
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        large_flops=CPU_FLOPS_PER_THREAD * cpu["threads"],
        default_dtype="f32",
    )
