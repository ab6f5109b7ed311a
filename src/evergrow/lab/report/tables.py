"""The comparison table, and its forms as CSV, Markdown and LaTeX. Names stay text in each."""

import csv
import io
import re
from collections.abc import Sequence

from evergrow.lab.metrics import NAMES
from evergrow.lab.report.sections import Row, Section, Spread
from evergrow.spreadsheets import guarded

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


def cells(section: Section) -> list[list[str]]:
    """The header, then a line for each row."""
    header = ["Run", "Accuracy, %", "Forgetting, %", "Parameters", "Tasks", "Seeds", "Training, s", "Prediction, s"]
    quotes = any(row.quoted for row in section.rows)
    lines = [
        [
            row.title,
            percent(row.accuracy),
            percent(row.metric("forgetting")),
            f"{row.over_runs('parameters').mean:,.0f}",
            str(row.results.protocol.tasks),
            str(len(row.results.runs)),
            f"{row.over_runs('training_seconds').mean:,.0f}",
            f"{row.over_runs('prediction_seconds').mean:,.0f}",
            *([_quoted(row), str(len(row.results.departures))] if quotes else []),
        ]
        for row in section.rows
    ]
    return [header + ["Published (quoted), %", "Departures"] * quotes, *lines]


def notes(section: Section) -> list[str]:
    """What a reader of the table must know."""
    lines = ["Accuracy is the mean over all tasks after the last. ± is the standard deviation over seeds."]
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
    """A line for each benchmark, with fractions."""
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
            line["departures"] = " ".join(each.setting for each in results.departures)
            line |= {"leaks": "; ".join(results.leaks), "folder": str(row.folder)}
            lines.append({key: guarded(value) if isinstance(value, str) else value for key, value in line.items()})
    writer = csv.DictWriter(text := io.StringIO(), list(lines[0]))
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def as_markdown(sections: Sequence[Section]) -> str:
    def text(plain: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|~&$#!@]|:(?=//)", r"\\\g<0>", " ".join(plain.split()))

    parts = []
    for section in sections:
        header, *lines = ([text(cell) for cell in line] for line in cells(section))
        rule = ["---", *["---:"] * (len(header) - 1)]
        table = "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *lines))
        parts += [f"## {text(section.title)}", text(section.about), table, *map(text, notes(section))]
    return "\n\n".join(parts) + "\n"


def as_latex(sections: Sequence[Section]) -> str:
    """It needs no package."""

    def text(plain: str) -> str:
        return " ".join(plain.split()).translate(str.maketrans(LATEX))

    parts = []
    for section in sections:
        table = cells(section)
        header, *lines = (" & ".join(map(text, line)) + r" \\" for line in table)
        caption = text(" ".join([f"{section.title}.", section.about, *notes(section)]))
        columns = "l" + "r" * (len(table[0]) - 1)
        parts += [r"\begin{table}", r"\centering\scriptsize", rf"\begin{{tabular}}{{{columns}}}", r"\hline", header]
        parts += [r"\hline", *lines, r"\hline", r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}", ""]
    return "\n".join(parts)


def _quoted(row: Row) -> str:
    return f"{100 * row.quoted.average_accuracy:.2f}{' voted' * row.quoted.voted}" if row.quoted else "-"
