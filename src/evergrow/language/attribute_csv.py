"""Attributes as two columns, class and attribute. A class has many rows, or many attributes in one cell."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evergrow.errors import DataError
from evergrow.spreadsheets import Row, guarded, readings, require_closed

CLASS_HEADER = re.compile(r"(class|label|category)([ _]?name)?|classes|name")
ATTRIBUTE_HEADER = re.compile(r"(visual[ _])?(attribute|description|feature|phrase)s?")


class Table(NamedTuple):
    separator: str
    header: list[str]
    columns: tuple[int, int]
    """Of the class and of the attribute."""
    rows: list[Row]


def read(text: str, file: Path) -> list[tuple[str, list[str]]]:
    table, pairs = _table(text, file), []
    for line, cells in table.rows:
        name, phrases = (cells[place] if place < len(cells) else "" for place in table.columns)
        if any(cells[max(max(table.columns) + 1, len(table.header)) :]):
            raise DataError(
                f"Line {line} of {file} has too many cells. "
                "Give each attribute a row, and put one that holds the separator in double quotes."
            )
        if phrases and not name:
            raise DataError(f"Line {line} of {file} has an attribute and no class. Name the class on every row.")
        pairs.append((name, re.split(r"[;|\n]", phrases)))
    return pairs


def extended(text: str, file: Path, name: str, phrases: Sequence[str]) -> str:
    """`text` as it is, and then a class's rows in the same layout."""
    text = text.rstrip("\n") if text.strip() else "class,attribute"
    table = _table(text, file)
    writer = csv.writer(rows := io.StringIO(), delimiter=table.separator, lineterminator="\n")
    for phrase in phrases:
        cells = dict(zip(table.columns, (guarded(name), guarded(phrase)), strict=True))
        writer.writerow(cells.get(place, "") for place in range(max(cells) + 1))
    return f"{text}\n{rows.getvalue()}"


def _table(text: str, file: Path) -> Table:
    read_by = readings(text, file)
    for separator, rows in read_by.items():
        for place, (_, cells) in enumerate(rows):
            if columns := _header(cells):  # what stands above a header is a title
                header = cells[: max(place for place, cell in enumerate(cells) if cell) + 1]
                return _checked(Table(separator, header, columns, rows[place + 1 :]), text, file)

    def merit(separator: str) -> tuple[int, int]:
        """Most rows that it splits. Where attributes hold another separator, the one right after the class."""
        names = [filled[0] for _, cells in read_by[separator] if len(filled := list(filter(None, cells))) > 1]
        return len(names), -sum(map(len, names))

    separator = max(read_by, key=merit)
    rows = read_by[separator]
    first = min((next(place for place, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return _checked(Table(separator, [], (first, first + 1), rows), text, file)


def _checked(table: Table, text: str, file: Path) -> Table:
    require_closed(text, table.separator, file)
    return table


def _header(cells: list[str]) -> tuple[int, int] | None:
    classes, attributes = (
        [place for place, cell in enumerate(cells) if pattern.fullmatch(cell.lower())]
        for pattern in (CLASS_HEADER, ATTRIBUTE_HEADER)
    )
    return (classes[0], attributes[0]) if classes and len(attributes) == 1 else None
