"""Outcomes as text and as JSON."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from wootz._bench.jobs.measure import CONTENDERS, Outcome
from wootz._bench.jobs.tasks import Job


class Table:
    """Formats rows one at a time, so that they can be printed as they are measured."""

    def __init__(self, jobs: Sequence[Job], has_memory: bool) -> None:
        self.width = max(len("job"), *(len(job.name) for job in jobs))
        memory = [f"{name} GiB" for name in CONTENDERS if has_memory]
        times = [f"{name} ms" for name in CONTENDERS]
        self.titles = ["dtype", *times, "ratio", *memory, "on wootz", "difference"]

    def line(self, name: str, cells: Sequence[str], remark: str) -> str:
        aligned = (cell.rjust(len(title)) for cell, title in zip(cells, self.titles, strict=False))
        return "  ".join([name.ljust(self.width), *aligned, remark])

    def header(self) -> str:
        return self.line("job", self.titles, "model")

    def row(self, outcome: Outcome) -> str:
        if outcome.failure:
            return self.line(outcome.name, [outcome.dtype, "FAILED"], outcome.failure)
        cells = [
            outcome.dtype,
            *(f"{outcome.seconds[name] * 1e3:.2f}" for name in CONTENDERS),
            f"{outcome.ratio:.2f}",
            *(f"{peak / 2**30:.2f}" for peak in outcome.peak_bytes.values()),
            f"{outcome.share_on_wootz:.0%}",
            f"{outcome.difference:.1e}",
        ]
        return self.line(outcome.name, cells, outcome.description)


def json_row(outcome: Outcome) -> dict[str, Any]:
    row = asdict(outcome) | {"ratio": outcome.ratio}
    del row["is_bad_input"]
    if outcome.difference == math.inf:  # JSON has no such number.
        row["difference"] = None
    return row
