"""Reading two columns from a CSV file, as people and spreadsheets save it.

The separator is not known in advance, so the text is parsed once with each possible separator. The file may have a
title above its header, empty rows and extra columns.

This module also escapes the cells that evergrow writes, so that a spreadsheet does not run them as formulas.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evergrow.errors import DataError

FORMULA = re.compile(r"['\s]*[-=+@\uff0d\uff1d\uff0b\uff20]")
"""Text that a spreadsheet could run as a formula.

Text that already looks escaped matches too. It gets a second apostrophe, so that unescaping restores it exactly.
"""
SEPARATORS = ",;\t|"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
FULL_PATH = "full_path"
"""The heading of the absolute paths in a table of predictions. They let the table be read back from any folder."""


class Row(NamedTuple):
    line: int
    """The row's line number in the file, starting at 1."""
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        """The indices of the cells that are not empty."""
        return [column for column, cell in enumerate(self.cells) if cell]

    def cell(self, column: int) -> str:
        """Return a cell, or an empty string if the row is too short to have it."""
        return self.cells[column] if column < len(self.cells) else ""


RowsBySeparator = dict[str, list[Row]]
"""The non-empty rows of a file, parsed with each possible separator."""


class Column(NamedTuple):
    """A column to look for in a header. Headings are compared in lower case."""

    name: str
    """The preferred heading, which wins if several headings match."""
    headings: re.Pattern[str]
    """All the accepted headings."""

    @classmethod
    def called(cls, name: str) -> "Column":
        """Return a column that accepts only this heading."""
        heading = name.strip().lower()
        return cls(heading, re.compile(re.escape(heading)))

    def candidates(self, header: Row) -> list[int]:
        """Return the indices of the header's cells that could be this column."""
        matching = [index for index in header.filled if self.headings.fullmatch(header.cells[index].lower())]
        preferred = [index for index in matching if header.cells[index].lower() == self.name]
        return preferred or matching


CLASS = Column("class", re.compile(r"(class|label|category)([ _-]?name)?|classes|name"))


@dataclass(frozen=True)
class Table:
    """A parsed CSV file in which two columns have been chosen."""

    origin: str
    """The name of the file, for messages."""
    separator: str
    header: Row | None
    columns: tuple[int, int]
    """The indices of the two chosen columns."""
    rows: list[Row]
    """The rows below any title and header."""

    def pairs(self) -> Iterator[tuple[Row, str, str]]:
        """Yield each row, together with its cells in the two chosen columns."""
        headed_columns = self.header.filled if self.header else []
        width = 1 + max([*self.columns, *headed_columns])
        for row in self.rows:
            if any(row.cells[width:]):
                raise DataError(
                    f"Line {row.line} of {self.origin} has too many cells. Put text with a separator in double quotes."
                )
            if self.header and row.cells[:width] == self.header.cells[:width]:
                continue  # the header is repeated when two files have been concatenated
            yield row, row.cell(self.columns[0]), row.cell(self.columns[1])


def read_table(
    text: str, origin: str, columns: Sequence[Column], fallback: Callable[[RowsBySeparator], Table]
) -> Table:
    """Parse CSV text and find two columns in it. Raises DataError.

    The header is the first row that has headings for both `columns`, and any rows above it are ignored. If there is no
    such row, `fallback` chooses the columns instead.
    """
    rows_by_separator = {separator: parse_rows(text, separator, origin) for separator in SEPARATORS}
    table = _find_by_header(rows_by_separator, origin, columns) or fallback(rows_by_separator)
    # A quotation mark that is never closed swallows the rest of the file, including a line that we append.
    if parse_rows(f"{text}\nend", table.separator, origin)[-1].cells != ["end"]:
        raise DataError(f"{origin} has a quotation mark that is never closed. Close or remove it.")
    return table


def parse_rows(text: str, separator: str, origin: str) -> list[Row]:
    """Return the non-empty rows of CSV text, with each cell stripped and unescaped. Raises DataError."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [unescape_formula(cell.strip()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise DataError(f"{origin} cannot be read as CSV: {error}. Check its quotation marks.") from None
    return [row for row in rows if any(row.cells)]


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet could run as a formula."""
    return f"'{text}" if FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    """Undo `escape_formula`."""
    return cell[1:] if cell == escape_formula(cell[1:]) else cell


def _find_by_header(rows_by_separator: RowsBySeparator, origin: str, columns: Sequence[Column]) -> Table | None:
    for separator, rows in rows_by_separator.items():
        for index, row in enumerate(rows):
            if len(row.cells) < 2 or not all(column.candidates(row) for column in columns):
                continue
            first, second = (_only_candidate(column, row, origin) for column in columns)
            return Table(origin, separator, row, (first, second), rows[index + 1 :])
    return None


def _only_candidate(column: Column, header: Row, origin: str) -> int:
    candidates = column.candidates(header)
    if len(candidates) > 1:
        headings = " and ".join(header.cells[index] for index in candidates)
        raise DataError(
            f"{origin} has the columns {headings}. Rename the one to use, and only that one, to {column.name}."
        )
    return candidates[0]
