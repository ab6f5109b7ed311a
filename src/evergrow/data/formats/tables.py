"""Tables with one row per photo or box: CSV files, workbooks, JSON records and data frames.

The labels are in one column, or in one 0-or-1 column per class. `table_columns` finds those columns, and
`table_fields` all the others. This module turns the rows into annotations.
"""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from evergrow.data.formats import label_studio
from evergrow.data.formats.annotations import Annotation, Rectangle
from evergrow.data.formats.csv_conversion import records_to_csv, workbook_to_csv
from evergrow.data.formats.document import Context, Document
from evergrow.data.formats.table_columns import (
    LABEL,
    has_label_column,
    one_hot_columns,
    parse_table,
)
from evergrow.data.formats.table_fields import HARMLESS, NO_HEADER, TRUE_CELLS, TableFields
from evergrow.errors import DataError, first_few

PREDICTIONS = "evergrow's predictions"
QUOTED_TEXT = re.compile(r"'([^']*)'|\"([^\"]*)\"")
LIST_OF_QUOTED_TEXT = re.compile(rf"\[(?:(?:{QUOTED_TEXT.pattern})[,\s]*)+\]")


class TableAnnotations(list[Annotation]):
    """A table's annotations, with what its header says about them."""

    is_headed_as_labels = False
    other_content: str | None = None
    """What the table has in the place of labels, if it is known to have something else."""
    unread_columns: Collection[str] = ()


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
    fields = TableFields(table, folder, context)
    fields.refuse_ambiguous_boxes()

    rows = []
    for row, _, label_cell in table.pairs():
        photo = fields.photo(row)
        try:
            if has_labels:
                in_row = list(_annotations_in(photo, _parse_label_cell(label_cell)))
            else:
                true_columns = [column for column in class_columns if row.cell(column).lower() in TRUE_CELLS]
                in_row = [Annotation(photo, header.cells[column]) for column in true_columns]
            in_row = [fields.completed(annotation, row) for annotation in in_row or [Annotation(photo, None)]]
        except ValueError as error:
            raise DataError(f"Line {row.line} of {origin} cannot be read: {error}. Fix or delete it.") from None
        if photo:
            rows += in_row
        elif any(annotation.label for annotation in in_row):
            raise DataError(f"Line {row.line} of {origin} has no path. Fill it in, or delete it.")

    annotations = TableAnnotations(label_studio.with_short_names(rows))
    label_column = table.columns[1]
    annotations.is_headed_as_labels = bool(class_columns) or label_column in LABEL.candidates(header)
    if fields.is_own_output:
        annotations.other_content = PREDICTIONS
    elif has_labels and not context.choices.columns and label_column in HARMLESS.candidates(header):
        annotations.other_content = header.cell(label_column)
    used = {*fields.used, *class_columns}
    annotations.unread_columns = [header.cells[column] for column in header.filled if column not in used]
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
        rectangle = Rectangle.from_centre(value["coordinates"][key] for key in ("x", "y", "width", "height"))
        yield Annotation(photo, str(value["label"]), rectangle)
    elif any(key in value for key in label_studio.LABEL_KEYS):
        yield from label_studio.annotations_of_result(photo, value)
    elif value:
        raise ValueError(f"its label is in a form that is not read, with the keys {first_few(list(value))}")
