"""Writes the tables of the pages that `PAGES` lists from the results in benchmarks/results.

python benchmarks/tables.py
"""

import re
from pathlib import Path

from evergrow.lab.report import tables
from evergrow.lab.report.pairs import Pair
from evergrow.lab.report.sections import gather

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "docs/reproduction.md", ROOT / "docs/beyond.md"]
UNSHOWN = ("Tasks", "Training, s", "Prediction, s")
"""The runs shared their cores with other work, so their times are left out."""
PAIRS = {
    "papers convprompt": [
        ("ConvPrompt", other)
        for other in ("Frozen, prototype head", "L2P", "DualPrompt", "CODA-Prompt", "ConvPrompt without similarity")
    ],
    "papers lgcl": [("DualPrompt with LGCL", "DualPrompt"), ("L2P with LGCL", "L2P")],
    "papers default": [
        ("The default method", other) for other in ("Frozen, ridge head", "ConvPrompt", "RanPAC", "EASE", "InfLoRA")
    ],
    "domains pairs": [
        ("The default method", "Frozen backbone"),
        ("The default method with LGCL", "The default method"),
    ],
    "stream pairs": [
        ("A step on each batch", "Frozen backbone"),
        ("A step on each batch, with LGCL", "A step on each batch"),
    ],
    "convnet pairs": [("Tuned BatchNorms", "Frozen backbone"), ("Tuned BatchNorms with LGCL", "Tuned BatchNorms")],
}


def table(name: str) -> str:
    """`name` is a sweep's folder, for its runs, or a key of `PAIRS`."""
    (section,) = gather([ROOT / "benchmarks/results" / name.split()[0]])
    if name not in PAIRS:
        columns = [column for column in zip(*tables.cells(section), strict=True) if column[0] not in UNSHOWN]
        return tables.markdown_table(list(zip(*columns, strict=True)))
    rows = {row.label: row for row in section.rows}
    pairs = [Pair(rows[first], rows[second]) for first, second in PAIRS[name] if first in rows and second in rows]
    return tables.markdown_table(tables.pair_cells(section, pairs), names=2)


def updated(page: str) -> str:
    """Give the page with each table that follows a line `<!-- table: NAME -->` made anew."""
    return re.sub(r"(<!-- table: ([\w ]+) -->\n\n)(\|.*\n)+", lambda match: f"{match[1]}{table(match[2])}\n", page)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text("utf-8")), "utf-8")
