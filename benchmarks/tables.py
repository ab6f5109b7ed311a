"""Update the tables and the figure in the research pages from the results in benchmarks/results.

python benchmarks/tables.py

A page marks the generated parts with HTML comments, which name results by their folders:

- `<!-- table: FOLDER FOLDER -->` precedes the table of all runs in those folders.
- `<!-- table: FOLDER pairs -->` precedes the table of the differences that `PAIRS` lists for that folder.
- `<!-- FOLDER less FOLDER -->` precedes three cells: the difference in accuracy, its 95 % margin, and the seeds.
"""

import re
from dataclasses import replace
from pathlib import Path

from evergrow.research.bench.records import RESULTS_FILE, STREAM_SETTING
from evergrow.research.report.comparison import Pair
from evergrow.research.report.formats import markdown_table
from evergrow.research.report.plots import section_plots
from evergrow.research.report.sections import ReportRow, Section, load_sections
from evergrow.research.report.tables import differences_table, results_table

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
PAGES = [ROOT / "docs/research/reproduction.md", ROOT / "docs/research/beyond.md"]
FIGURES = {"convprompt-lambda": ROOT / "docs/images/lambda.svg"}
"""The file that gets the first plot of each sweep's report."""
PAIRS = {
    "lgcl-control": [("LGCL", "No guidance"), ("LGCL", "LGCL, shuffled names")],
    "domains": [("Tuned", "Frozen backbone"), ("Tuned with LGCL", "Tuned")],
    "stream": [
        ("A step on each batch", "Frozen backbone"),
        ("A step on each batch, with LGCL", "A step on each batch"),
    ],
    "convnet": [("Tuned BatchNorms", "Frozen backbone"), ("Tuned BatchNorms with LGCL", "Tuned BatchNorms")],
}
"""The labels of the runs to compare in each folder, each with the label of its baseline."""
WITH_VOTE = {"lgcl-control"}
"""The folders whose tables also show the accuracy with the batch vote, for comparison with a paper that uses it."""


def rows_in(folder: str) -> list[ReportRow]:
    """Return the benchmarks in a folder. One that is not read as a cell of a sweep is named after its own folder."""
    rows = [row for section in load_sections([RESULTS / folder]) for row in section.rows]
    return [row if row.cell else replace(row, label=row.folder.name.replace("_", " ")) for row in rows]


def table(marker: str) -> str:
    """Return the table that a marker asks for. It has no times, because the runs shared their cores with other work."""
    folders = marker.removesuffix(" pairs").split()
    section = Section(marker, [row for folder in folders for row in rows_in(folder)])
    second_metric = "average_incremental_accuracy" if section.setting == STREAM_SETTING else "forgetting"
    columns = ["average_accuracy", second_metric, "right_prompt", "parameters", "seeds"]
    if folders[0] in WITH_VOTE:
        columns.insert(1, "accuracy_with_vote_leak")
    section = replace(section, columns=tuple(columns))
    if not marker.endswith(" pairs"):
        return markdown_table(results_table(section))
    rows = {row.label: row for row in section.rows}
    pairs = [Pair(rows[label], rows[baseline]) for label, baseline in PAIRS[folders[0]]]
    return markdown_table(differences_table(section, pairs), text_columns=2)


def difference_cells(folder: str, baseline_folder: str) -> str:
    if not all((RESULTS / name / RESULTS_FILE).exists() for name in (folder, baseline_folder)):
        return "- | - | - |"
    pair = Pair(rows_in(folder)[0], rows_in(baseline_folder)[0])
    mean, _, margin = pair.difference("average_accuracy")
    margin_cell = "-" if margin is None else f"{100 * margin:.1f}"
    return f"{100 * mean:+.1f} | {margin_cell} | {len(pair.seeds)} |"


def updated(page: str) -> str:
    """Return a page's text with every marked table and cell regenerated."""
    page = re.sub(r"(<!-- table: (.+) -->\n\n)(\|.*\n)+", lambda match: f"{match[1]}{table(match[2])}\n", page)
    return re.sub(
        r"(<!-- (\S+) less (\S+) -->)([^|\n]*\|){3}",
        lambda match: match[1] + difference_cells(match[2], match[3]),
        page,
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text("utf-8")), "utf-8")
    for sweep, file in FIGURES.items():
        (section,) = load_sections([RESULTS / sweep])
        file.write_bytes(section_plots(section)[0].svg)
