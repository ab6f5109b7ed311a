"""A CSV file with a row for each image: its path, and its label."""

import os
import re
import unicodedata
from pathlib import Path

from evergrow.data.formats import has_image_suffix
from evergrow.data.labelled import LabelledImages, class_name
from evergrow.errors import DataError
from evergrow.files import read_text
from evergrow.spreadsheets import Row, readings, require_closed

PATH_HEADER = re.compile(r"((image|img|photo|picture|file)[ _-]?)+(path|name)?s?|paths?")
LABEL_HEADER = re.compile(r"(class|label|category)([ _-]?name)?s?|classes")
REMEDY = "Start it with the header path,label."


def read_listing(file: Path) -> LabelledImages:
    """Paths count from the file's own folder. An image that is listed again with the same label counts once."""
    columns, width, rows = _table(file)
    labels: dict[str, str] = {}
    for line, cells in rows:
        path, label = (cells[place] if place < len(cells) else "" for place in columns)
        if any(cells[width:]):
            raise DataError(f"Line {line} of {file} has too many cells. Put text with a separator in double quotes.")
        if not (path and label):
            raise DataError(f"Line {line} of {file} has no {'label' if path else 'path'}. Fill it in, or delete it.")
        image = _located(file.parent, path)
        if labels.setdefault(image, label := class_name(label)) != label:
            raise DataError(
                f"Line {line} of {file} calls {path} {label}, and an earlier one {labels[image]}. Keep one."
            )
    if not labels:
        raise DataError(f"{file} lists no images. Give each a row, with its path and its label.")
    return LabelledImages.by_label(str(file), list(labels.values()), list(labels).__getitem__)


def _located(folder: Path, typed: str) -> str:
    """A list may come from a system with other slashes, or another spelling of accents."""
    path = typed.replace("\\", "/")
    if path.isascii():
        return str(folder / path)
    spellings = [folder / path, *(folder / unicodedata.normalize(form, path) for form in ("NFC", "NFD"))]
    return str(next(filter(os.path.exists, dict.fromkeys(spellings)), spellings[0]))


def _table(file: Path) -> tuple[tuple[int, int], int, list[Row]]:
    """The columns of the path and the label, the number of columns, and the rows below any title and header."""
    text = read_text(file, DataError)
    for separator, rows in readings(text, file).items():
        for place, (line, cells) in enumerate(rows):
            filled = [column for column, cell in enumerate(cells) if cell]
            images = [column for column in filled if has_image_suffix(cells[column])]
            paths, labels = (
                [column for column in filled if header.fullmatch(cells[column].lower())]
                for header in (PATH_HEADER, LABEL_HEADER)
            )
            if paths and labels:
                paths, labels = _one(paths, cells, "path", file), _one(labels, cells, "label", file)
                place += 1
            elif len(filled) == 2 and len(images) == 1:
                paths, labels = images, [column for column in filled if column not in images]
                if any(sum(map(bool, above)) > 1 for _, above in rows[:place]):
                    raise DataError(f"What stands above line {line} of {file} is no header that is known. {REMEDY}")
            elif images:
                break
            else:
                continue
            require_closed(text, separator, file)
            return (paths[0], labels[0]), filled[-1] + 1, rows[place:]
    raise DataError(f"{file} has no column of image paths beside one of labels. {REMEDY}")


def _one(columns: list[int], header: list[str], name: str, file: Path) -> list[int]:
    chosen = [column for column in columns if header[column].lower() == name] or columns
    if len(chosen) > 1:
        rivals = " and ".join(header[column] for column in chosen)
        raise DataError(f"{file} has the columns {rivals}. Call the one to use, and only that one, {name}.")
    return chosen
