"""Writes the tables of docs/reproduction.md from the results in benchmarks/results.

python benchmarks/tables.py
"""

import re
from pathlib import Path

from evergrow.lab.report import tables
from evergrow.lab.report.pairs import Pair
from evergrow.lab.report.sections import gather

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reproduction.md"
COLUMNS = ("Run", "Accuracy, %", "Forgetting, %", "Right prompt, %", "Parameters", "Seeds")
"""The runs shared their cores with other work, so their times are left out."""
PAIRS = {
    "convprompt": [
        ("ConvPrompt", other)
        for other in ("Frozen, prototype head", "L2P", "DualPrompt", "CODA-Prompt", "ConvPrompt without similarity")
    ],
    "lgcl": [("DualPrompt with LGCL", "DualPrompt"), ("L2P with LGCL", "L2P")],
}


def updated(page: str) -> str:
    """Give the page with each table that follows a line `<!-- table: NAME -->` made anew."""
    (section,) = gather([ROOT / "benchmarks/results/papers"])
    lines, rows = tables.cells(section), {row.label: row for row in section.rows}
    made = {"runs": tables.markdown_table([[line[lines[0].index(name)] for name in COLUMNS] for line in lines])}
    for name, labels in PAIRS.items():
        pairs = [Pair(rows[first], rows[second]) for first, second in labels if first in rows and second in rows]
        made[name] = tables.markdown_table(tables.pair_cells(section, pairs), names=2)
    return re.sub(r"(<!-- table: (\w+) -->\n\n)(\|.*\n)+", lambda match: f"{match[1]}{made[match[2]]}\n", page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
