"""Where the calls beneath the dispatcher went."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from wootz._torch.aten import kernels


class Row(NamedTuple):
    operator: str
    device: str
    reason: str | None  # Why these calls stayed with PyTorch, or None if they ran on Wootz.
    calls: int


@dataclass(frozen=True, repr=False)
class Report:
    """Prints as a table."""

    rows: tuple[Row, ...]

    def __repr__(self) -> str:
        if not self.rows:
            return "No product, convolution or attention has run under wootz.torch.enable()."
        lines = [("operator", "device", "calls", "ran on")]
        for operator, device, reason, calls in self.rows:
            lines.append(
                (operator, device, str(calls), f"PyTorch: {reason}" if reason else "Wootz")
            )
        names, counts = (max(len(line[column]) for line in lines) for column in (0, 2))
        return "\n".join(f"{a:<{names}}  {b:<6}  {c:>{counts}}  {d}" for a, b, c, d in lines)


def _public_name(name: str) -> str:
    """Which of its attention kernels PyTorch would have called is of no interest."""
    if "attention" not in name:
        return name
    family = "scaled_dot_product_attention" if "scaled" in name else "varlen_attention"
    return family + "_backward" * name.endswith("backward")


def collect(clear: bool) -> Report:
    totals: Counter[tuple[str, str, str | None]] = Counter()
    for op, kernel in kernels().items():
        for device, reason, calls in kernel.counts(clear):
            totals[_public_name(op.overloadpacket.__name__), device, reason] += calls
    rows = (Row(*key, calls) for key, calls in totals.items())
    return Report(tuple(sorted(rows, key=lambda row: (row.operator, row.device, row.reason or ""))))
