"""CSV as people and spreadsheets save it. In what we write, an apostrophe keeps text from running as a formula."""

import csv
import io
from pathlib import Path

from evergrow.errors import DataError

FORMULA = ("=", "+", "-", "@")
SEPARATORS = ",;\t|"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

Row = tuple[int, list[str]]
"""A line number, and cells."""


def guarded(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(FORMULA) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell == guarded(cell[1:]) else cell


def readings(text: str, file: Path) -> dict[str, list[Row]]:
    """The rows that are not empty, under each separator."""
    return {separator: _rows(text, separator, file) for separator in SEPARATORS}


def require_closed(text: str, separator: str, file: Path) -> None:
    """A quotation mark that is never closed would swallow the rest of the file."""
    if _rows(f"{text}\nend", separator, file)[-1][1] != ["end"]:
        raise DataError(f"{file} has a quotation mark that is never closed. Close or remove it.")


def _rows(text: str, separator: str, file: Path) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [unguarded(cell.strip()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise DataError(f"{file} cannot be read as CSV: {error}. Check its quotation marks.") from None
    return [(line, cells) for line, cells in rows if any(cells)]
