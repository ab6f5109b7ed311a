"""A table with a row for each photo or box. Its labels are in one column, or in a column of ones for each class."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from evergrow.data.formats import sheets
from evergrow.data.formats.cells import marks_in
from evergrow.data.formats.document import Context, Document
from evergrow.data.formats.label_studio import BOOKKEEPING
from evergrow.data.formats.marks import FRACTIONS, Mark, Region
from evergrow.data.formats.photos import spellings
from evergrow.data.images.formats import has_image_suffix
from evergrow.errors import DataError, option, some
from evergrow.utils.spreadsheets import FULL_PATH, Column, Readings, Row, Table, read_table

PATH = Column("path", re.compile(r"((image|img|photo|picture|file)[ _-]?)+(path|name)?s?|paths?"))
LABEL = Column("label", re.compile(r"(class|label|category)([ _-]?name)?s?|classes|choices?|objects"))
WHOLE_PATH = Column(FULL_PATH, re.compile(r"full[ _-]?path"))
BOX = Column("box", re.compile("box"))
CORNERS = [Column(f"{axis}{end}", re.compile(rf"{axis}[ _-]?{end}")) for end in ("min", "max") for axis in "xy"]
NUMBERED_CORNERS = [Column(name, re.compile(rf"(roi[. _]?)?{name}")) for name in ("x1", "y1", "x2", "y2")]
OTHER_BOXES = re.compile(r"b?box(es)?|bbox[ _-]?[xy]|[xy][ _-]?cent(er|re)|xtl|x0|region_shape_attributes")
"""These head boxes whose numbers could mean several things."""
ONES, ZEROS = {"1", "1.0", "1,0", "true"}, {"0", "0.0", "0,0", "false", ""}
PROBES = 50
"""So many rows tell which column has the photos."""


class Marks(list[Mark]):
    guessed: str | None = None
    """The labels were taken from the column of this heading only since there is no other."""


def read_text(document: Document) -> Marks:
    return read_csv(document.text, str(document.path), document.path.parent, document.context)


def read_records(document: Document) -> Marks | None:
    records = document.json
    if not (isinstance(records, list) and records and all(isinstance(record, dict) for record in records)):
        return None
    marks = read_csv(sheets.of_records(records), str(document.path), document.path.parent, document.context)
    lines = {} if document.suffix == ".json" else dict(enumerate((number for number, _ in document.lines), 2))
    marks[:] = [mark._replace(line=lines.get(mark.line or 0)) for mark in marks]
    return marks


def read_workbook(document: Document) -> Marks:
    found, errors, file = {}, [], document.path
    for name, text in sheets.of_workbook(document.content, file).items():
        try:
            found[name] = read_csv(text, str(file), file.parent, document.context)
        except DataError as error:
            errors.append((len(text), error))
    if len(found) > 1:
        raise DataError(f"{file} lists photos in the sheets {some(list(found))}. Save the one to use as CSV.")
    if not found:
        raise max(errors, key=lambda each: each[0], default=(0, DataError(f"{file} has no sheet.")))[1]
    return found.popitem()[1]


def read_csv(text: str, origin: str, folder: Path, context: Context) -> Marks:
    """Paths count from `folder`."""
    if columns := context.columns:
        table = read_table(text, origin, list(map(Column.called, columns)), partial(_lacking, origin, columns))
    else:
        table = read_table(text, origin, (PATH, LABEL), partial(_by_content, origin, folder, context))
    marks, header = Marks(), table.header or Row(0, [])
    classes = _one_hot(table) if context.needs_labels and table.columns[0] == table.columns[1] else []
    if not (columns or classes or table.columns[1] in LABEL.candidates(header) or _is_label_studio(header)):
        marks.guessed = header.cell(table.columns[1])
    full, region_in = WHOLE_PATH.candidates(header), _regions(header, origin, bool(columns))
    for row, path, cell in table.pairs():
        whole = row.cell(full[0]) if full else ""
        photo = whole if whole and context.files.is_file(Path(whole)) else path
        try:
            fields = {"line": row.line} | region_in(row)
            own = [Mark(photo, header.cells[column]) for column in classes if row.cell(column).lower() in ONES]
            own = marks_in(photo, cell) if table.columns[0] != table.columns[1] else own
        except ValueError as error:
            raise DataError(f"Line {row.line} of {origin} cannot be read: {error}. Mend or delete it.") from None
        if not photo and any(mark.label for mark in own):
            raise DataError(f"Line {row.line} of {origin} has no path. Fill it in, or delete it.")
        marks += [mark._replace(**fields) for mark in own or [Mark(photo, None)] if photo]  # type: ignore[arg-type]
    return marks


def _regions(header: Row, origin: str, is_named: bool) -> Callable[[Row], dict[str, object]]:
    """Give what reads a row's box. Unclear boxes are refused, unless the user has named the table's columns."""
    for corners in CORNERS, NUMBERED_CORNERS:
        if all(found := [corner.candidates(header) for corner in corners]):
            size = [column for side in ("width", "height") for column in Column.called(side).candidates(header)[:1]]
            return partial(_from_corners, [own[0] for own in found], size if len(size) == 2 else [])
    if (own := BOX.candidates(header)) and WHOLE_PATH.candidates(header):
        return partial(_from_own_box, own[0])
    sized = ["x", "left"] * bool({"width", "w"}.intersection(map(str.lower, header.cells)))
    if not is_named and (other := [c for c in header.cells if OTHER_BOXES.fullmatch(c.lower()) or c.lower() in sized]):
        raise DataError(
            f"{origin} has boxes in the column {other[0]}, whose numbers could mean several things. "
            "Give their corners in the columns xmin, ymin, xmax and ymax."
        )
    return lambda _: {}


def _from_corners(corners: Sequence[int], size: Sequence[int], row: Row) -> dict[str, object]:
    if not any(cells := list(map(row.cell, corners))):
        return {}
    region = Region.around(cells, map(row.cell, size))
    # Some tables give the box's own width and height under those headings.
    is_own = region.size and math.dist((region.right - region.left, region.bottom - region.top), region.size) < 2
    return {"region": region._replace(size=None) if is_own else region}


def _from_own_box(column: int, row: Row) -> dict[str, object]:
    cell = row.cell(column)
    return {"region": Region.around(cell.split(","), FRACTIONS), "has_margin": False} if cell else {}


def _lacking(origin: str, columns: Sequence[str], _: Readings) -> Table:
    raise DataError(
        f"{origin} has no header with {' and '.join(columns)}. Give {option('columns')} two of its headings."
    )


def _by_content(origin: str, folder: Path, context: Context, readings: Readings) -> Table:
    """Of the separators that give a column of photos and one of labels, choose the one that finds most files."""

    def is_file(cell: str) -> bool:
        return any(map(context.files.is_file, spellings(folder, cell)))

    def merit(table: Table) -> tuple[int, int, int]:
        rows = table.rows[:PROBES]
        paths = [row.cell(table.columns[0]) for row in rows]
        return sum(map(is_file, paths)), sum(len(row.filled) > 1 for row in rows), -sum(map(len, paths))

    def is_path(cell: str) -> bool:
        return has_image_suffix(cell.partition("?")[0]) or has_image_suffix(cell)

    found: list[Table] = []
    for is_photo in is_path, lambda cell: bool(context.photos.called(cell)):  # ids need the photos to be listed
        found = found or [
            table
            for separator, rows in readings.items()
            for table in _photos_in(origin, separator, rows, is_photo, is_file)
        ]
    if tables := [labelled for table in found if (labelled := _with_labels(table, context.needs_labels))]:
        return max(tables, key=merit)
    best = max(found, key=merit, default=None)
    if best and (header := best.header) and (others := [at for at in header.filled if at != best.columns[0]]):
        words = {at: {cell for row in best.rows if any(map(str.isalpha, cell := row.cell(at)))} for at in others}
        others = [at for at in others if re.search("class|label", header.cells[at], re.IGNORECASE)] or others
        likeliest = min(others, key=lambda at: (len(words[at]) < 2, not words[at], len(words[at])))
        headings = [header.cells[at] for at in (best.columns[0], likeliest)]
        raise DataError(
            f"{origin} has the columns {some([header.cells[at] for at in header.filled], 10)}, and none is called "
            f"label. Name that of the photos and that of the labels, such as {option('columns', headings)}."
        )
    raise DataError(
        f"{origin} has no column of image paths beside one of labels, and is in no other layout that evergrow reads. "
        "Write the labels as a table with the header path,label."
    )


def _photos_in(
    origin: str, separator: str, rows: list[Row], is_photo: Callable[[str], bool], is_file: Callable[[str], bool]
) -> Iterator[Table]:
    """Give the table with its column of photos, if it has one. Numbers as labels may pass for ids, but they repeat."""
    sample = [row for row in rows[: 4 * PROBES] if len(row.filled) > 1]
    width = max((len(row.cells) for row in sample), default=0)
    distinct = [len({cell for row in sample if (cell := row.cell(at)) and is_photo(cell)}) for at in range(width)]
    if not any(distinct):
        return
    best = [at for at, count in enumerate(distinct) if count == max(distinct)]
    path = next((at for at in best if sample[0].cell(at)), best[0])  # a column of row numbers has no heading
    start = next(index for index, row in enumerate(rows) if row.cell(path) and is_photo(row.cell(path)))
    first = next(row for row in sample if row.cell(path) and is_photo(row.cell(path)))
    while start and is_file(rows[start - 1].cell(path)):  # an image whose name has no suffix
        start -= 1
    above = rows[start - 1] if start else None
    is_header = above and above.cell(path) and any(above.cell(other) for other in first.filled if other != path)
    yield Table(origin, separator, above if is_header else None, (path, path), rows[start:])


def _with_labels(table: Table, needs_labels: bool) -> Table | None:
    """A table without one column of labels has that of its photos twice."""
    path, header = table.columns[0], table.header
    others = [at for at in (header or max(table.rows[:PROBES], key=lambda row: len(row.filled))).filled if at != path]
    if header:
        named = LABEL.candidates(header)
        if not named and (not needs_labels or _one_hot(table)):
            return table
        if _is_label_studio(header):
            others = [at for at in others if header.cells[at] not in BOOKKEEPING]
        others = named or others
    return replace(table, columns=(path, others[0])) if len(others) == 1 else None


def _is_label_studio(header: Row) -> bool:
    return {"annotation_id", "annotator"} <= set(header.cells)


def _one_hot(table: Table) -> list[int]:
    """Give the columns that are classes, if all but the photos' are. Raises DataError for a stray cell among them."""
    header = table.header or Row(0, [])
    others, rows = (
        [at for at in header.filled if at != table.columns[0]],
        [r for r in table.rows if r.cells != header.cells],
    )
    stray = [(row, at) for row in rows for at in others if row.cell(at).lower() not in ONES | ZEROS]
    if len(others) < 2 or len({row.line for row, _ in stray}) > len(rows) // 2:
        return []
    for row, at in stray:
        raise DataError(
            f"Line {row.line} of {table.origin} has {row.cell(at)} under {header.cells[at]}. Make it 1 or 0."
        )
    return others
