"""Workbooks, records of JSON and data frames, each written as CSV, so that one reader finds the columns of all."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evergrow.errors import DataError, one_line
from evergrow.utils.spreadsheets import guarded

MOST_CELLS, MOST_UNPACKED = 10**7, 200 * 10**6
FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\b[^<>]*?\br=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>""")


def of_workbook(content: bytes, file: Path) -> dict[str, str]:
    """Give each sheet by its name. A cell with an error is empty."""
    import python_calamine

    try:
        _check_size(zipfile.ZipFile(io.BytesIO(content)), file)
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        return {name: _csv(_rows(book.get_sheet_by_name(name, load_merged_cells=True))) for name in book.sheet_names}
    except (python_calamine.CalamineError, zipfile.BadZipFile, OSError, RuntimeError) as error:
        raise DataError(f"{file} cannot be read as a workbook ({one_line(error, 100)}). Save it as CSV.") from None


def of_records(records: Sequence[Mapping[str, Any]]) -> str:
    headings = list(dict.fromkeys(key for record in records for key in record))
    return _csv([headings, *([record.get(key) for key in headings] for record in records)])


def of_frame(frame: Any) -> str:
    cells = frame.astype(object).where(frame.notna(), None)
    return _csv([list(frame.columns), *cells.itertuples(index=False)])


def _rows(sheet: Any) -> list[list[Any]]:
    """A cell that is merged down several rows counts for each."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else guarded(str(value))


def _check_size(book: zipfile.ZipFile, file: Path) -> None:
    """The library makes room for all cells up to the last, so a small file could ask for any amount of memory."""
    cells = MOST_CELLS + 1
    if sum(member.file_size for member in book.infolist()) <= MOST_UNPACKED:
        sheets = (FILLED_CELL.findall(book.read(name)) for name in book.namelist())
        cells = sum(
            max(_column(letters) for letters in {letters for letters, _ in sheet}) * max(int(row) for _, row in sheet)
            for sheet in sheets
            if sheet
        )
    if cells > MOST_CELLS:
        raise DataError(f"{file} spans over {MOST_CELLS:,} cells. Save its sheet of labels as CSV.")


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[::-1]))
