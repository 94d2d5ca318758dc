"""Lists of workloads: read from JSON, filtered, scaled for the CPU, or drawn at random."""

import json
import math
import random
from collections.abc import Sequence
from dataclasses import MISSING, fields, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from wootz._bench import BenchError
from wootz._bench.attention import Attention
from wootz._bench.conv import CONV_OPS, Conv
from wootz._bench.conv_first import ConvFirst
from wootz._bench.expert_layer import ExpertLayer
from wootz._bench.experts import Projection, WeightGradient
from wootz._bench.fp8 import QuantizeFp8, ScaledGatherMm, ScaledMm
from wootz._bench.gathered_matrices import GatheredMatrices
from wootz._bench.masked import Masked
from wootz._bench.matmul import LAYOUTS, Matmul
from wootz._bench.paged_attention import PagedAttention
from wootz._bench.quantized import GatherQmm, QuantizedMatmul
from wootz._bench.varlen_attention import VarlenAttention
from wootz._bench.workload import Workload

BUILT_IN = Path(__file__).with_name("workloads.json")
OPERATORS: dict[str, type[Workload]] = {
    kind.op: kind
    for kind in (
        Matmul,
        Projection,
        GatheredMatrices,
        WeightGradient,
        ExpertLayer,
        Masked,
        ConvFirst,
        Attention,
        VarlenAttention,
        PagedAttention,
        QuantizedMatmul,
        GatherQmm,
        ScaledMm,
        ScaledGatherMm,
        QuantizeFp8,
    )
}
OPERATORS |= dict.fromkeys(CONV_OPS, Conv)


def load(
    path: Path, families: Sequence[str] = (), names: Sequence[str] = ()
) -> tuple[list[Workload], list[str]]:
    """The matching workloads, and the `op` of each matching row that cannot be timed."""
    numbered = list(enumerate(read_rows(path), 1))
    for field, patterns in (("family", families), ("name", names)):
        if patterns:
            values = [str(row.get(field, getattr(Workload, field))) for _, row in numbered]
            wanted = matching(values, patterns, field)
            numbered = [row for row, value in zip(numbered, values, strict=True) if value in wanted]

    workloads, left_out = [], []
    for number, row in numbered:
        if row["op"] not in OPERATORS:
            left_out.append(row["op"])
            continue
        try:
            workloads.append(parse(row))
        except BenchError as error:
            raise BenchError(f"{path}, workload {number}: {error}") from None
    if not workloads:
        raise BenchError(
            f"nothing to time: op is {', '.join(map(repr, dict.fromkeys(left_out)))}, "
            f"and the benchmark has {', '.join(map(repr, OPERATORS))}"
        )
    return workloads, left_out


def read_rows(path: Path) -> list[dict[str, Any]]:
    try:
        rows = json.loads(path.read_bytes())
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise BenchError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(rows, list) or not rows:
        raise BenchError(f"{path} must hold a list of one or more workloads: [{{...}}, {{...}}]")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or not isinstance(row.get("op"), str):
            raise BenchError(
                f'{path}, workload {number}: expected an object like {{"op": "matmul", ...}}'
            )
    return rows


def matching(values: Sequence[str], patterns: Sequence[str], field: str) -> set[str]:
    for pattern in patterns:
        if not any(fnmatchcase(value, pattern) for value in values):
            known = ", ".join(dict.fromkeys(values))
            raise BenchError(f"no {field} matches {pattern!r}; choose from {known}")
    return {value for value in values if any(fnmatchcase(value, p) for p in patterns)}


def parse(row: dict[str, Any]) -> Workload:
    kind = OPERATORS[row["op"]]
    known = [field.name for field in fields(kind)]
    if unknown := [key for key in row if key not in known]:
        raise BenchError(f"unknown key {unknown[0]!r}; {row['op']} takes {', '.join(known)}")
    if missing := [f.name for f in fields(kind) if f.default is MISSING and f.name not in row]:
        raise BenchError(f"{row['op']} needs {', '.join(missing)}")
    return kind(**row)


def for_cpu(workloads: Sequence[Workload], flops: float, dtype: str | None) -> list[Workload]:
    """Scaled down, in both types that matter on a CPU. Rows of a family that become equal merge."""
    distinct: dict[Workload, Workload] = {}
    for cpu_dtype in [dtype] if dtype else ["f32", "bf16"]:
        for workload in workloads:
            if dtype or cpu_dtype == "f32" or workload.dtype != "f32":
                scaled = replace(workload, dtype=cpu_dtype).scaled(flops)
                distinct.setdefault(replace(scaled, name=""), scaled)
    return list(distinct.values())


def at_densities(workloads: Sequence[Workload], densities: Sequence[float]) -> list[Workload]:
    """Each masked product once for each density, which all of its masks get."""
    swept: list[Workload] = []
    for each in workloads:
        if not isinstance(each, Masked):
            raise BenchError(f"--densities needs masked products, and {each.name} has no mask")
        swept += [replace(each, density=dict.fromkeys(each.density, x)) for x in densities]
    return swept


def draw(count: int, seed: int, dtype: str, max_flops: float, max_bytes: int) -> list[Workload]:
    """Random products. One past a bound is drawn again; the type does not change the shapes."""
    generator = random.Random(seed)

    def log_uniform(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    workloads: list[Workload] = []
    while len(workloads) < count:
        m, n, k = (log_uniform(1, 16384) for _ in range(3))
        batch = log_uniform(2, 256) if generator.random() < 0.25 else 1
        layout = generator.choice(LAYOUTS)
        widest = Matmul(m=m, n=n, k=k, batch=batch, layout=layout, dtype="f32")
        if widest.flops <= max_flops and widest.bytes_moved <= max_bytes:
            name = f"random-{len(workloads)}"
            workloads.append(replace(widest, family="sweep", name=name, dtype=dtype))
    return workloads
