"""Reports: one HTML page or one table from the result folders of benchmarks and sweeps.

`sections` finds the results, `comparison` compares them, `tables` and `plots` present them, and `formats` writes the
tables as text. None of these modules imports PyTorch.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from evergrow.errors import SettingsError, first_few
from evergrow.research.report import formats, tables
from evergrow.research.report.sections import ReportRow, Section, load_sections
from evergrow.utils.files import write_output
from evergrow.utils.pages import render_page

if TYPE_CHECKING:
    from evergrow.research.language.similarity import Comparison


def _to_html(sections: Sequence[Section]) -> str:
    from evergrow.research.report import plots  # matplotlib is slow to import

    return render_page(__package__, "page.html", sections=sections, plots=plots, tables=tables)


WRITERS = {".html": _to_html, ".csv": formats.to_csv, ".md": formats.to_markdown, ".tex": formats.to_latex}
"""The function that produces the report for each file suffix."""


def write_report(folders: Sequence[Path], out: Path, columns: str | None, baseline: str | None) -> int:
    """Write a report in the format that the suffix of `out` selects, and return the number of benchmarks in it."""
    suffix = out.suffix.lower()
    if suffix not in WRITERS:
        raise SettingsError(f"The format of the report {out} is unknown. End its name in {', '.join(WRITERS)}.")
    if columns and suffix == ".csv":
        raise SettingsError("A .csv report always has every column. Leave out --columns, or choose another format.")

    column_names = (columns or "").lower().replace("-", "_").replace(",", " ").split()
    sections = [replace(section, columns=column_names, baseline=baseline) for section in load_sections(folders)]
    rows = [row for section in sections for row in section.rows]
    _check_columns(column_names, rows)
    if baseline and not any(row.is_named(baseline) for row in rows):
        labels = first_few([row.label for row in rows], 20)
        raise SettingsError(f"No finished run is named {baseline}. Set --baseline to one of: {labels}.")

    text = WRITERS[suffix](sections)
    write_output(out.expanduser(), text.encode())
    return len(rows)


def _check_columns(names: Sequence[str], rows: Sequence[ReportRow]) -> None:
    built_in = [*tables.METRIC_TITLES, *tables.OTHER_TITLES]
    for name in names:
        is_setting = any(name in row.settings() for row in rows)
        if name not in built_in and not is_setting:
            raise SettingsError(f"The column {name} is unknown. Use a setting, or one of: {', '.join(built_in)}.")


def write_matches(comparison: "Comparison", out: Path) -> None:
    """Write a page that shows the matched attributes or classes of two tasks, like ConvPrompt's supplement, Fig. 2."""
    if comparison.similarity is None:
        raise SettingsError(
            f"The mode {comparison.mode} matches nothing, so there is nothing to draw. Choose another mode."
        )
    page = render_page(__package__, "matches.html", comparison=comparison)
    write_output(out.expanduser(), page.encode())
