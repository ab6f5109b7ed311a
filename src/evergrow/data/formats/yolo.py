"""YOLO: a text file for each photo, with a class's number and a box or a polygon in each line."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from evergrow.data.formats.document import Context, Document
from evergrow.data.formats.marks import FRACTIONS, Mark, Region, number
from evergrow.data.sources.files import Files, above
from evergrow.errors import DataError, one_line

LINE = re.compile(r"\d+(\.0*)?(\s+[-+]?[\d.,]+(e[-+]?\d+)?){4,}", re.IGNORECASE)
NAMES = re.compile(r".*\.ya?ml|notes\.json|(classes|labels|labelmap)\.txt|.*\.names|_darknet\.labels", re.IGNORECASE)
"""Files of such names may name the classes."""
LEVELS = 4
"""They are looked for in the labels' folder, and so in those above it."""


class Names(NamedTuple):
    file: Path
    classes: dict[int, str]
    has_keypoints: bool = False


def read(document: Document) -> list[Mark] | None:
    if not (document.lines and LINE.fullmatch(document.lines[0][1])):
        return None
    context, folder = document.context, document.path.parent
    if not (names := context.once(names_for, folder)) and context.needs_labels:
        raise DataError(
            f"{document.path} has YOLO's boxes, but no file names their classes. "
            f"Write one name in each line of {folder / 'classes.txt'}, starting with that of class 0."
        )
    photo, marks = f"{context.once(_images_of, folder)}/{document.path.stem}", []
    for line, text in document.lines:
        if not LINE.fullmatch(text):
            raise DataError(f"Line {line} of {document.path} is not a class's number and a box. Mend or delete it.")
        index, *values = map(number, text.split())
        # A detector adds its confidence, and a tracker also a whole number. A triangle has six values too.
        is_tracked = len(values) == 6 and values[5] >= 1 and "." not in text.split()[6]
        if len(values) < 6 or is_tracked or (names and names.has_keypoints):
            x, y, width, height = values[:4]
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        if max(values := values[: len(values) // 2 * 2]) >= 2:
            raise DataError(f"Line {line} of {document.path} is in pixels. YOLO's boxes are fractions of the sides.")
        if names and context.needs_labels and index not in names.classes:
            raise DataError(f"Line {line} of {document.path} has the class {index:g}. Add its name to {names.file}.")
        marks.append(Mark(photo, names and names.classes.get(int(index)), Region.around(values, FRACTIONS), line))
    return marks


def names_for(context: Context, folder: Path) -> Names | None:
    for _ in range(LEVELS):
        files = [file for file in context.files.within(folder) if NAMES.fullmatch(file.name)]
        # A plain list comes last, since Label Studio's need not be in the order of the numbers.
        for file in sorted(files, key=lambda file: file.suffix.lower() not in (".yaml", ".yml", ".json")):
            if context.files.is_file(file) and (names := names_in(Document(file, context))):
                return names
        folder = above(folder)
    return None


def names_in(document: Document) -> Names | None:
    if document.suffix == ".json":
        categories = document.json.get("categories", ()) if isinstance(document.json, dict) else ()
        stated: Any = {"names": {each["id"]: each["name"] for each in categories}}
    elif document.suffix in (".yaml", ".yml"):
        try:  # this loader gives only text, so a class such as `no` keeps its name
            stated = yaml.load(document.text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise DataError(f"{document.path} cannot be read as YAML: {one_line(error, 200)}. Mend it.") from None
    else:
        stated = {"names": [line for _, line in document.lines]}
    if not (isinstance(stated, dict) and isinstance(names := stated.get("names"), dict | list) and names):
        return None
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    classes = {int(index): name for index, name in pairs if isinstance(name, str)}
    return Names(document.path, classes, "kpt_shape" in stated)


def twin_folder(files: Files, folder: Path, own: str, other: str) -> Path | None:
    """A photo's labels lie where its path has `labels` in the place of its last `images`."""
    parts = list((folder if own in folder.parts else folder.resolve()).parts)
    if own not in parts:
        return None
    parts[len(parts) - 1 - parts[::-1].index(own)] = other
    return twin if files.is_folder(twin := Path(*parts)) else None


def _images_of(context: Context, folder: Path) -> str:
    twin = twin_folder(context.files, folder, "labels", "images")
    return os.path.relpath(twin, folder) if twin else "."
