"""Finding the photo column and the label column of a table.

Usually the header names them. Otherwise they are inferred from the cells: the photo column is the one that names
images, and the label column is the only other one.

In the resulting `Table`, `columns` is (photo column, label column). A table without a single label column has its photo
column in both places. That happens if it has one 0-or-1 column per class, or only boxes.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from evergrow.data.formats.document import Context, NoLabelsError, UnknownLayoutError
from evergrow.data.formats.photo_lookup import path_variants
from evergrow.data.formats.table_fields import (
    FALSE_CELLS,
    NO_HEADER,
    SAMPLE_ROWS,
    TRUE_CELLS,
    TableFields,
    split_columns,
)
from evergrow.data.images.formats import has_image_suffix, has_video_suffix
from evergrow.errors import DataError, as_option, first_few
from evergrow.utils.spreadsheets import Column, Row, RowsBySeparator, Table, read_table

PATH = Column("path", re.compile(r"((image|img|photo|picture|file)[ _-]?)+(path|name)?s?|paths?"))
LABEL = Column("label", re.compile(r"(class|label|category)([ _-]?name)?s?|classes|choices?|objects"))
LABEL_STUDIO_HEADINGS = {"annotation_id", "annotator", "created_at", "updated_at", "id", "lead_time", "agreement"}
"""The columns that Label Studio's CSV and JSON-MIN exports have besides the photo and the label."""
PHOTO_SAMPLE_ROWS = 200
"""The number of rows that are examined to find the photo column."""
MIN_ROWS_TO_REPEAT = 4
"""In a table with fewer rows, every photo may well have a label of its own."""

_CellTest = Callable[[str], bool]


def parse_table(text: str, origin: str, folder: Path, context: Context) -> Table:
    """Parse CSV text whose paths are relative to `folder`, and choose its two columns. Raises DataError."""
    if headings := context.choices.columns:
        columns = [Column.called(heading) for heading in headings]
        return read_table(text, origin, columns, partial(_refuse_missing_headings, origin, headings))
    return read_table(text, origin, (PATH, LABEL), partial(_infer_columns, origin, folder, context))


def has_label_column(table: Table) -> bool:
    photo_column, label_column = table.columns
    return label_column != photo_column


def is_from_label_studio(header: Row) -> bool:
    return "annotation_id" in header.cells and "annotator" in header.cells


def one_hot_columns(table: Table) -> list[int]:
    """Return the class columns if the table has one 0-or-1 column per class, and otherwise an empty list.

    Raises DataError if most rows have that form, but some cell is neither 0 nor 1.
    """
    header = table.header or NO_HEADER
    columns = [column for column in header.filled if column != table.columns[0]]
    if len(columns) < 2:
        return []
    rows = [row for row in table.rows if row.cells != header.cells]
    valid_cells = TRUE_CELLS | FALSE_CELLS
    invalid = [(row, column) for row in rows for column in columns if row.cell(column).lower() not in valid_cells]
    if not invalid:
        return columns
    invalid_lines = {row.line for row, _ in invalid}
    if len(invalid_lines) > len(rows) // 2:
        return []
    row, column = invalid[0]
    raise DataError(
        f"Line {row.line} of {table.origin} has {row.cell(column)} under {header.cells[column]}. Make it 1 or 0."
    )


def _refuse_missing_headings(origin: str, columns: Sequence[str], _rows: RowsBySeparator) -> NoReturn:
    raise UnknownLayoutError(
        f"{origin} has no header with {' and '.join(columns)}. Pass two of its headings to {as_option('columns')}."
    )


def _infer_columns(origin: str, folder: Path, context: Context, rows_by_separator: RowsBySeparator) -> Table:
    """Choose the separator and both columns from the cells, for a table whose header does not name the columns."""

    def is_file(cell: str) -> bool:
        return any(map(context.files.is_file, path_variants(folder, cell)))

    def is_photo_id(cell: str) -> bool:
        return bool(context.photos.matching(cell))

    def tables_with_photos(is_photo: _CellTest) -> list[Table]:
        tables = (
            _with_photo_column(origin, separator, rows, is_photo, is_file)
            for separator, rows in rows_by_separator.items()
        )
        return [table for table in tables if table]

    def plausibility(table: Table) -> tuple[int, int, int]:
        """Prefer the separator that finds the most files, then that splits the most rows, then the shortest paths."""
        rows = table.rows[:SAMPLE_ROWS]
        paths = [row.cell(table.columns[0]) for row in rows]
        return sum(map(is_file, paths)), sum(len(row.filled) > 1 for row in rows), -sum(map(len, paths))

    # Ids are tried second, because recognising them means listing all the photos.
    candidates = tables_with_photos(_looks_like_image_path) or tables_with_photos(is_photo_id)
    with_labels = (_with_label_column(table, context.needs_labels) for table in candidates)
    if complete := [table for table in with_labels if table]:
        return max(complete, key=plausibility)
    if candidates:
        _refuse_unnamed_label_column(max(candidates, key=plausibility), folder, context)
    raise UnknownLayoutError(
        f"{origin} has no column of image paths beside one of labels, and is in no other layout that evergrow reads. "
        "Write the labels as a table with the header path,label."
    )


def _looks_like_image_path(cell: str) -> bool:
    without_query = cell.partition("?")[0]
    return has_image_suffix(without_query) or has_image_suffix(cell) or has_video_suffix(cell)


def _with_photo_column(
    origin: str, separator: str, rows: list[Row], is_photo: _CellTest, is_file: _CellTest
) -> Table | None:
    """Find the photo column, the first row of data and any header. Return None if no column names photos."""

    def names_photo(row: Row, column: int) -> bool:
        return bool(row.cell(column)) and is_photo(row.cell(column))

    # Count distinct cells. Numeric labels can look like photo ids too, but they repeat.
    sample = [row for row in rows[:PHOTO_SAMPLE_ROWS] if len(row.filled) > 1]
    width = max((len(row.cells) for row in sample), default=0)
    photo_counts = [len({row.cell(column) for row in sample if names_photo(row, column)}) for column in range(width)]
    if not any(photo_counts):
        return None
    best_columns = [column for column, count in enumerate(photo_counts) if count == max(photo_counts)]
    # In a tie, prefer a column with a heading. A column of row numbers has none.
    photo_column = next((column for column in best_columns if sample[0].cell(column)), best_columns[0])

    start = next(index for index, row in enumerate(rows) if names_photo(row, photo_column))
    while start > 0 and is_file(rows[start - 1].cell(photo_column)):
        start -= 1  # the row above names an image file that has no suffix

    # The row above the data is a header, and not a title, if it has headings for the photos and for another column.
    header = None
    if start > 0 and rows[start - 1].cell(photo_column):
        first_data_row = next(row for row in sample if names_photo(row, photo_column))
        if any(rows[start - 1].cell(column) for column in first_data_row.filled if column != photo_column):
            header = rows[start - 1]
    return Table(origin, separator, header, (photo_column, photo_column), rows[start:])


def _with_label_column(table: Table, needs_labels: bool) -> Table | None:
    """Add the label column to a table whose photo column is known. Return None if there is no clear choice."""
    photo_column = table.columns[0]
    header = table.header
    fullest_row = header or max(table.rows[:SAMPLE_ROWS], key=lambda row: len(row.filled))
    candidates = [column for column in fullest_row.filled if column != photo_column]
    if len(candidates) > 1:
        splits = split_columns(table)
        candidates = [column for column in candidates if column not in splits]
    if header:
        if headed_as_label := LABEL.candidates(header):
            candidates = headed_as_label
        elif not needs_labels or one_hot_columns(table):
            return table
        elif is_from_label_studio(header):
            candidates = [column for column in candidates if header.cells[column] not in LABEL_STUDIO_HEADINGS]
    if len(candidates) != 1:
        return None
    return replace(table, columns=(photo_column, candidates[0]))


def _refuse_unnamed_label_column(table: Table, folder: Path, context: Context) -> NoReturn:
    """Raise a DataError that suggests the most likely label column, or says that there is none."""
    header = table.header
    if not header:
        raise UnknownLayoutError(
            f"{table.origin} has several columns and no header. Add a first line that calls the photo column path, and "
            "the label column label."
        )
    used = TableFields(table, folder, context).used
    headings = first_few([header.cells[column] for column in header.filled], 10)

    def values_of(column: int) -> set[str]:
        return {row.cell(column) for row in table.rows} - {""}

    def is_named_as_label(column: int) -> bool:
        return bool(re.search("class|label|species", header.cells[column], re.IGNORECASE))

    def could_be_label(column: int) -> bool:
        """Labels repeat, unlike ids, dates and paths."""
        return is_named_as_label(column) or len(values_of(column)) < max(len(table.rows), MIN_ROWS_TO_REPEAT)

    def unlikeliness(column: int) -> tuple[bool, bool, bool, int]:
        """A label column has few distinct values with letters in them, but at least two."""
        words = {value for value in values_of(column) - TRUE_CELLS - FALSE_CELLS if any(map(str.isalpha, value))}
        return not is_named_as_label(column), len(words) < 2, len(words) == 0, len(words)

    candidates = [column for column in header.filled if column not in used and could_be_label(column)]
    if not candidates:
        raise NoLabelsError(f"{table.origin} has the columns {headings}, and none holds labels. Add one headed label.")
    example = as_option("columns", [header.cells[table.columns[0]], header.cells[min(candidates, key=unlikeliness)]])
    raise DataError(
        f"{table.origin} has the columns {headings}, and none is called label. "
        f"Name the photo column and the label column, such as {example}."
    )
