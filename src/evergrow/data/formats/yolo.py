"""YOLO: one text file per photo. Each line has a class number and a box or polygon, in fractions of the photo."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from evergrow.data.formats.annotations import UNIT_SIZE, Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Context, Document
from evergrow.data.sources.files import Files, parent_folder
from evergrow.errors import DataError, one_line

LINE = re.compile(r"\d+(\.0*)?(\s+[-+]?[\d.,]+(e[-+]?\d+)?){4,}", re.IGNORECASE)
CLASS_NAMES_FILE = re.compile(
    r".*\.ya?ml|notes\.json|(classes|labels|labelmap)\.txt|.*\.names|_darknet\.labels", re.IGNORECASE
)
"""The files that may name the class numbers."""
MAX_FOLDER_LEVELS = 4
"""The class names are looked for in this many folders, starting with the labels' folder and going up."""
MIN_PIXEL_COORDINATE = 2
"""A coordinate this large cannot be a fraction."""


class _ClassNames(NamedTuple):
    file: Path
    by_number: dict[int, str]
    has_keypoints: bool
    """Whether the data set is for pose estimation, so that each box is followed by keypoints."""


def read(document: Document) -> list[Annotation] | None:
    if not document.lines:
        return None
    _, first_line = document.lines[0]
    if not LINE.fullmatch(first_line):
        return None
    context = document.context
    folder = document.path.parent
    names = context.cached(_find_class_names, folder)
    if context.needs_labels and not names:
        raise DataError(
            f"{document.path} has YOLO's boxes, but no file names their classes. "
            f"Write one name in each line of {folder / 'classes.txt'}, starting with that of class 0."
        )
    photo = f"{context.cached(_relative_image_folder, folder)}/{document.path.stem}"

    annotations = []
    for line, text in document.lines:
        if not LINE.fullmatch(text):
            raise DataError(f"Line {line} of {document.path} is not a class's number and a box. Fix or delete it.")
        class_field, *fields = text.split()
        number = int(parse_coordinate(class_field))
        points = _points(fields, has_keypoints=names is not None and names.has_keypoints)
        if max(points) >= MIN_PIXEL_COORDINATE:
            raise DataError(f"Line {line} of {document.path} is in pixels. YOLO's boxes are fractions of the sides.")
        if names and context.needs_labels and number not in names.by_number:
            raise DataError(f"Line {line} of {document.path} has the class {number}. Add its name to {names.file}.")
        label = names.by_number.get(number) if names else None
        annotations.append(Annotation(photo, label, Rectangle.around(points, UNIT_SIZE), line))
    return annotations


def parallel_folder(files: Files, folder: Path, old: str, new: str) -> Path | None:
    """Replace the last `old` in a folder's path with `new`, and return that folder if it exists.

    YOLO pairs its folders in this way: the labels for `data/images/train` are in `data/labels/train`.
    """
    parts = list(folder.parts if old in folder.parts else folder.resolve().parts)
    if old not in parts:
        return None
    last = max(index for index, part in enumerate(parts) if part == old)
    parts[last] = new
    parallel = Path(*parts)
    return parallel if files.is_folder(parallel) else None


def _points(fields: list[str], has_keypoints: bool) -> list[float]:
    """Convert the numbers after a line's class to the points x, y, x, y and so on.

    Four numbers are a box's centre and size. A detector appends its confidence, and a tracker also appends an integer
    id. Six or more numbers are otherwise a polygon.
    """
    values = [parse_coordinate(field) for field in fields]
    has_track_id = len(values) == 6 and values[5] >= 1 and "." not in fields[5]
    if len(values) < 6 or has_track_id or has_keypoints:
        x, y, width, height = values[:4]
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    has_confidence = len(values) % 2 == 1
    return values[:-1] if has_confidence else values


def _relative_image_folder(context: Context, label_folder: Path) -> str:
    image_folder = parallel_folder(context.files, label_folder, "labels", "images")
    return os.path.relpath(image_folder, label_folder) if image_folder else "."


def _find_class_names(context: Context, folder: Path) -> _ClassNames | None:
    for _ in range(MAX_FOLDER_LEVELS):
        candidates = [file for file in context.files.children(folder) if CLASS_NAMES_FILE.fullmatch(file.name)]
        # Plain lists are tried last, because the one that Label Studio writes need not be in the order of the numbers.
        candidates.sort(key=lambda file: file.suffix.lower() not in (".yaml", ".yml", ".json"))
        for file in candidates:
            if context.files.is_file(file) and (names := _read_class_names(Document(file, context))):
                return names
        folder = parent_folder(folder)
    return None


def _read_class_names(document: Document) -> _ClassNames | None:
    """Read the class names from a JSON, YAML or plain text file. Return None if it has none."""
    names: Any = None
    has_keypoints = False
    if document.suffix == ".json":
        if isinstance(document.json, dict):
            names = {category["id"]: category["name"] for category in document.json.get("categories", ())}
    elif document.suffix in (".yaml", ".yml"):
        settings = _load_yaml(document)
        if isinstance(settings, dict):
            names = settings.get("names")
            has_keypoints = "kpt_shape" in settings
    else:
        names = [text for _, text in document.lines]

    if not names or not isinstance(names, dict | list):
        return None
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    by_number = {int(number): name for number, name in pairs if isinstance(name, str)}
    return _ClassNames(document.path, by_number, has_keypoints)


def _load_yaml(document: Document) -> Any:
    try:
        # BaseLoader reads every value as text, so a class called `no` does not become False.
        return yaml.load(document.text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{document.path} cannot be read as YAML: {one_line(error, 200)}. Fix it.") from None
