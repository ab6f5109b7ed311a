"""Two columns of a CSV file, as people and spreadsheets save it.

In what we write, an apostrophe keeps text from running as a formula.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evergrow.errors import DataError

FORMULA = re.compile(r"['\s]*[-=+@\uff0d\uff1d\uff0b\uff20]")
"""Text that only looks guarded is guarded too, so that reading takes off no apostrophe of its own."""
SEPARATORS = ",;\t|"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
FULL_PATH = "full_path"
"""This is the column by which a table of predictions finds its images, wherever it is saved."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


Readings = dict[str, list[Row]]
"""These are the rows that are not empty, under each separator."""


class Column(NamedTuple):
    name: str
    """This is its usual heading, which wins over any other."""
    headings: re.Pattern[str]

    @classmethod
    def called(cls, name: str) -> "Column":
        return cls(name.strip().lower(), re.compile(re.escape(name.strip().lower())))

    def candidates(self, header: Row) -> list[int]:
        fitting = [column for column in header.filled if self.headings.fullmatch(header.cells[column].lower())]
        return [column for column in fitting if header.cells[column].lower() == self.name] or fitting


CLASS = Column("class", re.compile(r"(class|label|category)([ _-]?name)?|classes|name"))


@dataclass(frozen=True)
class Table:
    origin: str
    separator: str
    header: Row | None
    columns: tuple[int, int]
    rows: list[Row]
    """These rows stand below any title and header."""

    def pairs(self) -> Iterator[tuple[Row, str, str]]:
        """Give each row, with its cells in the two columns."""
        width = 1 + max([*self.columns, *(self.header.filled if self.header else [])])
        for row in self.rows:
            if any(row.cells[width:]):
                raise DataError(
                    f"Line {row.line} of {self.origin} has too many cells. Put text with a separator in double quotes."
                )
            if not self.header or row.cells[:width] != self.header.cells[:width]:  # two files joined have two
                yield row, row.cell(self.columns[0]), row.cell(self.columns[1])


def read_table(text: str, origin: str, columns: Sequence[Column], by_content: Callable[[Readings], Table]) -> Table:
    """Find the columns by a header that has both; what stands above it is a title.

    Without one, `by_content` finds them.
    """
    readings = {separator: rows_of(text, separator, origin) for separator in SEPARATORS}
    table = _headed(readings, origin, columns) or by_content(readings)
    # A quotation mark that is never closed would swallow the rest of the file.
    if rows_of(f"{text}\nend", table.separator, origin)[-1].cells != ["end"]:
        raise DataError(f"{origin} has a quotation mark that is never closed. Close or remove it.")
    return table


def rows_of(text: str, separator: str, origin: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [unguarded(cell.strip()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise DataError(f"{origin} cannot be read as CSV: {error}. Check its quotation marks.") from None
    return [row for row in rows if any(row.cells)]


def guarded(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell == guarded(cell[1:]) else cell


def _headed(readings: Readings, origin: str, columns: Sequence[Column]) -> Table | None:
    for separator, rows in readings.items():
        for index, row in enumerate(rows):
            if len(row.cells) < 2 or not all(found := [column.candidates(row) for column in columns]):
                continue
            for column, rivals in zip(columns, found, strict=True):
                if len(rivals) > 1:
                    raise DataError(
                        f"{origin} has the columns {' and '.join(row.cells[rival] for rival in rivals)}. "
                        f"Call the one to use, and only that one, {column.name}."
                    )
            return Table(origin, separator, row, (found[0][0], found[1][0]), rows[index + 1 :])
    return None
