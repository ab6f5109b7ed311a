"""The comparison table, and its forms as CSV and Markdown. Names stay text in each."""

import csv
import io
import re
from collections.abc import Sequence

from evergrow.research.bench.metrics import NAMES
from evergrow.research.bench.records import CLASS, DOMAIN, STREAM
from evergrow.research.report.confounds import confounds
from evergrow.research.report.pairs import Difference, Pair, adds_guidance, against_baseline, pairs
from evergrow.research.report.sections import Benchmark, Section, Spread
from evergrow.utils.spreadsheets import guarded

METRICS = {
    "average_accuracy": "Accuracy",
    "average_incremental_accuracy": "Avg. incremental",
    "forgetting": "Forgetting",
    "right_prompt": "Right prompt",
    "pooled_accuracy": "Pooled accuracy",
    "backward_transfer": "Backward transfer",
}
TITLES = {
    "difference": "Difference, points",
    "parameters": "Parameters",
    "tasks": "Tasks",
    "seeds": "Seeds",
    "training_seconds": "Training, s",
    "prediction_seconds": "Prediction, s",
    "published": "Published (quoted), %",
    "departures": "Departures",
}
"""These are the columns that are neither a metric nor a setting."""
BRIEF = (*list(METRICS)[:3], "parameters", "seeds")
USUAL = (*list(METRICS)[:4], *list(TITLES)[1:])
ACCURACY_NOTES = {
    CLASS: "Accuracy is the mean over all tasks after the last.",
    DOMAIN: "Accuracy is the mean over all domains after the last.",
    STREAM: "Accuracy is that at the end. Any time is its mean along the stream, each time on the classes so far.",
}
UNGUIDED = "the same method without guidance"
PAIRS_NOTE = (
    "A difference is the run's figure less its baseline's, as the mean over the seeds that both have. With several "
    "seeds, brackets hold its 95 % interval by Student's t."
)


def columns(section: Section) -> list[str]:
    """Give the section's columns, without those in which no row has a figure."""
    return [name for name in section.columns or USUAL if any(_cell(section, row, name) != "-" for row in section.rows)]


def cells(section: Section) -> list[list[str]]:
    """Give the header, then a line for each row."""
    names = columns(section)
    header = [f"{_title(section, name)}, %" if name in METRICS else TITLES.get(name, name) for name in names]
    return [["Run", *header], *([row.title, *(_cell(section, row, name) for name in names)] for row in section.rows)]


def pair_cells(section: Section, chosen: Sequence[Pair] | None = None) -> list[list[str]]:
    """Give the header, then a line for each of the section's pairs, or of those chosen."""
    metrics = [name for name in columns(section) if name in METRICS] or ["average_accuracy"]
    lines = [
        [pair.first.title, pair.second.title, str(len(pair.seeds)), *map(_points, map(pair.difference, metrics))]
        for pair in (pairs(section) if chosen is None else chosen)
    ]
    return [["Run", "Against", "Seeds", *(f"{_title(section, name)}, points" for name in metrics)], *lines]


def notes(section: Section) -> list[str]:
    """Give what a reader of the table must know."""
    rows, shown = section.rows, columns(section)
    lines = [ACCURACY_NOTES[section.setting]]
    if "average_incremental_accuracy" in shown and section.setting != STREAM:
        lines[0] += " Average incremental accuracy is the mean of that figure after each task."
    if any(len(row.results.runs) > 1 for row in rows):
        lines[0] += " ± is the standard deviation over seeds."
    lines += dict.fromkeys(note for row in rows for note in row.results.protocol.notes())
    if "difference" in shown:
        lines.append(f"{PAIRS_NOTE} {_baselines(section)}")
    if "right_prompt" in shown:
        lines.append("Right prompt is how often, after the last task, an image drew most on its own task's prompt.")
    lines += confounds(rows, shown)
    used = [each for row in rows for run in row.results.runs for each in run.used()]
    machines = {(each.gpu or each.cpu, each.threads, each.ranks, each.precision) for each in used}
    if len(machines) > 1 and any(name.endswith("_seconds") for name in shown):
        lines.append("The runs differ in their hardware or precision, so their times cannot be compared.")
    if "published" in shown:
        sources = dict.fromkeys(row.quoted.source for row in rows if row.quoted)
        lines.append(
            "Published figures are quoted, not measured here, and hold for the published settings. Departures counts "
            f"where a run differs from those. Sources: {'; '.join(sources)}."
        )
        if any(row.quoted and row.quoted.voted for row in rows):
            lines.append("A figure marked voted was made with the batch vote, a leak of the task.")
    lines += dict.fromkeys(f"Not a fair test: {leak}." for row in rows for leak in row.results.leaks)
    if missing := section.missing():
        lines.append(f"Not finished: {'; '.join(missing)}.")
    return lines


def percent(figure: Spread | None) -> str:
    if figure is None:
        return "-"
    return f"{100 * figure.mean:.1f}" + ("" if figure.std is None else f" ± {100 * figure.std:.1f}")


def as_csv(sections: Sequence[Section]) -> str:
    """Write a line for each benchmark, with fractions."""
    lines = []
    for section in sections:
        for row in section.rows:
            results, worst = row.results, row.confusions(1)
            line: dict[str, object] = {"section": section.title, "protocol": results.protocol.name, "run": row.title}
            line |= {"recipe": results.recipe.get("name"), "tasks": results.protocol.tasks, "seeds": len(results.runs)}
            for name in NAMES:
                line[name], line[f"{name}_std"] = row.metric(name) or (None, None)
            for name in ("parameters", "training_seconds", "prediction_seconds"):
                line[name] = row.over_runs(name).mean
            line["most_confused"], line["taken_for"] = (worst[0].label, worst[0].predicted) if worst else (None, None)
            line["quoted_average_accuracy"] = row.quoted and row.quoted.average_accuracy
            line["quoted_with_batch_vote_leak"] = row.quoted and row.quoted.voted
            line["right_prompt"], line["right_prompt_std"] = row.metric("right_prompt") or (None, None)
            line["departures"] = " ".join(each.setting for each in results.departures)
            line |= {"leaks": "; ".join(results.leaks), "folder": str(row.folder), "setting": results.protocol.setting}
            pair = against_baseline(row, section)
            line |= {"shrunk_by": results.protocol.shrunk_by, "baseline": pair and pair.second.title}
            difference = pair.difference("average_accuracy") if pair else None
            line["difference"], line["difference_margin"] = difference or (None, None)
            lines.append({key: guarded(value) if isinstance(value, str) else value for key, value in line.items()})
    writer = csv.DictWriter(text := io.StringIO(), list(lines[0]))
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def as_markdown(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        parts += [f"## {_markdown(section.title)}", _markdown(section.about), markdown_table(cells(section))]
        parts += map(_markdown, notes(section))
        if (compared := pair_cells(section))[1:]:
            parts += [markdown_table(compared, names=2), _markdown(PAIRS_NOTE)]
    return "\n\n".join(parts) + "\n"


def markdown_table(table: Sequence[Sequence[str]], names: int = 1) -> str:
    """The first `names` columns hold names, and the others figures."""
    header, *lines = (list(map(_markdown, line)) for line in table)
    rule = ["---"] * names + ["---:"] * (len(header) - names)
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *lines))


def _markdown(plain: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$#!@]|:(?=//)", r"\\\g<0>", " ".join(plain.split()))


def _title(section: Section, metric: str) -> str:
    return "Any time" if (section.setting, metric) == (STREAM, "average_incremental_accuracy") else METRICS[metric]


def _cell(section: Section, row: Benchmark, column: str) -> str:
    match column:
        case _ if column in METRICS:
            return percent(row.metric(column))
        case "parameters" | "training_seconds" | "prediction_seconds":
            return f"{row.over_runs(column).mean:,.0f}"
        case "difference":
            pair = against_baseline(row, section)
            return _points(pair.difference("average_accuracy") if pair else None)
        case "seeds":
            return str(len(row.results.runs))
        case "published":
            return f"{100 * row.quoted.average_accuracy:.2f}{' voted' * row.quoted.voted}" if row.quoted else "-"
        case "departures":
            return str(len(row.results.departures)) if row.results.published else "-"
    return str(row.settings().get(column, "-"))


def _baselines(section: Section) -> str:
    """Name the commonest baseline last, as that of all other rows."""
    runs: dict[str, list[str]] = {}
    for pair in pairs(section):
        if adds_guidance(pair.first, pair.second) and not section.baseline:
            runs.setdefault(UNGUIDED, []).append("a guided run")
        else:
            runs.setdefault(pair.second.title, []).append(pair.first.title)
    *rare, usual = sorted(runs, key=lambda baseline: (baseline != UNGUIDED, len(runs[baseline])))
    named = "".join(f"{baseline} for {' and '.join(dict.fromkeys(runs[baseline]))}; " for baseline in rare)
    return f"The baseline is {named}{'and otherwise ' * bool(rare)}{usual}."


def _points(difference: Difference | None) -> str:
    if difference is None:
        return "-"
    mean, margin = difference
    interval = "" if margin is None else f" ({100 * (mean - margin):+.1f} to {100 * (mean + margin):+.1f})"
    return f"{100 * mean:+.1f}{interval}"
