"""Results as a picture."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO

from matplotlib import rc_context
from matplotlib.figure import Figure

from wootz._bench.masked import Masked
from wootz._bench.measure import WOOTZ, Result

RATIO_LABEL = "best peer's time / Wootz's time (above 1, Wootz is faster)"
MOST_BARS = 60

Sweeps = dict[Masked, dict[float, dict[str, float]]]  # Seconds by product, density and contender.


def draw(results: Sequence[Result], title: str, file_format: str) -> bytes:
    sweeps = density_sweeps(results)
    figure = draw_times(sweeps) if sweeps else draw_ratios(results)
    figure.suptitle(title)
    picture = BytesIO()
    with rc_context({"svg.fonttype": "none"}):  # Text stays text, which keeps the file small.
        figure.savefig(picture, format=file_format, dpi=120)
    return picture.getvalue()


def density_sweeps(results: Sequence[Result]) -> Sweeps:
    """Empty unless every row is a masked product that was timed at several densities."""
    sweeps: Sweeps = defaultdict(dict)
    for result in results:
        each = result.workload
        if not isinstance(each, Masked) or len(set(each.density.values())) > 1:
            return {}
        full = replace(each, density=dict.fromkeys(each.density, 1))
        sweeps[full][max(each.density.values())] = result.seconds
    return sweeps if all(len(sweep) > 1 for sweep in sweeps.values()) else {}


def draw_times(sweeps: Sweeps) -> Figure:
    """A panel for each product, with a line for each contender."""
    columns = min(len(sweeps), 2)
    rows = -(-len(sweeps) // columns)
    figure = Figure(figsize=(4.5 * columns, 0.4 + 3.2 * rows), layout="constrained")
    peers = {name for sweep in sweeps.values() for times in sweep.values() for name in times}
    for position, (each, sweep) in enumerate(sweeps.items(), 1):
        axes = figure.add_subplot(rows, columns, position)
        for colour, name in enumerate([WOOTZ, *sorted(peers - {WOOTZ})]):
            if timed := sorted(density for density, times in sweep.items() if name in times):
                times = [1e3 * sweep[density][name] for density in timed]
                axes.plot(timed, times, f".-C{colour % 10}", label=name)
        masks = ", ".join(f"mask_{name}" for name in each.density)
        sizes = f"{each.m}x{each.n}x{each.k} {each.layout} {each.dtype}"
        axes.set_title(f"{sizes}, blocks of {each.block}", fontsize="medium")
        axes.set(xlabel=f"share of blocks kept by {masks}", ylabel="ms", xlim=0, ylim=0)
        axes.legend()
    return figure


def draw_ratios(results: Sequence[Result]) -> Figure:
    """A bar for each row, or a dot where there are too many to label."""
    ratios = [result.ratio or 0.0 for result in results]
    workloads = [result.workload for result in results]
    families = list(dict.fromkeys(each.family for each in workloads))
    colours = [f"C{families.index(each.family) % 10}" for each in workloads]

    as_bars = len(results) <= MOST_BARS
    figure = Figure(figsize=(9, 1.5 + 0.25 * len(results) if as_bars else 5), layout="constrained")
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
    return figure
