"""A table with a row for each image: its path, and its label."""

import logging
import os
import re
import unicodedata
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from evergrow.data.images.formats import has_image_suffix
from evergrow.data.labelled import LabelledImages, class_name
from evergrow.data.sources.folders import visible
from evergrow.errors import DataError, counted, option, some
from evergrow.utils.notices import warn
from evergrow.utils.spreadsheets import FULL_PATH, Column, Readings, Row, Table, read_table

log = logging.getLogger(__name__)

PATH = Column("path", re.compile(r"((image|img|photo|picture|file)[ _-]?)+(path|name)?s?|paths?"))
LABEL = Column("label", re.compile(r"(class|label|category)([ _-]?name)?s?|classes"))
WHOLE_PATH = Column(FULL_PATH, re.compile(r"full[ _-]?path"))
PROBES = 50
"""So many rows tell where a list's images are."""


def read_listing(text: str, origin: str, folder: Path, columns: Sequence[str] | None = None) -> LabelledImages:
    """Paths count from `folder`. An image that is listed again with the same label counts once."""
    if columns:
        table = read_table(text, origin, list(map(Column.called, columns)), partial(_lacking, origin, columns))
    else:
        table = read_table(text, origin, (PATH, LABEL), partial(_by_content, origin, folder))
    rows, unlabelled = [], []
    full = WHOLE_PATH.candidates(table.header) if table.header else []
    for row, path, label in table.pairs():
        if label and not path:
            raise DataError(f"Line {row.line} of {origin} has no path. Fill it in, or delete it.")
        if label:
            whole = row.cell(full[0]) if full else ""
            rows.append((row.line, whole if whole and _is_file(whole) else path, class_name(label)))
        elif path:
            unlabelled.append(row.line)
    if not rows:
        raise DataError(f"{origin} lists no images with a label. Give each a row, with its path and its label.")
    if unlabelled:
        warn("Skipped %s of %s without a label: line %s.", counted(len(unlabelled), "row"), origin, some(unlabelled))

    listed: dict[str, tuple[str, str]] = {}
    for line, path, label in rows:
        if (earlier := listed.setdefault(_located(folder, path), (path, label))[1]) != label:
            raise DataError(f"Line {line} of {origin} calls {path} {label}, and an earlier one {earlier}. Keep one.")
    paths, labels = zip(*listed.values(), strict=True)
    home = cache(partial(_home, paths, origin, folder))  # whoever needs only the classes' names needs no image
    return LabelledImages.by_label(origin, labels, lambda row: _located(home(), paths[row]))


def _home(paths: Sequence[str], origin: str, folder: Path) -> Path:
    """Give `folder`, or if it has none of the images the one that has all: a folder in it, or the working one."""
    probes = paths[:: 1 + len(paths) // PROBES]
    if any(_is_file(_located(folder, path)) for path in paths):
        return folder
    others = {place.resolve(): place for place in (Path(), *filter(Path.is_dir, visible(folder)))}.values()
    homes = [place for place in others if all(_is_file(_located(place, path)) for path in probes)]
    if len(homes) == 1:
        log.info("The images of %s are in %s.", origin, homes[0].absolute())
        return homes[0]
    found = f"Files of those names are in each of {some(homes)}" if homes else f"It has no {_located(folder, paths[0])}"
    raise DataError(
        f"None of the images that {origin} lists is in {folder.absolute()}, where its paths count from. {found}. "
        "Move the list to the folder with its images, or give their whole paths."
    )


def _located(folder: Path, typed: str) -> str:
    """A list may come from a system with other slashes, or another spelling of accents."""
    path = os.path.expanduser(typed.replace("\\", "/"))  # noqa: PTH111 - Path's raises for ~name.jpg
    if path.isascii():
        return str(folder / path)
    spellings = [str(folder / each) for each in (path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD")))]
    return next(filter(_is_file, dict.fromkeys(spellings)), spellings[0])


_is_file = os.path.isfile
"""Unlike Path's, it takes a text that is too long to be a name."""


def _lacking(origin: str, columns: Sequence[str], _: Readings) -> Table:
    raise DataError(
        f"{origin} has no header with {' and '.join(columns)}. Give {option('columns')} two of its headings."
    )


def _by_content(origin: str, folder: Path, readings: Readings) -> Table:
    """Of the separators that give a column of paths and one of labels, choose the one that finds most images."""

    def merit(table: Table) -> tuple[int, int, int]:
        rows = table.rows[:PROBES]
        paths = [row.cell(table.columns[0]) for row in rows]
        found = sum(_is_file(_located(folder, path)) for path in paths)
        return found, sum(len(row.filled) > 1 for row in rows), -sum(map(len, paths))

    tables = [table for separator, rows in readings.items() if (table := _reading(origin, separator, rows, folder))]
    if not tables:
        raise DataError(
            f"{origin} has no column of image paths beside one of labels. "
            f"Give it the header path,label, or name its two columns with {option('columns', ['PATH', 'LABEL'])}."
        )
    return max(tables, key=merit)


def _reading(origin: str, separator: str, rows: list[Row], folder: Path) -> Table | None:
    def images(row: Row) -> list[int]:
        return [column for column in row.filled if has_image_suffix(row.cells[column])]

    start = next((index for index, row in enumerate(rows) if images(row)), None)
    first = next((row for row in rows if len(images(row)) == 1 and len(row.filled) > 1), None)
    if start is None or first is None:
        return None
    (path,) = images(first)
    while start and _is_file(_located(folder, rows[start - 1].cell(path))):  # an image whose name has no suffix
        start -= 1
    above = rows[start - 1] if start else None
    header = (
        above
        if above and above.cell(path) and any(above.cell(other) for other in first.filled if other != path)
        else None
    )
    named = LABEL.candidates(header) if header else []
    labels = named or [column for column in (header or first).filled if column != path]
    return Table(origin, separator, header, (path, labels[0]), rows[start:]) if len(labels) == 1 else None
