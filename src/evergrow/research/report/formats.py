"""A report's tables as CSV, Markdown and LaTeX.

Class names and titles come from the user, so each format escapes them and never lets them act as markup or formulas.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence

from evergrow.research.bench.metrics import METRIC_NAMES
from evergrow.research.report import tables
from evergrow.research.report.comparison import pair_with_baseline
from evergrow.research.report.sections import ReportRow, Section
from evergrow.utils.spreadsheets import escape_formula

MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$#!@]|:(?=//)")
"""The characters that could start markup, mathematics, a mention or an automatic link."""

LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after \\ or a rule, a bracket would open an optional argument
        "*": "{*}",
        "±": r"$\pm$",
        "λ": r"$\lambda$",
    }
)
DEFAULT_LATEX_COLUMNS = (
    "average_accuracy",
    "difference",
    *tables.VOTE_METRICS,
    "average_incremental_accuracy",
    "forgetting",
    "parameters",
    "seeds",
    "published",
    "departures",
)
LATEX_TABLE = r"""\begin{table}
\centering
\caption{%(caption)s}
\label{tab:%(label)s}
\smallskip
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\small
\begin{tabular}{%(alignment)s}
\toprule
%(header)s \\
\midrule
%(lines)s \\
\bottomrule
\end{tabular}}
\par\smallskip
\parbox{\linewidth}{\scriptsize %(notes)s}
\end{table}
"""


def to_csv(sections: Sequence[Section]) -> str:
    """Return one line per benchmark, with every metric as a fraction."""
    lines = [_csv_line(section, row) for section in sections for row in section.rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, fieldnames=list(lines[0]))
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def _csv_line(section: Section, row: ReportRow) -> dict[str, object]:
    results = row.results
    top_confusion = next(iter(row.confusions(1)), None)
    pair = pair_with_baseline(row, section)
    difference = pair.difference("average_accuracy") if pair else None
    line: dict[str, object] = {
        "section": section.title,
        "protocol": results.protocol.name,
        "run": row.title,
        "recipe": results.recipe.get("name"),
        "tasks": results.protocol.tasks,
        "seeds": len(results.runs),
        **_csv_metrics(row, METRIC_NAMES),
        "parameters": row.over_runs("parameters").mean,
        "training_seconds": _csv_seconds(row, "training_seconds"),
        "prediction_seconds": _csv_seconds(row, "prediction_seconds"),
        "most_confused": top_confusion.label if top_confusion else None,
        "taken_for": top_confusion.predicted if top_confusion else None,
        "quoted_average_accuracy": row.quoted.average_accuracy if row.quoted else None,
        "quoted_with_batch_vote_leak": row.quoted.voted if row.quoted else None,
        **_csv_metrics(row, ["right_prompt"]),
        "departures": " ".join(departure.setting for departure in results.departures),
        "leaks": "; ".join(results.leaks),
        "folder": str(row.folder),
        "setting": results.protocol.setting,
        "shrunk_by": results.protocol.shrunk_by,
        "baseline": pair.baseline.title if pair else None,
        "difference": difference.mean if difference else None,
        "difference_margin": difference.margin if difference else None,
        **_csv_metrics(row, tables.VOTE_METRICS),
        "method": results.recipe.get("method"),
        "guidance": results.recipe.get("guidance"),
        "head": results.recipe.get("head"),
        "backbone": results.backbone["name"],
        "scored_on": results.protocol.scored_images,
        "hardware": " / ".join(row.seconds_by_hardware("seconds")),
    }
    return {key: escape_formula(value) if isinstance(value, str) else value for key, value in line.items()}


def _csv_seconds(row: ReportRow, field: str) -> float | None:
    """Return the mean time, or None if the runs used different hardware."""
    seconds, *on_other_hardware = row.seconds_by_hardware(field).values()
    return None if on_other_hardware else seconds


def _csv_metrics(row: ReportRow, names: Sequence[str]) -> dict[str, float | None]:
    """Return two cells per metric: its mean and its standard deviation."""
    cells = {}
    for name in names:
        figure = row.metric(name)
        cells[name] = figure.mean if figure else None
        cells[f"{name}_std"] = figure.std if figure else None
    return cells


def to_markdown(sections: Sequence[Section]) -> str:
    """Return each section's results, notes and paired differences."""
    blocks = []
    for section in sections:
        blocks.append(f"## {_escape_markdown(section.title)}")
        blocks.append(_escape_markdown(section.description))
        blocks.append(markdown_table(tables.results_table(section)))
        blocks += [_escape_markdown(note) for note in tables.table_notes(section)]
        differences = tables.differences_table(section)
        if differences.lines:
            blocks.append(markdown_table(differences, text_columns=2))
            if "difference" not in tables.shown_columns(section):  # that column's note is the same
                blocks.append(_escape_markdown(tables.DIFFERENCE_NOTE))
    return "\n\n".join(blocks) + "\n"


def markdown_table(table: tables.Table, text_columns: int = 1) -> str:
    """Lay out a table. The first `text_columns` columns are aligned left, and the figures after them right."""

    def format_line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_escape_markdown, cells))} |"

    alignments = ["---" if column < text_columns else "---:" for column in range(len(table.header))]
    return "\n".join(map(format_line, [table.header, alignments, *table.lines]))


def _escape_markdown(text: str) -> str:
    single_line = " ".join(text.split())
    return MARKDOWN_SPECIAL.sub(r"\\\g<0>", single_line)


def to_latex(sections: Sequence[Section]) -> str:
    """Return one table per section, ready to be included in a paper."""
    blocks = [r"% This needs \usepackage{booktabs,graphicx}."]
    label_counts = Counter[str]()
    for section in sections:
        name = section.sweep.name if section.sweep else section.title
        label = "-".join(re.findall("[a-z0-9]+", name.lower())) or "results"
        label_counts[label] += 1
        if label_counts[label] > 1:
            label = f"{label}:{label_counts[label]}"
        with_columns = tables.with_default_columns(section, DEFAULT_LATEX_COLUMNS)
        blocks.append(_latex_table(with_columns, label))
    return "\n".join(blocks)


def _latex_table(section: Section, label: str) -> str:
    columns = tables.shown_columns(section)
    table = tables.results_table(section)
    best_rows = {column: _best_rows(section, column) for column in columns}

    lines = []
    for index, (title, *figures) in enumerate(table.lines):
        cells = [_escape_latex(title)]
        for column, figure in zip(columns, figures, strict=True):
            cell = _latex_figure(figure)
            if index in best_rows[column]:
                cell = rf"\textbf{{\boldmath {cell}}}"
            cells.append(cell)
        lines.append(" & ".join(cells))

    notes = tables.table_notes(section)
    if any(best_rows.values()):
        notes.insert(0, "The best figures are in bold.")
    caption = f"{section.title}. {section.description}" if section.sweep else section.description
    return LATEX_TABLE % {
        "caption": _escape_latex(caption),
        "label": label,
        "alignment": "l" + "r" * len(columns),
        "header": " & ".join(map(_latex_heading, table.header)),
        "lines": " \\\\\n".join(lines),
        "notes": _escape_latex(" ".join(notes)),
    }


def _best_rows(section: Section, column: str) -> list[int]:
    """Return the indices of the rows with the best figure in a column, after rounding it as the table does.

    A benchmark with a leak and the joint reference have an unfair advantage, so they do not compete. The columns on
    the vote have no best figure, because only some methods have them.
    """
    if column not in tables.METRIC_TITLES or column in tables.VOTE_METRICS:
        return []
    figures = {}
    for index, row in enumerate(section.rows):
        figure = row.metric(column)
        if figure and not row.results.leaks and row.results.reference != "joint":
            figures[index] = round(100 * figure.mean, 1)
    if len(figures) < 2:
        return []
    best = min(figures.values()) if column == "forgetting" else max(figures.values())
    return [index for index, figure in figures.items() if figure == best]


def _latex_heading(title: str) -> str:
    """Put the unit of a title such as `Accuracy, %` on a second line."""
    name, _, unit = title.partition(", ")
    if not unit:
        return _escape_latex(name)
    return rf"\shortstack[r]{{\strut {_escape_latex(name)}\\({_escape_latex(unit)})}}"


def _latex_figure(figure: str) -> str:
    """Escape a cell, and set the signs of its numbers in math mode, because a hyphen is too short for a minus."""
    if figure == tables.EMPTY_CELL:
        return "--"
    return re.sub(r"(?<![\w-])[+-](?=\d)", r"$\g<0>$", _escape_latex(figure))


def _escape_latex(text: str) -> str:
    single_line = " ".join(text.split())
    escaped = single_line.translate(LATEX_ESCAPES)
    return escaped.replace("--", "-{}-")  # otherwise the two hyphens of a flag would become a dash
