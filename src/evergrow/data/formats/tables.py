"""Tables with one row per photo or box: CSV files, workbooks, JSON records and data frames.

The labels are in one column, or in one 0-or-1 column per class. `table_columns` finds those columns, and this module
turns the rows into annotations.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from evergrow.data.formats import label_studio
from evergrow.data.formats.annotations import UNIT_SIZE, Annotation, Rectangle
from evergrow.data.formats.csv_conversion import records_to_csv, workbook_to_csv
from evergrow.data.formats.document import Context, Document
from evergrow.data.formats.table_columns import (
    LABEL,
    NO_HEADER,
    TRUE_CELLS,
    has_label_column,
    is_from_label_studio,
    one_hot_columns,
    parse_table,
)
from evergrow.errors import DataError, first_few
from evergrow.utils.spreadsheets import FULL_PATH, Column, Row

ABSOLUTE_PATH = Column(FULL_PATH, re.compile(r"full[ _-]?path"))
PREDICTED_BOX = Column.called("box")
"""The column in which evergrow's own predictions have their boxes, as `x0,y0,x1,y1` in fractions."""
NAMED_CORNERS = [Column(f"{axis}{end}", re.compile(rf"{axis}[ _-]?{end}")) for end in ("min", "max") for axis in "xy"]
NUMBERED_CORNERS = [Column(name, re.compile(rf"(roi[. _]?)?{name}")) for name in ("x1", "y1", "x2", "y2")]
PHOTO_SIZE = [Column.called("width"), Column.called("height")]
AMBIGUOUS_BOX_HEADING = re.compile(r"b?box(es)?|bbox[ _-]?[xy]|[xy][ _-]?cent(er|re)|xtl|x0|region_shape_attributes")
"""Headings of boxes whose numbers could be corners, centres or sizes."""

QUOTED_TEXT = re.compile(r"'([^']*)'|\"([^\"]*)\"")
LIST_OF_QUOTED_TEXT = re.compile(rf"\[(?:(?:{QUOTED_TEXT.pattern})[,\s]*)+\]")


class TableAnnotations(list[Annotation]):
    """A table's annotations, with a note on how certain it is that they are labels."""

    guessed_heading: str | None = None
    """The label column's heading, if that column was only chosen because there is no other."""


class _BoxColumns(NamedTuple):
    """How to read the box in each row of a table."""

    read: Callable[[Row], Rectangle | None]
    needs_margin: bool = True


def read_text(document: Document) -> TableAnnotations:
    """Read a CSV, TSV or plain text file."""
    return read_csv(document.text, str(document.path), document.path.parent, document.context)


def read_records(document: Document) -> TableAnnotations | None:
    """Read a JSON list of records, or JSON Lines."""
    records = document.json
    if not (isinstance(records, list) and records and all(isinstance(record, dict) for record in records)):
        return None
    annotations = read_csv(records_to_csv(records), str(document.path), document.path.parent, document.context)

    # Translate the line numbers of the CSV text, whose records start in line 2. Only JSON Lines has a line per record.
    line_by_csv_line: dict[int | None, int] = {}
    if document.suffix != ".json":
        line_by_csv_line = {csv_line: line for csv_line, (line, _) in enumerate(document.lines, 2)}
    annotations[:] = [annotation._replace(line=line_by_csv_line.get(annotation.line)) for annotation in annotations]
    return annotations


def read_workbook(document: Document) -> TableAnnotations:
    """Read the one sheet of an .xlsx file that lists photos."""
    file = document.path
    sheets = workbook_to_csv(document.content, file)
    if not sheets:
        raise DataError(f"{file} has no sheet.")
    readable = {}
    errors = {}
    for name, text in sheets.items():
        try:
            readable[name] = read_csv(text, str(file), file.parent, document.context)
        except DataError as error:
            errors[name] = error
    if len(readable) > 1:
        raise DataError(f"{file} lists photos in the sheets {first_few(list(readable))}. Save the one to use as CSV.")
    if not readable:
        largest_sheet = max(sheets, key=lambda name: len(sheets[name]))
        raise errors[largest_sheet]
    [annotations] = readable.values()
    return annotations


def read_csv(text: str, origin: str, folder: Path, context: Context) -> TableAnnotations:
    """Read CSV text whose paths are relative to `folder`. `origin` names the table in messages. Raises DataError."""
    table = parse_table(text, origin, folder, context)
    header = table.header or NO_HEADER
    has_labels = has_label_column(table)
    class_columns = one_hot_columns(table) if context.needs_labels and not has_labels else []
    absolute_path_columns = ABSOLUTE_PATH.candidates(header)
    box_columns = _find_box_columns(header, origin, user_named_columns=bool(context.columns))

    annotations = TableAnnotations()
    label_column = table.columns[1]
    is_headed_as_label = label_column in LABEL.candidates(header)
    if not (context.columns or class_columns or is_headed_as_label or is_from_label_studio(header)):
        annotations.guessed_heading = header.cell(label_column)

    for row, photo, label_cell in table.pairs():
        if absolute_path_columns:
            absolute_path = row.cell(absolute_path_columns[0])
            if absolute_path and context.files.is_file(Path(absolute_path)):
                photo = absolute_path
        try:
            rectangle = box_columns.read(row)
            if has_labels:
                in_row = list(_annotations_in(photo, _parse_label_cell(label_cell)))
            else:
                true_columns = [column for column in class_columns if row.cell(column).lower() in TRUE_CELLS]
                in_row = [Annotation(photo, header.cells[column]) for column in true_columns]
        except ValueError as error:
            raise DataError(f"Line {row.line} of {origin} cannot be read: {error}. Fix or delete it.") from None

        if not photo:
            if any(annotation.label for annotation in in_row):
                raise DataError(f"Line {row.line} of {origin} has no path. Fill it in, or delete it.")
            continue
        for annotation in in_row or [Annotation(photo, None)]:
            if rectangle:
                annotation = annotation._replace(rectangle=rectangle, needs_margin=box_columns.needs_margin)
            annotations.append(annotation._replace(line=row.line))
    return annotations


def _parse_label_cell(cell: str) -> Any:
    """Return the list or dict that a cell holds as JSON or as a Python list of strings. Other text stays as it is."""
    if LIST_OF_QUOTED_TEXT.fullmatch(cell) and cell[1] == "'":
        return [single_quoted or double_quoted for single_quoted, double_quoted in QUOTED_TEXT.findall(cell)]
    if not cell.startswith(("[", "{")):
        return cell
    try:
        return json.loads(cell)
    except json.JSONDecodeError:
        if re.match(r"[\[{]+\s*['\"]", cell):
            raise ValueError(f"the label {cell[:40]} is a list that is cut off, or is not JSON") from None
        return cell  # an ordinary label such as `[other]`


def _annotations_in(photo: str, value: Any) -> Iterator[Annotation]:
    """Convert a parsed label cell, which may be a label, a list, or a tool's description of boxes."""
    if value is None:
        return
    if isinstance(value, list):
        for item in value:
            yield from _annotations_in(photo, item)
    elif not isinstance(value, dict):
        yield Annotation(photo, str(value))
    elif "bbox" in value:  # Hugging Face's `objects`
        labels = value.get("categories") or value.get("category") or [None] * len(value["bbox"])
        for box, label in zip(value["bbox"], labels, strict=True):
            yield Annotation(photo, None if label is None else str(label), Rectangle.from_corner(box))
    elif "coordinates" in value:  # Create ML, which gives the centre of a box
        x, y, width, height = (value["coordinates"][key] for key in ("x", "y", "width", "height"))
        rectangle = Rectangle.from_corner([x - width / 2, y - height / 2, width, height])
        yield Annotation(photo, str(value["label"]), rectangle)
    else:
        yield from label_studio.annotations_of_result(photo, value)


def _find_box_columns(header: Row, origin: str, user_named_columns: bool) -> _BoxColumns:
    """Find the columns that hold boxes. Ambiguous ones are refused, or ignored if the user named the columns to use."""
    corner_columns = _find_all(NAMED_CORNERS, header) or _find_all(NUMBERED_CORNERS, header)
    if corner_columns:
        return _BoxColumns(partial(_read_corners, corner_columns, _find_all(PHOTO_SIZE, header)))
    if predicted_columns := _find_all([PREDICTED_BOX, ABSOLUTE_PATH], header):
        return _BoxColumns(partial(_read_predicted_box, predicted_columns[0]), needs_margin=False)
    if not user_named_columns:
        _refuse_ambiguous_boxes(header, origin)
    return _BoxColumns(lambda _row: None)


def _find_all(columns: Sequence[Column], header: Row) -> list[int]:
    """Return the index of each column, or an empty list if the header lacks any of them."""
    candidates = [column.candidates(header) for column in columns]
    return [indices[0] for indices in candidates] if all(candidates) else []


def _refuse_ambiguous_boxes(header: Row, origin: str) -> None:
    has_width = any(heading.lower() in ("width", "w") for heading in header.cells)
    for heading in header.cells:
        if AMBIGUOUS_BOX_HEADING.fullmatch(heading.lower()) or (has_width and heading.lower() in ("x", "left")):
            raise DataError(
                f"{origin} has boxes in the column {heading}, whose numbers could mean several things. "
                "Give their corners in the columns xmin, ymin, xmax and ymax."
            )


def _read_corners(corner_columns: Sequence[int], size_columns: Sequence[int], row: Row) -> Rectangle | None:
    corners = [row.cell(column) for column in corner_columns]
    if not any(corners):
        return None
    rectangle = Rectangle.around(corners, [row.cell(column) for column in size_columns])
    # In some tables, `width` and `height` are the size of the box and not of the photo.
    box_size = (rectangle.right - rectangle.left, rectangle.bottom - rectangle.top)
    photo_size = rectangle.photo_size
    if photo_size and photo_size != UNIT_SIZE and math.dist(box_size, photo_size) < 2:
        return rectangle._replace(photo_size=None)
    return rectangle


def _read_predicted_box(column: int, row: Row) -> Rectangle | None:
    cell = row.cell(column)
    return Rectangle.around(cell.split(","), UNIT_SIZE) if cell else None
