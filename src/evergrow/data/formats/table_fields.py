"""The columns of a table besides its photo and its label: boxes, a folder, a split, a confidence, and flags."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from evergrow.data.formats.annotations import UNIT_SIZE, Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Context
from evergrow.data.formats.photo_lookup import path_variants
from evergrow.data.sources.class_folders import SPLIT_BY_WORD
from evergrow.errors import DataError, as_option
from evergrow.utils.spreadsheets import FULL_PATH, Column, Row, Table

TRUE_CELLS = {"1", "1.0", "1,0", "true"}
FALSE_CELLS = {"0", "0.0", "0,0", "false", ""}
NO_HEADER = Row(0, [])
SAMPLE_ROWS = 50
"""The number of rows that are examined to find out what a column holds."""


def _column(pattern: str) -> Column:
    """Return a column whose headings match a pattern. A space in the pattern stands for any separator, or none."""
    return Column(pattern, re.compile(pattern.replace(" ", "[ ._-]?")))


def _columns(*patterns: str) -> list[Column]:
    return list(map(_column, patterns))


CORNERS = (
    _columns("x min", "y min", "x max", "y max"),
    _columns("x0", "y0", "x1", "y1"),
    _columns("(roi )?x1", "(roi )?y1", "(roi )?x2", "(roi )?y2"),
    _columns("left", "top", "right", "bottom"),
    _columns("xtl", "ytl", "xbr", "ybr"),
)
"""The sets of headings for a box's left, top, right and bottom."""
CORNER_AND_SIZE = (
    _columns("bbox x", "bbox y", "bbox width", "bbox height"),  # as makesense.ai writes them
    _columns("left", "top", "width", "height"),
)
PHOTO_SIZE = _columns("(image |img )?width", "(image |img )?height")
AMBIGUOUS_BOX = _column("b?box(es)?|bbox [xy]|[xy] cent(er|re)|xtl|x0")
"""Headings of boxes whose numbers could be corners, centres or sizes."""
ABSOLUTE_PATH = Column(FULL_PATH, re.compile(r"full[ _-]?path"))
FOLDER = _column("(sub|relative )?(folder|dir|directory)( name| path)?|relative path")
CONFIDENCE = _column("conf(idence)?|prob(ability)?")
BOX_SCORE = _column("score")
ANNOTATOR = _column("annotation id")
EXCLUSION_FLAG = _column("(is )?(deleted?|excluded?|ignored?|skip(ped)?)( flag)?")
SPLIT = _column("(data )?(split|set|subset|partition|fold)|usage")
NO_SPLIT = ("", "unassigned")
SPLIT_FLAG = re.compile(r"is[ _-]?([a-z]+)")
"""A heading such as `is_valid`, whose rows say whether each photo is in that split."""
HARMLESS = _column(
    "id|index|annotator|created at|updated at|lead time|agreement|(image |img |file )?(width|height|size)"
    "|date( time)?|time(stamp)?|url|source|author|licen[sc]e|text|caption|prompt|description|notes?|comments?"
)
"""Headings that describe a photo without classifying it, or that Label Studio adds to its tables."""


@dataclass
class TableFields:
    """How to read everything in a row apart from its label.

    Attributes:
        used: The indices of the columns that are read, or known to be harmless.
    """

    table: Table
    folder: Path
    context: Context
    used: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._header = self.table.header or NO_HEADER
        self._sample = [row for row in self.table.rows[:SAMPLE_ROWS] if row.cells != self._header.cells]
        self.used.update(self.table.columns, HARMLESS.candidates(self._header))
        self._absolute_path = self._find(ABSOLUTE_PATH)
        self._read_box = self._box_reader()
        self._folder = self._find_folder()
        self._read_split = self._split_reader()
        self._annotator = self._find(ANNOTATOR)
        self._exclusions = [column for column in EXCLUSION_FLAG.candidates(self._header) if self._is_flag(column)]
        self.used.update(self._exclusions)
        self._confidence = None
        if self.is_own_output:  # its confidences are about the guesses, which the user may have corrected since
            self.used.update(self._header.filled)
        else:
            self._confidence = self._find_numbers(CONFIDENCE)
            if self._confidence is None and self._read_box:
                self._confidence = self._find_numbers(BOX_SCORE)

    @property
    def is_own_output(self) -> bool:
        """Whether the table is what `evergrow predict` printed."""
        return self._absolute_path is not None and "best_guess" in self._header.cells

    def photo(self, row: Row) -> str:
        """Return the path of a row's photo."""
        photo = row.cell(self.table.columns[0])
        absolute_path = self._cell(row, self._absolute_path)
        if absolute_path and self.context.files.is_file(Path(absolute_path)):
            return absolute_path
        folder = self._cell(row, self._folder)
        return f"{folder}/{photo}" if folder and photo else photo

    def completed(self, annotation: Annotation, row: Row) -> Annotation:
        """Add what a row says about one of its labels. Raises ValueError."""
        if self._read_box and (rectangle := self._read_box(row)):
            annotation = annotation._replace(rectangle=rectangle, needs_margin=not self.is_own_output)
        if flags := [self._header.cells[column] for column in self._exclusions if _is_true(row.cell(column))]:
            annotation = annotation._replace(left_out=f"marked {flags[0]}")
        return annotation._replace(
            line=row.line,
            split=self._read_split(row),
            score=_number_in(self._cell(row, self._confidence)),
            annotator=self._cell(row, self._annotator) or None,
        )

    def refuse_ambiguous_boxes(self) -> None:
        """Raise DataError if the table has boxes that are not read, unless the user has named the layout."""
        if self._read_box or self.context.choices.layout:
            return
        ambiguous = AMBIGUOUS_BOX.candidates(self._header)
        if _column("width|w").candidates(self._header):
            ambiguous += _column("x|left").candidates(self._header)
        if ambiguous:
            raise DataError(
                f"{self.table.origin} has boxes in the column {self._header.cells[ambiguous[0]]}, whose numbers could "
                "mean several things. Give their corners in the columns xmin, ymin, xmax and ymax. "
                f"To learn the whole photos instead, add {as_option('layout', 'table')}."
            )

    @staticmethod
    def _cell(row: Row, column: int | None) -> str:
        return "" if column is None else row.cell(column)

    def _find(self, column: Column) -> int | None:
        found = self._find_all([column])
        return found[0] if found else None

    def _find_all(self, columns: Sequence[Column]) -> list[int]:
        """Return the index of each column and mark them as used, or return nothing if the header lacks any of them."""
        candidates = [column.candidates(self._header) for column in columns]
        found = [indices[0] for indices in candidates] if all(candidates) else []
        self.used.update(found)
        return found

    def _find_numbers(self, column: Column) -> int | None:
        """Work like `_find`, but only for a column other than the label in which most cells are numbers."""
        for index in column.candidates(self._header):
            cells = [row.cell(index) for row in self._sample if row.cell(index)]
            number_count = sum(_number_in(cell) is not None for cell in cells)
            if 2 * number_count > len(cells) and index not in self.table.columns:
                self.used.add(index)
                return index
        return None

    def _is_flag(self, column: int) -> bool:
        is_boolean = all(row.cell(column).lower() in TRUE_CELLS | FALSE_CELLS for row in self._sample)
        return is_boolean and column not in self.table.columns

    def _box_reader(self) -> Callable[[Row], Rectangle | None] | None:
        if self.is_own_output:
            column = self._find(Column.called("box"))
            return None if column is None else partial(_read_predicted_box, column)
        size_columns = self._find_all(PHOTO_SIZE)
        for headings in CORNERS:
            if columns := self._find_all(headings):
                return partial(_read_rectangle, Rectangle.around, columns, size_columns)
        for headings in CORNER_AND_SIZE:
            if columns := self._find_all(headings):
                return partial(_read_rectangle, Rectangle.from_corner, columns, size_columns)
        return None

    def _find_folder(self) -> int | None:
        """Find the column that, put before the photo's name, leads to most photos, whatever its heading."""
        photo_column = self.table.columns[0]
        headed_as_folders = FOLDER.candidates(self._header)

        def leads_to_photo(row: Row, column: int) -> bool:
            if not row.cell(column):
                return False
            joined = f"{row.cell(column)}/{row.cell(photo_column)}"
            if any(map(self.context.files.is_file, path_variants(self.folder, joined))):
                return True
            # The photos may be elsewhere than the table. Searching for them is slow, so the heading must suggest it.
            innermost = next(path_variants(Path(), joined)).parent.name
            photos = self.context.photos.matching(joined) if column in headed_as_folders else []
            return any(photo.parent.name == innermost for photo in photos)

        for column in self._header.filled:
            rows = [row for row in self._sample if row.cell(column)]
            if column != photo_column and 2 * sum(leads_to_photo(row, column) for row in rows) > len(rows):
                self.used.add(column)
                return column
        return None

    def _split_reader(self) -> Callable[[Row], str | None]:
        if columns := split_columns(self.table):
            self.used.add(columns[0])
            return partial(_read_split_word, columns[0])
        for column in self._header.filled:
            flag = SPLIT_FLAG.fullmatch(self._header.cells[column].lower())
            if flag and flag[1] in SPLIT_BY_WORD and self._is_flag(column):
                self.used.add(column)
                return partial(_read_split_flag, column, SPLIT_BY_WORD[flag[1]])
        return lambda _: None


def split_columns(table: Table) -> list[int]:
    """Return the columns, other than the photo and the label, that hold the names of splits.

    Under a heading such as `split`, one such name is enough. Any other column must hold nothing else.
    """
    header = table.header or NO_HEADER
    rows = [row for row in table.rows if row.cells != header.cells]
    allowed = {*SPLIT_BY_WORD, *NO_SPLIT}
    headed_as_splits = SPLIT.candidates(header)
    columns = dict.fromkeys(column for row in rows[:SAMPLE_ROWS] for column in row.filled)

    def holds_splits(column: int) -> bool:
        words = (row.cell(column).lower() for row in rows)
        if column in headed_as_splits:
            return any(word in SPLIT_BY_WORD for word in words)
        return all(word in allowed for word in words)

    return [column for column in columns if column not in table.columns and holds_splits(column)]


def _number_in(cell: str) -> float | None:
    with suppress(ValueError):
        return parse_coordinate(cell)
    return None


def _is_true(cell: str) -> bool:
    return cell.lower() in TRUE_CELLS


def _read_split_word(column: int, row: Row) -> str | None:
    word = row.cell(column).lower()
    return None if word in NO_SPLIT else SPLIT_BY_WORD.get(word, word)


def _read_split_flag(column: int, split: str, row: Row) -> str:
    if _is_true(row.cell(column)):
        return split
    return "test" if split == "train" else "train"


def _read_rectangle(
    build: Callable[[list[str], list[str]], Rectangle], columns: Sequence[int], size_columns: Sequence[int], row: Row
) -> Rectangle | None:
    numbers = [row.cell(column) for column in columns]
    if not any(numbers):
        return None
    rectangle = build(numbers, [row.cell(column) for column in size_columns])
    # In some tables, `width` and `height` are the size of the box and not of the photo.
    box_size = (rectangle.right - rectangle.left, rectangle.bottom - rectangle.top)
    photo_size = rectangle.photo_size
    if photo_size and photo_size != UNIT_SIZE and math.dist(box_size, photo_size) < 2:
        return rectangle._replace(photo_size=None)
    return rectangle


def _read_predicted_box(column: int, row: Row) -> Rectangle | None:
    """evergrow's own predictions have their boxes as `x0,y0,x1,y1` in fractions."""
    cell = row.cell(column)
    return Rectangle.around(cell.split(","), UNIT_SIZE) if cell else None
