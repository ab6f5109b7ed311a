"""A section's plots, each as the address of an SVG picture."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from statistics import fmean
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from evergrow.research.bench.records import CLASS, DOMAIN, STREAM
from evergrow.research.report.sections import Benchmark, Section
from evergrow.research.report.tables import percent
from evergrow.storage.records import Value

COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),
    *("#882255", "#999933", "#332288", "#8c564b", "#9467e0", "#6b6b6b", "#ff4d88"),
)
GREY = "#b5b5b5"
ACCURACY = "Accuracy, %"
LEAST_SPAN = 4
"""A curve's axis spans at least so many points, or noise would look like a trend."""
OVER_TIME = {
    CLASS: "Accuracy over the tasks so far",
    DOMAIN: "Accuracy over all domains",
    STREAM: "Accuracy on the classes so far",
}
TERMS = {"cross_entropy": "cross-entropy", "method": "the method's own", "guidance": "guidance"}
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "evergrow",
    "text.parse_math": False,  # a $ in a name stays a $
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
}


class Plot(NamedTuple):
    caption: str
    address: str


def colours(rows: Sequence[Benchmark]) -> list[str]:
    """Where there are more rows than colours, the best get them."""
    best = sorted(sorted(range(len(rows)), key=lambda place: -rows[place].accuracy.mean)[: len(COLOURS)])
    return [COLOURS[best.index(place)] if place in best else GREY for place in range(len(rows))]


def plots(section: Section) -> Iterator[Plot]:
    rows, grid = section.rows, section.sweep.grid if section.sweep else {}
    cases: dict[str, list[Benchmark]] = {}
    for row in rows:
        cases.setdefault(row.cell.case if row.cell else "", []).append(row)
    numeric = all(type(value) in (int, float) for values in grid.values() for value in values)
    if len(grid) == 2:
        limits = [100 * extreme(row.accuracy.mean for row in rows) for extreme in (min, max)]
        for case, own in cases.items():
            caption = f"{case}: accuracy" if case else "Accuracy"
            yield _plot(f"{caption} by {' and '.join(grid)}, %", partial(_heat_map, own, grid, limits))
    elif len(grid) == 1 and numeric:
        yield _plot(f"Accuracy by {next(iter(grid))}", partial(_curve, cases, grid))
    elif len(rows) > 1:
        yield _plot("Accuracy, with its spread over seeds", partial(_dots, rows), max(3.3, 0.3 * len(rows)))
    by_class = all(row.results.protocol.setting == CLASS for row in rows)
    yield _plot(OVER_TIME[section.setting], partial(_over_tasks, rows, by_class))
    yield _plot("Parameters against accuracy", partial(_parameters, rows))


def losses(row: Benchmark) -> Iterator[Plot]:
    """Plot the first run's losses, if it trained."""
    run, unit = row.results.runs[0], "Span between scores" if row.results.protocol.setting == STREAM else "Task"
    if any(curves := [task.get("losses", {}) for task in run.tasks]):
        yield _plot(f"The loss in training, with seed {run.seed}", partial(_losses, curves, unit))


def _plot(caption: str, draw: Callable[[Axes], None], height: float = 3.3) -> Plot:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure = Figure(figsize=(4.4, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return Plot(caption, f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}")


def _losses(curves: Sequence[dict[str, list[float]]], unit: str, axes: Axes) -> None:
    """Each task's curves span one unit about its number."""
    lines = {}
    for number, task in enumerate(curves, 1):
        for (term, label), colour in zip(TERMS.items(), COLOURS, strict=False):
            if means := task.get(term):
                steps = number - 0.5 + (np.arange(len(means)) + 0.5) / len(means)
                (lines[label],) = axes.plot(steps, means, ".-", color=colour, linewidth=1.2, markersize=2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=unit, ylabel="Loss", xlim=(0.5, len(curves) + 0.5))
    axes.grid(axis="y")
    axes.legend(lines.values(), lines, frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize=8)


def _over_tasks(rows: Sequence[Benchmark], by_class: bool, axes: Axes) -> None:
    for row, colour in zip(rows, colours(rows), strict=True):
        tasks = row.results.runs[0].tasks
        learned = list(accumulate(len(task["classes"]) if by_class else task["images"] for task in tasks))
        means = [100 * fmean(line) for line in row.matrix()]
        axes.plot(learned, means, "o-", color=colour, markersize=3.5, linewidth=1.4, zorder=2 + (colour != GREY))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.set(xlabel="Classes learned" if by_class else "Images learned", ylabel=ACCURACY)
    axes.grid(axis="y")


def _parameters(rows: Sequence[Benchmark], axes: Axes) -> None:
    counts = [max(1, row.over_runs("parameters").mean) for row in rows]
    for row, count, colour in zip(rows, counts, colours(rows), strict=True):
        mean, std = row.accuracy
        axes.errorbar(
            count, 100 * mean, std and 100 * std, fmt="o", color=colour, capsize=3, zorder=2 + (colour != GREY)
        )
    if max(counts) > 20 * min(counts):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(0, 1.1 * max(counts))
        axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.set(xlabel="Learned parameters", ylabel=ACCURACY)
    axes.grid(axis="y")


def _dots(rows: Sequence[Benchmark], axes: Axes) -> None:
    for place, (row, colour) in enumerate(zip(rows, colours(rows), strict=True)):
        mean, std = row.accuracy
        axes.errorbar(100 * mean, place, xerr=std and 100 * std, fmt="o", color=colour, capsize=3)
    axes.set_yticks(range(len(rows)), [_short(row.title) for row in rows])
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set(xlabel=ACCURACY, ylim=(len(rows) - 0.5, -0.5))
    axes.grid()


def _curve(cases: dict[str, list[Benchmark]], grid: dict[str, list[Value]], axes: Axes) -> None:
    """The axis spans the whole grid, so a sweep that has run in part is drawn as it will be in the end."""
    ((key, planned),) = grid.items()

    def value(row: Benchmark) -> float:
        return float(str(_at(row, key)))

    lines = []
    for number, own in enumerate(cases.values()):
        rows = sorted(own, key=value)
        means, stds = 100 * np.array([(row.accuracy.mean, row.accuracy.std or np.nan) for row in rows]).T
        colour = COLOURS[number % len(COLOURS)] if len(cases) > 1 else "#555555"
        lines.append(axes.errorbar(list(map(value, rows)), means, stds, fmt="o-", color=colour, capsize=3))
    values = sorted(float(str(each)) for each in planned)
    if 0 < 50 * values[0] < values[-1]:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(ticks := values[:: 1 + len(values) // 8], [f"{tick:g}" for tick in ticks])
    low, high = axes.get_ylim()
    room = max(0, LEAST_SPAN - (high - low)) / 2
    axes.set(xlabel=key, ylabel=ACCURACY, ylim=(low - room, high + room))
    axes.grid(axis="y")
    if len(cases) > 1:
        axes.legend(lines, list(map(_short, cases)), frameon=False)


def _heat_map(rows: Sequence[Benchmark], grid: dict[str, list[Value]], limits: Sequence[float], axes: Axes) -> None:
    (down, downs), (across, acrosses) = grid.items()
    means, (low, high) = np.full((len(downs), len(acrosses)), np.nan), limits
    for row in rows:
        y, x = downs.index(_at(row, down)), acrosses.index(_at(row, across))
        means[y, x] = 100 * row.accuracy.mean
        ink = "white" if means[y, x] > low + 0.6 * (high - low) else "black"
        label = percent(row.accuracy).replace(" ±", "\n±") + "\nleak" * bool(row.results.leaks)
        axes.text(x + 0.5, y + 0.5, label, ha="center", va="center", color=ink, size=min(10, 50 / max(means.shape)))
    axes.pcolormesh(
        means, cmap="Blues", vmin=low - 0.1 * (high - low), vmax=high + 1e-9 + (high == low), edgecolor="white"
    )
    axes.set_xticks(np.arange(len(acrosses)) + 0.5, [_short(str(value), 40 // len(acrosses)) for value in acrosses])
    axes.set_yticks(np.arange(len(downs)) + 0.5, [_short(str(value)) for value in downs])
    axes.set(xlabel=across, ylabel=down, ylim=(len(downs), 0))
    axes.spines[:].set_visible(False)


def _at(row: Benchmark, key: str) -> Value:
    assert row.cell
    return row.cell.values[key]


def _short(text: str, width: int = 26) -> str:
    printable = "".join(filter(str.isprintable, text))
    return textwrap.fill(printable, max(width, 6), max_lines=2, placeholder="…")
