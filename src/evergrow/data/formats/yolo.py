"""YOLO: one text file per photo. Each line has a class number and a box or polygon, in fractions of the photo."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from evergrow.data.formats.annotations import UNIT_SIZE, Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Context, Document
from evergrow.data.sources.files import Files, parent_folder
from evergrow.errors import DataError, as_argument, as_option, one_line

LINE = re.compile(r"\d+(\.0*)?(\s+[-+]?[\d.,]+(e[-+]?\d+)?){4,}", re.IGNORECASE)
CLASS_NAMES_FILE = re.compile(
    r".*\.ya?ml|notes\.json|(classes|labels|labelmap)\.txt|.*\.names|_darknet\.labels", re.IGNORECASE
)
"""The files that may name the class numbers."""
MAX_FOLDER_LEVELS = 4
"""The class names are looked for in this many folders, starting with the labels' folder and going up."""
MIN_PIXEL_COORDINATE = 2
"""A coordinate this large cannot be a fraction."""
POSE_LAYOUT = "yolo-pose"
POLYGON_LAYOUT = "yolo-polygons"
VARIANTS = (POSE_LAYOUT, POLYGON_LAYOUT)
SAMPLE_LINES = 1000
"""About this many lines are examined to decide what the numbers in a folder's files mean."""
KEYPOINT_SLACK = 0.03
"""A key point may lie this far outside its box, and this share of that box may lie outside the photo."""


class _ClassNames(NamedTuple):
    file: Path
    by_number: dict[int, str]
    has_keypoints: bool
    """Whether the data set is for pose estimation, so that each box is followed by keypoints."""


class _LineForm(NamedTuple):
    """What follows the class in each line.

    That is a box's centre and size, or a polygon. Ultralytics appends key points, a confidence and a track id to it,
    in that order, and each of the three is optional.
    """

    has_keypoints: bool = False
    has_track_ids: bool = False

    def parse(self, fields: Sequence[str]) -> tuple[Rectangle, float | None]:
        """Return a line's rectangle, and its confidence if that can be told from the other numbers."""
        if self.has_keypoints:
            return Rectangle.from_centre(fields[:4], UNIT_SIZE), None
        if _ends_in_whole_number(fields) and (self.has_track_ids or int(fields[-1]) > 1):
            fields = fields[:-1]
        score = None
        if len(fields) % 2:
            *fields, confidence = fields
            score = parse_coordinate(confidence)
        return (Rectangle.from_centre if len(fields) == 4 else Rectangle.around)(fields, UNIT_SIZE), score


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
    document.companions.update([names.file] if names else [])
    photo = f"{context.cached(_relative_image_folder, folder)}/{document.path.stem}"

    annotations = []
    for line, text in document.lines:
        if not LINE.fullmatch(text):
            raise DataError(f"Line {line} of {document.path} is not a class's number and a box. Fix or delete it.")
        class_field, *fields = text.split()
        number = int(parse_coordinate(class_field))
        # Four numbers are always a box, so the other files need not be examined.
        form = context.cached(_find_line_form, folder) if len(fields) > 4 else _LineForm()
        rectangle, score = form.parse(fields)
        if max(rectangle[:4]) >= MIN_PIXEL_COORDINATE:
            raise DataError(
                f"Line {line} of {document.path} is in pixels, or has its numbers in another order. YOLO's lines "
                "have a class, and then the x and y of the centre, the width and the height as fractions of the sides."
            )
        if names and context.needs_labels and number not in names.by_number:
            raise DataError(
                f"Line {line} of {document.path} has the class {number}, which {names.file} does not name. "
                "Add its name there. If your numbers start at 1, add a first name for the unused class 0 instead."
            )
        label = names.by_number.get(number) if names else None
        annotations.append(Annotation(photo, label, rectangle, line, score=score))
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


def _find_line_form(context: Context, folder: Path) -> _LineForm:
    """Decide what the numbers in a folder's files mean. Raises DataError if they could be key points or polygons."""
    lines: list[list[str]] = []
    for file in context.files.children(folder):
        if file.suffix.lower() == ".txt" and len(lines) < SAMPLE_LINES:
            lines += [text.split()[1:] for _, text in Document(file, context).lines if LINE.fullmatch(text)]
    has_track_ids = 2 * sum(map(_ends_in_whole_number, lines)) > len(lines)

    layout = context.choices.layout
    names = context.cached(_find_class_names, folder)
    if layout in VARIANTS or (names and names.has_keypoints):
        return _LineForm(has_keypoints=layout != POLYGON_LAYOUT, has_track_ids=has_track_ids)
    rows = [[parse_coordinate(field) for field in fields] for fields in lines]
    # No coordinate is 2, so that value can only be the visibility of a key point.
    if any(2 in row[6::3] for row in rows) and all(_could_be_keypoints(row, 3) for row in rows):
        return _LineForm(has_keypoints=True)
    have_same_length = len(set(map(len, rows))) == 1
    if have_same_length and any(all(_could_be_keypoints(row, size) for row in rows) for size in (2, 3)):
        raise DataError(
            f"The lines of the files in {folder} may be boxes with key points, or polygons. "
            f"For key points, add {as_option('layout', POSE_LAYOUT)}. "
            f"For polygons, add {as_option('layout', POLYGON_LAYOUT)}."
        )
    return _LineForm(has_track_ids=has_track_ids)


def _ends_in_whole_number(fields: Sequence[str]) -> bool:
    return len(fields) > 4 and fields[-1].isdecimal() and int(fields[-1]) > 0


def _could_be_keypoints(values: Sequence[float], point_size: int) -> bool:
    """Return whether a line could be a box in the photo, followed by two or more key points in that box.

    A key point has `point_size` numbers. One that is hidden has the coordinates 0.
    """
    box = Rectangle.from_centre(values[:4], UNIT_SIZE)
    starts = range(4, len(values) - point_size + 1, point_size)
    points = [(values[start], values[start + 1]) for start in starts]
    slack = KEYPOINT_SLACK
    are_inside = [
        box.left - slack <= x <= box.right + slack and box.top - slack <= y <= box.bottom + slack
        for x, y in points
        if x or y
    ]
    return len(points) > 1 and box.share_outside < slack and 2 * sum(are_inside) > len(are_inside)


def _relative_image_folder(context: Context, label_folder: Path) -> str:
    image_folder = parallel_folder(context.files, label_folder, "labels", "images")
    return os.path.relpath(image_folder, label_folder) if image_folder else "."


def _find_class_names(context: Context, folder: Path) -> _ClassNames | None:
    if context.class_names_file:
        return _read_class_names(Document(context.class_names_file, context))
    for _ in range(MAX_FOLDER_LEVELS):
        candidates = [file for file in context.files.children(folder) if CLASS_NAMES_FILE.fullmatch(file.name)]
        lists = [_read_class_names(Document(file, context)) for file in candidates if context.files.is_file(file)]
        if found := [names for names in lists if names]:
            return _only_class_names(found)
        folder = parent_folder(folder)
    return None


def _only_class_names(lists: Sequence[_ClassNames]) -> _ClassNames:
    """Choose among the lists in one folder. Raises DataError if they give a number different names."""
    first, *others = sorted(lists, key=lambda names: names.file.suffix.lower() not in (".yaml", ".yml", ".json"))
    for other in others:
        numbers = first.by_number.keys() & other.by_number.keys()
        differing = sorted(number for number in numbers if first.by_number[number] != other.by_number[number])
        # Label Studio writes a plain list too, which need not be in the order of the numbers.
        has_same_names = set(first.by_number.values()) == set(other.by_number.values())
        is_from_label_studio = has_same_names and any(names.file.name == "notes.json" for names in lists)
        if differing and not is_from_label_studio:
            number = differing[0]
            raise DataError(
                f"The class {number} is {first.by_number[number]} in {first.file.name}, and {other.by_number[number]} "
                f"in {other.file.name}. Pass the right one instead of the folder: "
                f"{as_argument(first.file)} or {as_argument(other.file)}."
            )
    return first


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
