"""The comparison table as LaTeX that goes into a paper unedited."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from evergrow.research.report import tables
from evergrow.research.report.sections import Section

ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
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
COLUMNS = ("average_accuracy", "difference", "average_incremental_accuracy", "forgetting", "parameters", "seeds")
TABLE = r"""\begin{table}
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


def as_latex(sections: Sequence[Section]) -> str:
    parts, labels = [r"% This needs \usepackage{booktabs,graphicx}."], Counter[str]()
    for section in sections:
        name = section.sweep.name if section.sweep else section.title
        labels[label := "-".join(re.findall("[a-z0-9]+", name.lower())) or "results"] += 1
        chosen = replace(section, columns=section.columns or (*COLUMNS, "published", "departures"))
        parts.append(_table(chosen, label if labels[label] == 1 else f"{label}:{labels[label]}"))
    return "\n".join(parts)


def _table(section: Section, label: str) -> str:
    columns = tables.columns(section)
    header, *lines = tables.cells(section)
    lines = [[_text(name), *map(_figure, figures)] for name, *figures in lines]
    bold = [(row, column) for column, name in enumerate(columns, 1) for row in _best(section, name)]
    for row, column in bold:
        lines[row][column] = rf"\textbf{{\boldmath {lines[row][column]}}}"
    return TABLE % {
        "caption": _text(f"{section.title}. {section.about}" if section.sweep else section.about),
        "label": label,
        "alignment": "l" + "r" * len(columns),
        "header": " & ".join(map(_heading, header)),
        "lines": " \\\\\n".join(map(" & ".join, lines)),
        "notes": _text(" ".join(["The best is in bold."] * bool(bold) + tables.notes(section))),
    }


def _best(section: Section, metric: str) -> list[int]:
    """Give the places of the best rows as printed. A run with a leak, and the joint reference, do not compete."""
    if metric not in tables.METRICS:
        return []
    figures = {
        place: round(100 * figure.mean, 1)
        for place, row in enumerate(section.rows)
        if (figure := row.metric(metric)) and not row.results.leaks and row.results.reference != "joint"
    }
    best = (min if metric == "forgetting" else max)(figures.values(), default=None)
    return [place for place, figure in figures.items() if figure == best and len(figures) > 1]


def _heading(title: str) -> str:
    name, _, unit = title.partition(", ")
    return rf"\shortstack[r]{{\strut {_text(name)}\\({_text(unit)})}}" if unit else _text(name)


def _figure(plain: str) -> str:
    """Signs are set as mathematics, where a hyphen would be too short."""
    return "--" if plain == "-" else re.sub(r"(?<![\w-])[+-](?=\d)", r"$\g<0>$", _text(plain))


def _text(plain: str) -> str:
    return " ".join(plain.split()).translate(str.maketrans(ESCAPES)).replace("--", "-{}-")
