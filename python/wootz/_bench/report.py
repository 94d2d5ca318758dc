"""Results as text and as JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from wootz._bench import BenchError, catalogue
from wootz._bench.ceilings import Ceilings
from wootz._bench.measure import WOOTZ, Result
from wootz._bench.workload import Workload

SWEEP_TARGET = 0.85


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 2e-3 else f"{seconds * 1e3:.2f} ms"


def rate(flops_per_second: float) -> str:
    return f"{flops_per_second / 1e12:.3g} TFLOP/s"


def describe_ceilings(ceilings: Ceilings) -> str:
    rates = [f"{rate(value)} in {dtype}" for dtype, value in ceilings.flops_per_second.items()]
    memory = f"{ceilings.bytes_per_second / 1e9:.0f} GB/s"
    return f"Limits, measured on large products: {', '.join(rates)}, {memory}"


def share_of_limit(result: Result, ceilings: Ceilings) -> float | None:
    if result.failed:
        return None
    return ceilings.floor_seconds(result.workload) / result.seconds[WOOTZ]


class Table:
    """Formats rows one at a time, so that they can be printed as they are measured."""

    def __init__(self, workloads: Sequence[Workload], ceilings: Ceilings) -> None:
        self.ceilings = ceilings
        self.titles = ("family", "name", "shape", "dtype")
        self.widths = {
            title: max(len(title), *(len(getattr(each, title)) for each in workloads))
            for title in self.titles
        }

    def header(self) -> str:
        labels = "  ".join(title.ljust(self.widths[title]) for title in self.titles)
        return f"{labels} {'wootz':>10} {'TFLOP/s':>8} {'limit':>6} {'ratio':>6}  peers"

    def row(self, result: Result) -> str:
        workload = result.workload
        labels = "  ".join(getattr(workload, t).ljust(self.widths[t]) for t in self.titles)
        others = [f"{name} {duration(result.seconds[name])}" for name in result.peers]
        others += [f"{name} not timed: {reason}" for name, reason in result.untimed.items()]
        if result.failed:
            return f"{labels} {'FAILED':>10} {'':22}  {', '.join(others)}"
        seconds = result.seconds[WOOTZ]
        ratio = f"{result.ratio:.2f}" if result.ratio else "-"
        return (
            f"{labels} {duration(seconds):>10} {workload.flops / seconds / 1e12:>8.3f} "
            f"{share_of_limit(result, self.ceilings):>6.0%} {ratio:>6}  {', '.join(others)}"
        )


def family_summaries(results: Sequence[Result], by_dtype: bool) -> dict[str, dict[str, Any]]:
    """Of the rows that have a ratio."""
    families = defaultdict(list)
    for result in results:
        if result.ratio:
            suffix = f" {result.workload.dtype}" if by_dtype else ""
            families[result.workload.family + suffix].append((result.ratio, result.workload.name))
    return {family: _summary(rows) for family, rows in families.items()}


def _summary(rows: Sequence[tuple[float, str]]) -> dict[str, Any]:
    ratios, (worst, name) = [ratio for ratio, _ in rows], min(rows)
    return {
        "rows": len(rows),
        "mean": geometric_mean(ratios),
        "median": median(ratios),
        "worst": worst,
        "worst_row": name,
    }


def describe_families(summaries: dict[str, dict[str, Any]]) -> Iterator[str]:
    width = max(map(len, ["family", *summaries]))
    yield f"{'family':<{width}}  rows  geometric mean  median  worst"
    figures = "{rows:>4}  {mean:>14.2f}  {median:>6.2f}  {worst:>5.2f}  {worst_row}"
    for family, summary in summaries.items():
        yield f"{family:<{width}}  {figures.format_map(summary)}"


def share_on_target(results: Sequence[Result]) -> float:
    """A row that failed misses the target. One without a peer is not counted."""
    ratios = [result.ratio or 0 for result in results if result.ratio or result.failed]
    return sum(ratio >= SWEEP_TARGET for ratio in ratios) / max(len(ratios), 1)


def worst_rows(results: Sequence[Result], count: int = 10) -> list[Result]:
    compared = [result for result in results if result.ratio or result.failed]
    return sorted(compared, key=lambda result: result.ratio or 0)[:count]


def json_row(result: Result, ceilings: Ceilings) -> dict[str, Any]:
    return {
        "workload": asdict(result.workload),
        "seconds": result.seconds,
        "untimed": result.untimed,
        "ratio": result.ratio,
        "share_of_limit": share_of_limit(result, ceilings),
    }


def _read_row(row: Any) -> Result:
    seconds, untimed = row["seconds"], dict(row["untimed"])
    for name, time in seconds.items():
        if type(time) not in (int, float) or not 1e-12 < time < 1e12:
            raise ValueError(f"the time of {name} is {time!r}, and must be a number of seconds")
    if WOOTZ not in seconds and WOOTZ not in untimed:
        raise ValueError(f"a row has no time of {WOOTZ}")
    return Result(catalogue.parse(row["workload"]), seconds, untimed)


def read_results(path: Path) -> tuple[list[Result], str]:
    """The rows and the machine of a file that `--json` wrote."""
    try:
        saved = json.loads(path.read_bytes())
        results = [_read_row(row) for row in saved["rows"]]
        if not results:
            raise ValueError("it has none")
        return results, str(saved["machine"])
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from None
    except (AttributeError, BenchError, KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise BenchError(f"{path} does not hold rows that --json wrote: {cause}") from None
