"""One page or table from the folders of benchmarks and sweeps. Nothing here imports PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from evergrow.errors import SettingsError, some
from evergrow.research.report import latex, tables
from evergrow.research.report.sections import gather
from evergrow.utils.files import write_output
from evergrow.utils.pages import rendered

if TYPE_CHECKING:
    from evergrow.research.language.similarity import Comparison

TABLES = {".csv": tables.as_csv, ".md": tables.as_markdown, ".tex": latex.as_latex}


def write_report(folders: Sequence[Path], out: Path, columns: str | None, baseline: str | None) -> int:
    """Write a report in the form that the suffix of `out` names, and give the number of benchmarks."""
    if (suffix := out.suffix.lower()) not in (".html", *TABLES):
        raise SettingsError(f"{out} names no form of report. End it in .html, {', '.join(TABLES)}.")
    if columns and suffix == ".csv":
        raise SettingsError("A .csv report has every column. Leave --columns out, or choose another form.")
    chosen = columns.lower().replace(",", " ").replace("-", "_").split() if columns else []
    sections = [replace(section, columns=chosen, baseline=baseline) for section in gather(folders)]
    rows, figures = [row for section in sections for row in section.rows], [*tables.METRICS, *tables.TITLES]
    if unknown := [name for name in chosen if name not in figures and not any(name in row.settings() for row in rows)]:
        raise SettingsError(f"The column {unknown[0]} is unknown. Use a setting, or one of: {', '.join(figures)}.")
    if baseline and not any(row.is_named(baseline) for row in rows):
        labels = some([row.label for row in rows], 20)
        raise SettingsError(f"No finished run is named {baseline}. Give --baseline one of: {labels}.")
    if suffix == ".html":
        from evergrow.research.report import plots  # matplotlib is slow to import

        text = rendered(__package__, "page.html", sections=sections, plots=plots, tables=tables)
    else:
        text = TABLES[suffix](sections)
    write_output(out.expanduser(), text.encode())
    return len(rows)


def write_matches(comparison: "Comparison", out: Path) -> None:
    """Draw two tasks' matched attributes or classes, as Figure 2 of ConvPrompt's supplement does."""
    if comparison.similarity is None:
        raise SettingsError(f"The mode {comparison.mode} matches nothing, so there is nothing to draw. Choose another.")
    write_output(out.expanduser(), rendered(__package__, "matches.html", comparison=comparison).encode())
