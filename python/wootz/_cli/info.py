"""`wootz info`: what Wootz finds on this machine."""

import argparse
from collections.abc import Iterator, Mapping
from typing import Any

import wootz
from wootz import _core


def add_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show the devices, their code paths, NVRTC and the kernel cache."
    parser.set_defaults(run=run)


def run(_args: argparse.Namespace) -> int:
    for topic, text in describe(_core.cpu_info(), _core.cuda_info()):
        print(f"{topic:<8}{text}")
    return 0


def describe(cpu: Mapping[str, Any], cuda: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Wootz", wootz.__version__
    available = ", ".join(cpu["available_isas"])
    yield "CPU", f"{cpu['isa']} code path (of {available}), threads: {cpu['threads']}"
    for index, gpu in enumerate(cuda["devices"]):
        yield (
            f"GPU {index}",
            f"{gpu['name']}, {gpu['code_path']} code path, sm_{gpu['compute_capability']}, "
            f"{gpu['multiprocessors']} multiprocessors, {gpu['memory_bytes'] / 2**30:.0f} GiB, "
            f"{gpu['l2_bytes'] / 2**20:.0f} MiB of L2",
        )
    if not cuda["devices"]:
        yield "GPU", "none"
    yield "Driver", cuda["driver_problem"] or f"CUDA {cuda['driver_version']}"
    yield "NVRTC", cuda["nvrtc_problem"] or f"{cuda['nvrtc_version']}, {cuda['nvrtc_path']}"
    contents = f"{cuda['cache_entries']} kernels, {cuda['cache_bytes'] / 2**20:.1f} MiB"
    yield "Cache", cuda["cache_problem"] or f"{cuda['cache_directory']}, {contents}"
