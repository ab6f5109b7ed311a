"""One page or table from the folders of benchmarks and sweeps. Nothing here imports PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from evergrow.errors import SettingsError
from evergrow.lab.report import tables
from evergrow.lab.report.sections import gather
from evergrow.utils.files import write_output
from evergrow.utils.pages import rendered

if TYPE_CHECKING:
    from evergrow.language.similarity import Comparison

TABLES = {".csv": tables.as_csv, ".md": tables.as_markdown, ".tex": tables.as_latex}


def write_report(folders: Sequence[Path], out: Path) -> int:
    """Write a report in the form that the suffix of `out` names, and give the number of benchmarks."""
    if (suffix := out.suffix.lower()) not in (".html", *TABLES):
        raise SettingsError(f"{out} names no form of report. End it in .html, {', '.join(TABLES)}.")
    sections = gather(folders)
    if suffix == ".html":
        from evergrow.lab.report import plots  # matplotlib is slow to import

        text = rendered(__package__, "page.html", sections=sections, plots=plots, tables=tables)
    else:
        text = TABLES[suffix](sections)
    write_output(out.expanduser(), text.encode())
    return sum(len(section.rows) for section in sections)


def write_matches(comparison: "Comparison", out: Path) -> None:
    """Draw two tasks' matched attributes or classes, as Figure 2 of ConvPrompt's supplement does."""
    if comparison.similarity is None:
        raise SettingsError(f"The mode {comparison.mode} matches nothing, so there is nothing to draw. Choose another.")
    write_output(out.expanduser(), rendered(__package__, "matches.html", comparison=comparison).encode())
