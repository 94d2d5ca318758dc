"""Results as a picture."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from math import ceil, floor, log2
from statistics import geometric_mean
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from wootz._bench.masked import Masked
from wootz._bench.measure import WOOTZ, Result

RATIO_LABEL = "best peer's time / Wootz's time (above 1, Wootz is faster)"

Sweeps = dict[Masked, dict[float, dict[str, float]]]  # Seconds by product, density and contender.


def draw(results: Sequence[Result], title: str, file_format: str) -> bytes:
    sweeps = density_sweeps(results)
    figure = draw_times(sweeps) if sweeps else draw_families(results)
    figure.suptitle(title, parse_math=False)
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


def draw_families(results: Sequence[Result]) -> Figure:
    """A line for each family, with a dot for each of its workloads."""
    families: dict[str, list[Result]] = defaultdict(list)
    rows = {(x.workload.family, x.workload.name, x.workload.dtype) for x in results}
    has_types = len({row[:2] for row in rows}) < len(rows)  # A CPU runs each row in two.
    for result in results:
        each = result.workload
        families[f"{each.family} {each.dtype}" if has_types else each.family].append(result)

    figure = Figure(figsize=(9, 1.5 + 0.24 * len(families)), layout="constrained")
    axes = figure.add_subplot()
    dots: list[tuple[float, int]] = []
    means: list[tuple[float, int]] = []
    notes = []
    for line, members in enumerate(families.values()):
        ratios = [result.ratio for result in members if result.ratio]
        dots += [(ratio, line) for ratio in ratios]
        if ratios:
            means.append((geometric_mean(ratios), line))
        note = f"{means[-1][0]:.2f}" if ratios else "no ratio"
        failures = sum(result.failed for result in members)
        notes.append(f"{note}, {failures} failed" if failures else note)

    def mark(points: list[tuple[float, int]], label: str, **style: Any) -> None:
        axes.plot([x for x, _ in points], [y for _, y in points], ls="", label=label, **style)

    as_dots = {"marker": "o", "markeredgewidth": 0, "alpha": 0.7}
    as_bars = {"marker": "|", "markeredgewidth": 2, "markersize": 13}
    mark([dot for dot in dots if dot[0] < 1], "Wootz slower", color="#d55e00", **as_dots)
    mark([dot for dot in dots if dot[0] >= 1], "Wootz faster", color="#0072b2", **as_dots)
    mark(means, "geometric mean (also on the right)", color="black", **as_bars)
    axes.axvline(1, color="black", linewidth=0.8, label="best peer")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)

    ratios = [ratio for ratio, _ in dots]
    low, high = min([0.5, *ratios]) / 1.1, max([2, *ratios]) * 1.1
    powers = [2.0**power for power in range(ceil(log2(low)), floor(log2(high)) + 1)]
    axes.set(xscale="log", xlim=(low, high), ylim=(len(families) - 0.4, -0.6), xlabel=RATIO_LABEL)
    axes.set_xticks(powers, [f"{power:g}" for power in powers])
    axes.minorticks_off()
    axes.grid(color="0.9")
    labels = [family_label(name, members) for name, members in families.items()]
    axes.set_yticks(range(len(families)), labels, parse_math=False)
    axes.tick_params(left=False)
    for line, note in enumerate(notes):
        axes.text(1.01, line, note, transform=axes.get_yaxis_transform(), va="center")
    return figure


def family_label(name: str, members: Sequence[Result]) -> str:
    """Names the peers that were best on some workload."""
    peers = dict.fromkeys(result.peers[0] for result in members if result.ratio)
    return f"{name} vs {', '.join(peers)}" if peers else name
