"""One page or table from the folders of benchmarks and sweeps. Nothing here imports PyTorch."""

from collections.abc import Sequence
from pathlib import Path

from evergrow.errors import SettingsError
from evergrow.files import write_output
from evergrow.lab.report import tables
from evergrow.lab.report.sections import gather

TABLES = {".csv": tables.as_csv, ".md": tables.as_markdown, ".tex": tables.as_latex}


def write_report(folders: Sequence[Path], out: Path) -> int:
    """The suffix of `out` chooses the form. Gives the number of benchmarks."""
    if (suffix := out.suffix.lower()) not in (".html", *TABLES):
        raise SettingsError(f"{out} names no form of report. End it in .html, {', '.join(TABLES)}.")
    sections = gather(folders)
    if suffix == ".html":
        from evergrow.lab.report.page import as_page  # matplotlib is slow to import

        text = as_page(sections)
    else:
        text = TABLES[suffix](sections)
    write_output(out.expanduser(), text.encode())
    return sum(len(section.rows) for section in sections)
