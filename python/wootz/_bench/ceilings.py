"""The hardware's limits, measured on problems that reach them."""

from collections.abc import Iterable
from dataclasses import dataclass

from wootz._bench import BenchError
from wootz._bench.machine import Machine
from wootz._bench.matmul import Matmul
from wootz._bench.measure import WOOTZ, measure
from wootz._bench.workload import Workload


@dataclass(frozen=True)
class Ceilings:
    flops_per_second: dict[str, float]  # By type.
    bytes_per_second: float

    def floor_seconds(self, workload: Workload) -> float:
        arithmetic = workload.flops / self.flops_per_second[workload.dtype]
        return max(arithmetic, workload.bytes_moved / self.bytes_per_second)


def measure_ceilings(machine: Machine, dtypes: Iterable[str]) -> Ceilings:
    on_gpu = machine.device == "gpu"

    def best_seconds(probe: Workload) -> float:
        # On the GPU cuBLAS is enough, and Wootz would compile variants that no row asked for.
        result = measure(probe, machine, skip=[WOOTZ] if on_gpu else [])
        if not result.seconds:
            raise BenchError(f"cannot measure the limits on {probe.shape}: {result.untimed}")
        return min(result.seconds.values())

    def rate(dtype: str) -> float:
        square = Matmul(m=8192, n=8192, k=8192, dtype=dtype)
        probe = square.scaled(machine.large_flops / (8 if on_gpu and dtype == "f32" else 1))
        return probe.flops / best_seconds(probe)

    rates = {dtype: rate(dtype) for dtype in sorted(set(dtypes))}
    if on_gpu and "f32" in rates:
        # Six bfloat16 products on the tensor cores make one of float32 accuracy.
        rates["f32"] = max(rates["f32"], (rates.get("bf16") or rate("bf16")) / 6)

    rows = min(16 * machine.cache_bytes, 2**30) // (4 * 8192)
    stream = Matmul(m=1, n=max(rows, 8192), k=8192, dtype="f32")
    return Ceilings(rates, stream.bytes_moved / best_seconds(stream))
