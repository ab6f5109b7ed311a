"""The plots of an HTML report, drawn with matplotlib as SVG."""

import base64
import io
import textwrap
import warnings
from collections import defaultdict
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

from evergrow.research.bench.records import CLASS_SETTING, DOMAIN_SETTING, STREAM_SETTING
from evergrow.research.report.sections import ReportRow, Section
from evergrow.research.report.tables import format_percent
from evergrow.storage.schema import SettingValue

Grid = dict[str, list[SettingValue]]
"""The values that a sweep tries for each setting."""

COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#000000",
    "#882255",
    "#999933",
    "#332288",
    "#8c564b",
    "#9467e0",
    "#6b6b6b",
    "#ff4d88",
)
GREY = "#b5b5b5"
"""The colour of the rows for which no other colour is left."""
WIDTH_INCHES = 4.4
HEIGHT_INCHES = 3.3
MIN_ACCURACY_SPAN = 4
"""The accuracy axis of a sweep's curve spans at least this many points, so that noise does not look like a trend."""

ACCURACY_LABEL = "Accuracy, %"
LEARNING_CURVE_CAPTIONS = {
    CLASS_SETTING: "Accuracy over the tasks so far",
    DOMAIN_SETTING: "Accuracy over all domains",
    STREAM_SETTING: "Accuracy on the classes so far",
}
LOSS_LABELS = {"cross_entropy": "cross-entropy", "method": "the method's own", "guidance": "guidance"}
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "evergrow",  # the same results then give the same file
    "text.parse_math": False,  # a $ in a name is not mathematics
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
}


class Plot(NamedTuple):
    caption: str
    svg: bytes

    @property
    def data_url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


def row_colours(rows: Sequence[ReportRow]) -> list[str]:
    """Return a colour for each row. If there are more rows than colours, the least accurate rows are grey."""
    by_accuracy = sorted(range(len(rows)), key=lambda index: -rows[index].accuracy.mean)
    coloured_rows = sorted(by_accuracy[: len(COLOURS)])
    colours = dict(zip(coloured_rows, COLOURS, strict=False))
    return [colours.get(index, GREY) for index in range(len(rows))]


def section_plots(section: Section) -> list[Plot]:
    """Return the plots that compare a section's rows."""
    return [
        *_final_accuracy_plots(section),
        _render(LEARNING_CURVE_CAPTIONS[section.setting], partial(_draw_learning_curves, section.rows)),
        _render("Parameters against accuracy", partial(_draw_parameters, section.rows)),
    ]


def loss_plot(row: ReportRow) -> Plot | None:
    """Return a plot of the training losses in the row's first run, or None if that run did not train."""
    run = row.results.runs[0]
    losses_by_task = [task.get("losses", {}) for task in run.tasks]
    if not any(losses_by_task):
        return None
    x_label = "Span between scores" if row.results.protocol.setting == STREAM_SETTING else "Task"
    return _render(f"Training loss, with seed {run.seed}", partial(_draw_losses, losses_by_task, x_label))


def _final_accuracy_plots(section: Section) -> Iterator[Plot]:
    """Yield heat maps for a grid of two settings, a curve for a grid of one numeric setting, or else a dot plot."""
    rows = section.rows
    grid = section.sweep.grid if section.sweep else {}
    rows_by_case = defaultdict[str, list[ReportRow]](list)
    for row in rows:
        case = row.cell.case if row.cell else ""
        rows_by_case[case].append(row)
    is_numeric = all(type(value) in (int, float) for values in grid.values() for value in values)
    varied = " and ".join(grid)

    if len(grid) == 2:
        accuracies = [100 * row.accuracy.mean for row in rows]
        for case, case_rows in rows_by_case.items():
            subject = f"{case}: accuracy" if case else "Accuracy"
            draw = partial(_draw_heat_map, case_rows, grid, min(accuracies), max(accuracies))
            yield _render(f"{subject} by {varied}, %", draw)
    elif len(grid) == 1 and is_numeric:
        yield _render(f"Accuracy by {varied}", partial(_draw_sweep_curves, rows_by_case, grid))
    elif len(rows) > 1:
        height = max(HEIGHT_INCHES, 0.3 * len(rows))
        yield _render("Accuracy, with its spread over seeds", partial(_draw_dot_plot, rows), height)


def _render(caption: str, draw: Callable[[Axes], None], height: float = HEIGHT_INCHES) -> Plot:
    svg = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A glyph that matplotlib's font lacks does no harm, because the browser draws the text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Plot(caption, svg.getvalue())


def _draw_losses(losses_by_task: Sequence[dict[str, list[float]]], x_label: str, axes: Axes) -> None:
    """Draw each term of the loss. The curves of task n are spread over the x values from n - 0.5 to n + 0.5."""
    legend = {}
    for number, losses in enumerate(losses_by_task, 1):
        for (term, label), colour in zip(LOSS_LABELS.items(), COLOURS, strict=False):
            if curve := losses.get(term):
                x = number - 0.5 + (np.arange(len(curve)) + 0.5) / len(curve)
                lines = axes.plot(x, curve, ".-", color=colour, linewidth=1.2, markersize=2)
                legend[label] = lines[0]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=x_label, ylabel="Loss", xlim=(0.5, len(losses_by_task) + 0.5))
    axes.grid(axis="y")
    axes.legend(
        legend.values(), legend.keys(), frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize=8
    )


def _draw_learning_curves(rows: Sequence[ReportRow], axes: Axes) -> None:
    """Draw the average accuracy after each task, against the number of classes or images learned so far."""
    count_classes = all(row.results.protocol.setting == CLASS_SETTING for row in rows)
    for row, colour in zip(rows, row_colours(rows), strict=True):
        tasks = row.results.runs[0].tasks
        task_sizes = [len(task["classes"]) if count_classes else task["images"] for task in tasks]
        learned = list(accumulate(task_sizes))
        accuracies = [100 * fmean(matrix_row) for matrix_row in row.mean_matrix()]
        axes.plot(learned, accuracies, "o-", color=colour, markersize=3.5, linewidth=1.4, zorder=_layer(colour))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.set(xlabel="Classes learned" if count_classes else "Images learned", ylabel=ACCURACY_LABEL)
    axes.grid(axis="y")


def _draw_parameters(rows: Sequence[ReportRow], axes: Axes) -> None:
    """Draw the final accuracy against the number of learned parameters."""
    counts = [max(1, row.over_runs("parameters").mean) for row in rows]  # a logarithmic axis cannot show 0
    for row, count, colour in zip(rows, counts, row_colours(rows), strict=True):
        accuracy, error = _accuracy_in_percent(row)
        axes.errorbar(count, accuracy, yerr=error, fmt="o", color=colour, capsize=3, zorder=_layer(colour))
    if max(counts) > 20 * min(counts):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(0, 1.1 * max(counts))
        axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.set(xlabel="Learned parameters", ylabel=ACCURACY_LABEL)
    axes.grid(axis="y")


def _draw_dot_plot(rows: Sequence[ReportRow], axes: Axes) -> None:
    """Draw each row's final accuracy on a line of its own, in the order of the table."""
    for index, (row, colour) in enumerate(zip(rows, row_colours(rows), strict=True)):
        accuracy, error = _accuracy_in_percent(row)
        axes.errorbar(accuracy, index, xerr=error, fmt="o", color=colour, capsize=3)
    axes.set_yticks(range(len(rows)), [_shorten(row.title) for row in rows])
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set(xlabel=ACCURACY_LABEL, ylim=(len(rows) - 0.5, -0.5))
    axes.grid()


def _draw_sweep_curves(rows_by_case: dict[str, list[ReportRow]], grid: Grid, axes: Axes) -> None:
    """Draw the final accuracy against the one setting that the grid varies, with a curve per case."""
    (key,) = grid
    has_several_cases = len(rows_by_case) > 1

    def x_value(row: ReportRow) -> float:
        return float(str(_grid_value(row, key)))

    curves = []
    for index, case_rows in enumerate(rows_by_case.values()):
        rows = sorted(case_rows, key=x_value)
        x = [x_value(row) for row in rows]
        accuracies = [100 * row.accuracy.mean for row in rows]
        errors = [100 * (row.accuracy.std or np.nan) for row in rows]  # NaN draws no error bar
        colour = COLOURS[index % len(COLOURS)] if has_several_cases else "#555555"
        curves.append(axes.errorbar(x, accuracies, yerr=errors, fmt="o-", color=colour, capsize=3))

    # The x axis covers the whole grid, so that a partly finished sweep has the same axis as the finished one.
    planned = sorted(float(str(value)) for value in grid[key])
    if planned[0] > 0 and planned[-1] > 50 * planned[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    tick_step = 1 + len(planned) // 8
    ticks = planned[::tick_step]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])

    low, high = axes.get_ylim()
    padding = max(0, MIN_ACCURACY_SPAN - (high - low)) / 2
    axes.set(xlabel=key, ylabel=ACCURACY_LABEL, ylim=(low - padding, high + padding))
    axes.grid(axis="y")
    if has_several_cases:
        axes.legend(curves, [_shorten(case) for case in rows_by_case], frameon=False)


def _draw_heat_map(rows: Sequence[ReportRow], grid: Grid, lowest: float, highest: float, axes: Axes) -> None:
    """Draw the final accuracy over a grid of two settings.

    `lowest` and `highest` are the extreme accuracies of the whole sweep, so that all its cases share a colour scale.
    """
    y_key, x_key = grid
    y_values = grid[y_key]
    x_values = grid[x_key]
    span = highest - lowest
    accuracies = np.full((len(y_values), len(x_values)), np.nan)
    font_size = min(10, 50 / max(accuracies.shape))
    for row in rows:
        y = y_values.index(_grid_value(row, y_key))
        x = x_values.index(_grid_value(row, x_key))
        accuracies[y, x] = 100 * row.accuracy.mean
        label = format_percent(row.accuracy).replace(" ±", "\n±")
        if row.results.leaks:
            label += "\nleak"
        is_dark = accuracies[y, x] > lowest + 0.6 * span
        text_colour = "white" if is_dark else "black"
        axes.text(x + 0.5, y + 0.5, label, ha="center", va="center", color=text_colour, size=font_size)

    scale_start = lowest - 0.1 * span  # even the worst cell is darker than an empty one
    scale_end = highest + 1e-9
    if span == 0:  # equal cells are all light, to suit their black text
        scale_end += 1
    axes.pcolormesh(accuracies, cmap="Blues", vmin=scale_start, vmax=scale_end, edgecolor="white")
    x_label_width = 40 // len(x_values)
    axes.set_xticks(np.arange(len(x_values)) + 0.5, [_shorten(str(value), x_label_width) for value in x_values])
    axes.set_yticks(np.arange(len(y_values)) + 0.5, [_shorten(str(value)) for value in y_values])
    axes.set(xlabel=x_key, ylabel=y_key, ylim=(len(y_values), 0))
    axes.spines[:].set_visible(False)


def _accuracy_in_percent(row: ReportRow) -> tuple[float, float | None]:
    """Return the mean accuracy and its standard deviation, which is None for a single run."""
    mean, std = row.accuracy
    return 100 * mean, None if std is None else 100 * std


def _layer(colour: str) -> int:
    """Return the z-order that draws coloured rows above grey ones."""
    return 2 if colour == GREY else 3


def _grid_value(row: ReportRow, key: str) -> SettingValue:
    assert row.cell
    return row.cell.values[key]


def _shorten(text: str, width: int = 26) -> str:
    """Fit a label on two lines of `width` characters, and drop any control characters."""
    printable = "".join(filter(str.isprintable, text))
    return textwrap.fill(printable, max(width, 6), max_lines=2, placeholder="…")
