"""Writes the `FIGURES`, and the tables of the pages that `PAGES` lists, from the results in benchmarks/results.

python benchmarks/tables.py

A page marks what is written, and names results by their folders:

- `<!-- table: FOLDER FOLDER -->` stands above the table of all runs in those folders.
- `<!-- table: NAME pairs -->` stands above the table of the pairs that `PAIRS` lists.
- `<!-- FOLDER less FOLDER -->` starts three cells: the difference in accuracy, its 95 % margin, and the seeds.
"""

import base64
import re
from dataclasses import replace
from pathlib import Path

from evergrow.research.bench.records import RESULTS, STREAM
from evergrow.research.report import plots, tables
from evergrow.research.report.pairs import Pair
from evergrow.research.report.sections import Benchmark, Section, gather

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "benchmarks/results"
PAGES = [ROOT / "docs/research/reproduction.md", ROOT / "docs/research/beyond.md"]
FIGURES = {"convprompt-lambda": ROOT / "docs/images/lambda.svg"}
"""Each is the first plot of that sweep's report."""
PAIRS = {
    "domains": [("Tuned", "Frozen backbone"), ("Tuned with LGCL", "Tuned")],
    "stream": [
        ("A step on each batch", "Frozen backbone"),
        ("A step on each batch, with LGCL", "A step on each batch"),
    ],
    "convnet": [("Tuned BatchNorms", "Frozen backbone"), ("Tuned BatchNorms with LGCL", "Tuned BatchNorms")],
}


def rows_in(folder: str) -> list[Benchmark]:
    """A run that is not read as a cell of its sweep is named after its folder."""
    rows = [row for section in gather([FOLDER / folder]) for row in section.rows]
    return [row if row.cell else replace(row, label=row.folder.name.replace("_", " ")) for row in rows]


def table(marker: str) -> str:
    """The runs shared their cores with other work, so their times are left out."""
    folders = marker.removesuffix(" pairs").split()
    section = Section(marker, [row for folder in folders for row in rows_in(folder)])
    second = "average_incremental_accuracy" if section.setting == STREAM else "forgetting"
    section = replace(section, columns=("average_accuracy", second, "right_prompt", "parameters", "seeds"))
    if not marker.endswith(" pairs"):
        return tables.markdown_table(tables.cells(section))
    rows = {row.label: row for row in section.rows}
    pairs = [Pair(rows[first], rows[second]) for first, second in PAIRS[folders[0]]]
    return tables.markdown_table(tables.pair_cells(section, pairs), names=2)


def difference(*folders: str) -> str:
    if not all((FOLDER / folder / RESULTS).exists() for folder in folders):
        return "- | - | - |"
    pair = Pair(*(rows_in(folder)[0] for folder in folders))
    mean, margin = pair.difference("average_accuracy")
    return f"{100 * mean:+.1f} | {'-' if margin is None else f'{100 * margin:.1f}'} | {len(pair.seeds)} |"


def updated(page: str) -> str:
    page = re.sub(r"(<!-- table: (.+) -->\n\n)(\|.*\n)+", lambda match: f"{match[1]}{table(match[2])}\n", page)
    return re.sub(
        r"(<!-- (\S+) less (\S+) -->)([^|\n]*\|){3}", lambda match: match[1] + difference(match[2], match[3]), page
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text("utf-8")), "utf-8")
    for sweep, file in FIGURES.items():
        (section,) = gather([FOLDER / sweep])
        file.write_bytes(base64.b64decode(next(plots.plots(section)).address.partition(",")[2]))
