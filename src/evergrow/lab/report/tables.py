"""The comparison table, and its forms as CSV, Markdown and LaTeX. Names stay text in each."""

import csv
import io
import re
from collections.abc import Sequence

from evergrow.lab.metrics import NAMES
from evergrow.lab.records import CLASS, DOMAIN, STREAM, second_metric
from evergrow.lab.report.pairs import Difference, Pair, pairs
from evergrow.lab.report.sections import Benchmark, Section, Spread
from evergrow.utils.spreadsheets import guarded

LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ or a rule, a bracket would open an argument
    "*": "{*}",
    "±": r"$\pm$",
    "λ": r"$\lambda$",
}
ACCURACY_NOTES = {
    CLASS: "Accuracy is the mean over all tasks after the last.",
    DOMAIN: "Accuracy is the mean over all domains after the last.",
    STREAM: "Accuracy is that at the end. Any time is its mean along the stream, each time on the classes so far.",
}
PAIRS_NOTE = (
    "Each figure is the run's less the other's: the mean over the seeds that both have, and in brackets its 95 % "
    "interval by Student's t. One seed gives no interval."
)


def cells(section: Section) -> list[list[str]]:
    """Give the header, then a line for each row."""
    quotes, prompts = any(row.quoted for row in section.rows), _has_prompts(section)
    second, title = second_metric([section.setting])
    header = ["Run", "Accuracy, %", f"{title}, %", *["Right prompt, %"] * prompts, "Parameters", "Tasks", "Seeds"]
    header += ["Training, s", "Prediction, s", *["Published (quoted), %", "Departures"] * quotes]
    lines = [
        [
            row.title,
            percent(row.accuracy),
            percent(row.metric(second)),
            *[percent(row.metric("right_prompt"))] * prompts,
            f"{row.over_runs('parameters').mean:,.0f}",
            str(row.results.protocol.tasks),
            str(len(row.results.runs)),
            f"{row.over_runs('training_seconds').mean:,.0f}",
            f"{row.over_runs('prediction_seconds').mean:,.0f}",
            *([_quoted(row), str(len(row.results.departures))] if quotes else []),
        ]
        for row in section.rows
    ]
    return [header, *lines]


def pair_cells(section: Section, chosen: Sequence[Pair] | None = None) -> list[list[str]]:
    """Give the header, then a line for each of the section's pairs, or of those chosen."""
    metrics = dict([("average_accuracy", "Accuracy"), second_metric([section.setting])])
    metrics |= {"right_prompt": "Right prompt"} if _has_prompts(section) else {}
    lines = [
        [pair.first.title, pair.second.title, str(len(pair.seeds)), *map(_points, map(pair.difference, metrics))]
        for pair in (pairs(section) if chosen is None else chosen)
    ]
    return [["Run", "Against", "Seeds", *(f"{title}, points" for title in metrics.values())], *lines]


def notes(section: Section) -> list[str]:
    """Give what a reader of the table must know."""
    lines = [f"{ACCURACY_NOTES[section.setting]} ± is the standard deviation over seeds."]
    lines += dict.fromkeys(filter(None, (row.results.protocol.basis() for row in section.rows)))
    if _has_prompts(section):
        lines.append("Right prompt is how often, after the last task, an image drew most on its own task's prompt.")
    used = [run.environment for row in section.rows for run in row.results.runs]
    if len({(each.gpu or each.cpu, each.threads, each.ranks, each.precision) for each in used}) > 1:
        lines.append("The runs differ in their hardware or precision, so their times cannot be compared.")
    if sources := dict.fromkeys(row.quoted.source for row in section.rows if row.quoted):
        lines.append(
            "Published figures are quoted, not measured here, and hold for the published settings. Departures counts "
            f"where a run differs from those. Sources: {'; '.join(sources)}."
        )
    if any(row.quoted and row.quoted.voted for row in section.rows):
        lines.append("A figure marked voted was made with the batch vote, a leak of the task.")
    lines += [
        f"Not a fair test: {leak}."
        for leak in dict.fromkeys(leak for row in section.rows for leak in row.results.leaks)
    ]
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


def as_latex(sections: Sequence[Section]) -> str:
    """It needs no package."""
    parts = []
    for section in sections:
        parts += _latex_table(cells(section), 1, [f"{section.title}.", section.about, *notes(section)])
        if (compared := pair_cells(section))[1:]:
            parts += _latex_table(compared, 2, [f"{section.title}, pair by pair.", PAIRS_NOTE])
    return "\n".join(parts)


def _markdown(plain: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$#!@]|:(?=//)", r"\\\g<0>", " ".join(plain.split()))


def _latex_table(table: Sequence[Sequence[str]], names: int, sentences: Sequence[str]) -> list[str]:
    def text(plain: str) -> str:
        return " ".join(plain.split()).translate(str.maketrans(LATEX))

    header, *lines = (" & ".join(map(text, line)) + r" \\" for line in table)
    columns, caption = "l" * names + "r" * (len(table[0]) - names), text(" ".join(sentences))
    start = [r"\begin{table}", r"\centering\scriptsize", rf"\begin{{tabular}}{{{columns}}}", r"\hline", header]
    return [*start, r"\hline", *lines, r"\hline", r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}", ""]


def _has_prompts(section: Section) -> bool:
    return any(row.metric("right_prompt") for row in section.rows)


def _points(difference: Difference | None) -> str:
    if difference is None:
        return "-"
    mean, margin = difference
    interval = "" if margin is None else f" ({100 * (mean - margin):+.1f} to {100 * (mean + margin):+.1f})"
    return f"{100 * mean:+.1f}{interval}"


def _quoted(row: Benchmark) -> str:
    return f"{100 * row.quoted.average_accuracy:.2f}{' voted' * row.quoted.voted}" if row.quoted else "-"
