"""Ratios as a picture."""

from collections.abc import Sequence
from io import BytesIO

from matplotlib.figure import Figure

from wootz._bench.measure import Result

RATIO_LABEL = "best peer's time / Wootz's time (above 1, Wootz is faster)"
MOST_BARS = 60


def draw(results: Sequence[Result], title: str, file_format: str) -> bytes:
    """A bar for each row, or a dot where there are too many to label."""
    ratios = [result.ratio or 0.0 for result in results]
    workloads = [result.workload for result in results]
    families = list(dict.fromkeys(each.family for each in workloads))
    colours = [f"C{families.index(each.family) % 10}" for each in workloads]

    as_bars = len(results) <= MOST_BARS
    figure = Figure(figsize=(9, 1.5 + 0.25 * len(results) if as_bars else 5), layout="constrained")
    figure.suptitle(title)
    axes = figure.add_subplot()
    if as_bars:
        positions = range(len(results))
        bars = axes.barh(positions, ratios, color=colours)
        axes.bar_label(bars, [f"{ratio:.2f}" if ratio else "no ratio" for ratio in ratios])
        labels = [f"{each.family}: {each.name}, {each.dtype}" for each in workloads]
        axes.set_yticks(positions, labels, parse_math=False)
        axes.set(xlabel=RATIO_LABEL, ylim=(len(results) - 0.4, -0.6))
        axes.axvline(1, color="black", linewidth=0.8)
        axes.margins(x=0.1)
    else:
        axes.scatter([each.flops for each in workloads], ratios, color=colours, s=12)
        axes.set(xscale="log", yscale="log", xlabel="operations", ylabel=RATIO_LABEL)
        axes.axhline(1, color="black", linewidth=0.8)
    picture = BytesIO()
    figure.savefig(picture, format=file_format, dpi=120)
    return picture.getvalue()
