"""The tables of a report and the notes below them, as plain text that each format then escapes and lays out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from evergrow.errors import counted
from evergrow.research.bench.records import CLASS_SETTING, DOMAIN_SETTING, STREAM_SETTING
from evergrow.research.report.comparison import (
    Difference,
    Pair,
    baseline_pairs,
    describe_confounds,
    is_guided_version,
    pair_with_baseline,
)
from evergrow.research.report.sections import MeanAndStd, ReportRow, Section

METRIC_TITLES = {
    "average_accuracy": "Accuracy",
    "accuracy_with_vote_leak": "With vote (leak)",
    "accuracy_without_vote": "Without vote",
    "average_incremental_accuracy": "Avg. incremental",
    "forgetting": "Forgetting",
    "right_prompt": "Right prompt",
    "pooled_accuracy": "Pooled accuracy",
    "backward_transfer": "Backward transfer",
}
VOTE_METRICS = ("accuracy_with_vote_leak", "accuracy_without_vote")
OTHER_TITLES = {
    "difference": "Difference, points",
    "parameters": "Parameters",
    "tasks": "Tasks",
    "seeds": "Seeds",
    "training_seconds": "Training, s",
    "prediction_seconds": "Prediction, s",
    "published": "Published (quoted), %",
    "departures": "Departures",
    "precision": "Number format",
}
"""The columns that are not metrics. Any setting can be a column too, with its name as the title."""

DEFAULT_COLUMNS = (
    "average_accuracy",
    *VOTE_METRICS,
    "average_incremental_accuracy",
    "forgetting",
    "right_prompt",
    "parameters",
    "tasks",
    "seeds",
    "training_seconds",
    "prediction_seconds",
    "published",
    "departures",
)
EMPTY_CELL = "-"

ACCURACY_NOTES = {
    CLASS_SETTING: "Accuracy is the mean over all tasks, measured after the last task.",
    DOMAIN_SETTING: "Accuracy is the mean over all domains, measured after the last domain.",
    STREAM_SETTING: (
        "Accuracy is measured at the end of the stream. "
        "Any time is the mean accuracy along the stream, each time on the classes seen so far."
    ),
}
DIFFERENCE_NOTE = (
    "A difference is the run's figure minus its baseline's, averaged over the seeds that both have. With several "
    "seeds, the brackets give the 95 % confidence interval of a difference in accuracy, which covers the choice of "
    "both the seeds and the scored images. Any ± is the standard deviation over the seeds."
)
UNGUIDED_BASELINE = "the same method without guidance"


class Table(NamedTuple):
    header: list[str]
    lines: list[list[str]]


def shown_columns(section: Section) -> list[str]:
    """Return the names of the section's columns, without those that are empty in every row."""
    return [
        column
        for column in with_default_columns(section, DEFAULT_COLUMNS).columns
        if any(_cell(section, row, column) != EMPTY_CELL for row in section.rows)
    ]


def with_default_columns(section: Section, defaults: Sequence[str]) -> Section:
    """Give a section these columns, unless the user has chosen some."""
    if not any(row.results.leaks for row in section.rows):  # the accuracy without the vote would repeat the accuracy
        defaults = [column for column in defaults if column != "accuracy_without_vote"]
    return replace(section, columns=section.columns or defaults)


def results_table(section: Section) -> Table:
    """Return the section's main table, with one line per benchmark."""
    columns = shown_columns(section)
    header = ["Run", *(_column_title(section, column) for column in columns)]
    lines = []
    for row in section.rows:
        cells = [_cell(section, row, column) for column in columns]
        lines.append([row.title, *cells])
    return Table(header, lines)


def differences_table(section: Section, pairs: Sequence[Pair] | None = None) -> Table:
    """Return the table of paired differences. By default, each row of the section is paired with its baseline."""
    if pairs is None:
        pairs = baseline_pairs(section)
    metrics = [column for column in shown_columns(section) if column in METRIC_TITLES] or ["average_accuracy"]
    header = ["Run", "Against", "Seeds", *(f"{_metric_title(section, metric)}, points" for metric in metrics)]
    lines = []
    for pair in pairs:
        differences = [_format_difference(pair.difference(metric)) for metric in metrics]
        lines.append([pair.row.title, pair.baseline.title, str(len(pair.seeds)), *differences])
    return Table(header, lines)


def format_percent(figure: MeanAndStd | None) -> str:
    """Format a fraction as a percentage without the sign, such as `75.7 ± 0.6`."""
    if figure is None:
        return EMPTY_CELL
    if figure.std is None:
        return f"{100 * figure.mean:.1f}"
    return f"{100 * figure.mean:.1f} ± {100 * figure.std:.1f}"


def _format_difference(difference: Difference | None) -> str:
    """Format a difference in percentage points, such as `+2.0 (-0.5 to +4.5)`, `+2.0 ± 1.0` or `+2.0`."""
    if difference is None:
        return EMPTY_CELL
    mean, std, margin = difference
    if std is None:
        return f"{100 * mean:+.1f}"
    if margin is None:
        return f"{100 * mean:+.1f} ± {100 * std:.1f}"
    lowest = max(-1, mean - margin)
    highest = min(1, mean + margin)
    return f"{100 * mean:+.1f} ({100 * lowest:+.1f} to {100 * highest:+.1f})"


def _column_title(section: Section, column: str) -> str:
    if column in METRIC_TITLES:
        return f"{_metric_title(section, column)}, %"
    return OTHER_TITLES.get(column, column)


def _metric_title(section: Section, metric: str) -> str:
    if section.setting == STREAM_SETTING and metric == "average_incremental_accuracy":
        return "Any time"
    return METRIC_TITLES[metric]


def _cell(section: Section, row: ReportRow, column: str) -> str:
    if column in METRIC_TITLES:
        return format_percent(row.metric(column))
    match column:
        case "parameters":
            return f"{row.over_runs(column).mean:,.0f}"
        case "training_seconds" | "prediction_seconds":
            times = row.seconds_by_hardware(column).values()
            return " / ".join(f"{seconds:,.0f}" if seconds >= 10 else f"{seconds:.1f}" for seconds in times)
        case "difference":
            pair = pair_with_baseline(row, section)
            return _format_difference(pair.difference("average_accuracy")) if pair else EMPTY_CELL
        case "seeds":
            return str(len(row.results.runs))
        case "published":
            if not row.quoted:
                return EMPTY_CELL
            accuracy = f"{100 * row.quoted.average_accuracy:.2f}"
            return f"{accuracy} voted (leak)" if row.quoted.voted else accuracy
        case "departures":
            return str(len(row.results.departures)) if row.results.published else EMPTY_CELL
        case _:
            return str(row.settings().get(column, EMPTY_CELL))


def table_notes(section: Section) -> list[str]:
    """Return the explanations and caveats that a reader of the section's main table needs."""
    rows = section.rows
    columns = shown_columns(section)
    notes = [_note_on_metrics(section, columns)]
    for row in rows:
        notes += row.results.protocol.notes()
    if "difference" in columns:
        notes.append(f"{DIFFERENCE_NOTE} {_note_on_baselines(section)}")
        for pair in baseline_pairs(section):
            if len(pair.seeds) < max(len(pair.row.results.runs), len(pair.baseline.results.runs)):
                notes.append(f"{pair.row.title} shares only {counted(len(pair.seeds), 'seed')} with its baseline.")
    if "right_prompt" in columns:
        images = rows[0].results.protocol.scored_images
        notes.append(
            f"Right prompt is the share of {images} that rely most on their own task's prompt after the last task."
        )
    if "accuracy_with_vote_leak" in columns:
        notes.append(
            "With the vote, the same model lets all images of a batch choose their prompts together. "
            "A batch holds a single task, so this leaks the task's identity."
        )
    if confounds := describe_confounds(rows, columns):
        notes.append(confounds)
    if any(column.endswith("_seconds") for column in columns):
        notes += _notes_on_times(rows)
    if "published" in columns:
        notes += _notes_on_published_figures(rows)
    for row in rows:
        notes += [f"Not a fair test: {leak}." for leak in row.results.leaks]
    if unfinished := section.unfinished_cells():
        notes.append(f"Not finished: {'; '.join(unfinished)}.")
    return list(dict.fromkeys(notes))  # several rows can have the same caveat


def _note_on_metrics(section: Section, columns: Sequence[str]) -> str:
    sentences = [ACCURACY_NOTES[section.setting]]
    if "average_incremental_accuracy" in columns and section.setting != STREAM_SETTING:
        sentences.append("Average incremental accuracy is the mean of the accuracies after each task.")
    if any(len(row.results.runs) > 1 for row in section.rows):
        sentences.append("± is the standard deviation over seeds.")
    return " ".join(sentences)


def _note_on_baselines(section: Section) -> str:
    """Say which row has which baseline. The most common baseline comes last, as the one for all other rows."""
    runs_by_baseline = defaultdict[str, list[str]](list)
    for pair in baseline_pairs(section):
        if is_guided_version(pair.row, pair.baseline) and not section.baseline:
            runs_by_baseline[UNGUIDED_BASELINE].append("a guided run")
        else:
            runs_by_baseline[pair.baseline.title].append(pair.row.title)

    def sort_key(baseline: str) -> tuple[bool, int]:
        return baseline != UNGUIDED_BASELINE, len(runs_by_baseline[baseline])

    *special_baselines, usual_baseline = sorted(runs_by_baseline, key=sort_key)
    if not special_baselines:
        return f"The baseline is {usual_baseline}."
    clauses = []
    for baseline in special_baselines:
        runs = dict.fromkeys(runs_by_baseline[baseline])
        clauses.append(f"{baseline} for {' and '.join(runs)}")
    return f"The baseline is {'; '.join(clauses)}; and otherwise {usual_baseline}."


def _notes_on_times(rows: Sequence[ReportRow]) -> list[str]:
    """Say which hardware the times are from."""
    hardware_by_row = [list(row.seconds_by_hardware("seconds")) for row in rows]
    all_hardware = {name for names in hardware_by_row for name in names}
    if len(all_hardware) == 1:
        return [f"The times are from {all_hardware.pop()}."]
    notes = ["The runs differ in their hardware or precision, so their times cannot be compared."]
    for row, names in zip(rows, hardware_by_row, strict=True):
        if len(names) > 1:
            notes.append(f"{row.title} has one time for each of these: {' / '.join(names)}.")
    return notes


def _notes_on_published_figures(rows: Sequence[ReportRow]) -> list[str]:
    quoted_results = [row.quoted for row in rows if row.quoted]
    sources = dict.fromkeys(quoted.source for quoted in quoted_results)
    notes = [
        "Published figures are quoted, not measured here, and apply to the published settings. Departures is the "
        f"number of ways in which a run differs from those settings. Sources: {'; '.join(sources)}."
    ]
    if any(quoted.voted for quoted in quoted_results):
        notes.append("A figure marked voted was measured with the batch vote, which leaks the task's identity.")
    return notes
