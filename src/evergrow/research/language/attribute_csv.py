"""Attributes as two columns, class and attribute. A class has many rows, or many attributes in one cell."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from evergrow.errors import DataError
from evergrow.utils.spreadsheets import CLASS, Column, Readings, Table, guarded, read_table

ATTRIBUTE = Column("attribute", re.compile(r"(visual[ _])?(attribute|description|feature|phrase)s?"))


def read(text: str, file: Path) -> list[tuple[str, list[str]]]:
    pairs = []
    for row, name, phrases in _table(text, file).pairs():
        if phrases and not name:
            raise DataError(f"Line {row.line} of {file} has an attribute and no class. Name the class on every row.")
        pairs.append((name, re.split(r"[;|\n]", phrases)))
    return pairs


def extended(text: str, file: Path, name: str, phrases: Sequence[str]) -> str:
    """Give `text` as it is, and then a class's rows in the same layout."""
    text = text.rstrip("\n") if text.strip() else "class,attribute"
    table = _table(text, file)
    writer = csv.writer(rows := io.StringIO(), delimiter=table.separator, lineterminator="\n")
    for phrase in phrases:
        cells = dict(zip(table.columns, (guarded(name), guarded(phrase)), strict=True))
        writer.writerow(cells.get(column, "") for column in range(max(cells) + 1))
    return f"{text}\n{rows.getvalue()}"


def _table(text: str, file: Path) -> Table:
    def first_two_columns(readings: Readings) -> Table:
        def merit(separator: str) -> tuple[int, int]:
            """Prefer the separator that splits most rows, and then the one right after the class."""
            names = [row.cells[filled[0]] for row in readings[separator] if len(filled := row.filled) > 1]
            return len(names), -sum(map(len, names))

        rows = readings[separator := max(readings, key=merit)]
        first = min((row.filled[0] for row in rows), default=0)
        return Table(str(file), separator, None, (first, first + 1), rows)

    return read_table(text, str(file), (CLASS, ATTRIBUTE), first_two_columns)
