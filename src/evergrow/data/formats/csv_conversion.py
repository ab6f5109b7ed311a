"""Converting workbooks, JSON records and data frames to CSV text, so that one table reader serves them all."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evergrow.errors import DataError, one_line
from evergrow.utils.spreadsheets import escape_formula

MAX_WORKBOOK_CELLS = 10**7
MAX_UNPACKED_WORKBOOK_BYTES = 200 * 10**6
FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\b[^<>]*?\br=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>""")
"""The opening XML tag of a cell that has content. The groups are its column letters and its row number."""


def workbook_to_csv(content: bytes, file: Path) -> dict[str, str]:
    """Return the CSV text of each sheet of an .xlsx file, by the sheet's name. A cell with an error becomes empty."""
    import python_calamine

    try:
        _check_size(zipfile.ZipFile(io.BytesIO(content)), file)
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        texts = {}
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            texts[name] = _rows_to_csv(_sheet_rows(sheet))
        return texts
    except (python_calamine.CalamineError, zipfile.BadZipFile, OSError, RuntimeError) as error:
        raise DataError(f"{file} cannot be read as a workbook ({one_line(error, 100)}). Save it as CSV.") from None


def records_to_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """Return CSV text with one row per record, and one column for each key that any record has."""
    headings = list(dict.fromkeys(key for record in records for key in record))
    rows = [[record.get(heading) for heading in headings] for record in records]
    return _rows_to_csv([headings, *rows])


def data_frame_to_csv(frame: Any) -> str:
    """Return a pandas DataFrame as CSV text, without its index. Missing values become empty cells."""
    cells = frame.astype(object).where(frame.notna(), None)
    return _rows_to_csv([list(frame.columns), *cells.itertuples(index=False)])


def _sheet_rows(sheet: Any) -> list[list[Any]]:
    """Return a sheet's rows. A cell that is merged over several rows is repeated in each of them."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]  # slices, because the range may lie beyond the data
    return rows


def _rows_to_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_cell_text, row) for row in rows)
    return text.getvalue()


def _cell_text(value: Any) -> str:
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        value = value.tolist()
    if value is None:
        return ""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return escape_formula(str(value))  # the table reader unescapes every cell


def _check_size(book: zipfile.ZipFile, file: Path) -> None:
    """Refuse a workbook that would take too much memory.

    Calamine allocates every cell up to the last filled one, so even a small file could ask for any amount.
    """
    unpacked_bytes = sum(member.file_size for member in book.infolist())
    if unpacked_bytes > MAX_UNPACKED_WORKBOOK_BYTES or _count_cells(book) > MAX_WORKBOOK_CELLS:
        raise DataError(f"{file} spans over {MAX_WORKBOOK_CELLS:,} cells. Save its sheet of labels as CSV.")


def _count_cells(book: zipfile.ZipFile) -> int:
    """Count the cells from A1 to the last filled row and column, over all sheets."""
    total = 0
    for name in book.namelist():
        if cells := FILLED_CELL.findall(book.read(name)):
            last_column = max(map(_column_number, {letters for letters, _ in cells}))
            last_row = max(int(row) for _, row in cells)
            total += last_column * last_row
    return total


def _column_number(letters: bytes) -> int:
    """Convert column letters to a number: A is 1, Z is 26 and AA is 27."""
    number = 0
    for letter in letters.upper():
        number = 26 * number + (letter - ord("A") + 1)
    return number
