"""Text files without a header, in which every line starts with a photo and has the same fixed shape."""

import re
from pathlib import Path

from evergrow.data.formats.annotations import Annotation, Rectangle
from evergrow.data.formats.document import Document
from evergrow.data.images.formats import has_image_suffix
from evergrow.errors import DataError

IMAGENET_LINE = re.compile(r"(?P<photo>[^\t,;|]+?\.\w+)(?P<numbers>(?: +\d+)*)")
TINY_IMAGENET_LINE = re.compile(r"(?P<photo>[^\t]+)\t(?P<label>[^\t]+)(?:\t\d+){4}")
RETINANET_LINE = re.compile(r"(?P<photo>[^,]+),(?P<corners>(?:[\d.]*,){4})(?P<label>[^,]*)")
CLASS_NAME_FILES = ("synsets.txt", "classes.txt", "labels.txt")


def read_imagenet(document: Document) -> list[Annotation] | None:
    """Read lines such as `a.jpg 3`, as CVAT writes them. A file next to the list may name the class numbers."""
    lines = _match_all_lines(document, IMAGENET_LINE)
    if not any(match["numbers"] for _, match in lines):
        return None
    names_file = _class_names_file(document)
    names = [name for _, name in Document(names_file, document.context).lines] if names_file else []
    document.companions.update([names_file] if names_file else [])
    annotations = []
    for line, match in lines:
        photo = match["photo"].replace('"', "")
        numbers = [int(number) for number in match["numbers"].split()]
        if names_file and max(numbers, default=0) >= len(names):
            raise DataError(
                f"Line {line} of {document.path} has the class {max(numbers)}. Add its name to {names_file}."
            )
        labels = [names[number] if names_file else str(number) for number in numbers]
        annotations += [Annotation(photo, label, line=line) for label in labels or [""]]
    return annotations


def read_tiny_imagenet(document: Document) -> list[Annotation] | None:
    """Read `val_annotations.txt`. Its boxes are ignored, because the data set's training photos are used whole."""
    lines = _match_all_lines(document, TINY_IMAGENET_LINE)
    return [Annotation(match["photo"], match["label"], line=line) for line, match in lines] or None


def read_retinanet(document: Document) -> list[Annotation] | None:
    """Read lines such as `a.jpg,10,20,50,40,cat`, in pixels. A photo without objects has empty cells."""
    annotations = []
    for line, match in _match_all_lines(document, RETINANET_LINE):
        rectangle = Rectangle.around(match["corners"].split(",")[:4]) if match["label"] else None
        annotations.append(Annotation(match["photo"], match["label"], rectangle, line))
    return annotations or None


def _class_names_file(document: Document) -> Path | None:
    for name in CLASS_NAME_FILES:
        file = document.path.with_name(name)
        if name != document.path.name and document.context.files.is_file(file):
            return file
    return None


def _match_all_lines(document: Document, pattern: re.Pattern[str]) -> list[tuple[int, re.Match[str]]]:
    """Return each line's number and match, or an empty list if any line does not match or names no image."""
    matches = []
    for line, text in document.lines:
        match = pattern.fullmatch(text)
        if not match or not has_image_suffix(match["photo"]):
            return []
        matches.append((line, match))
    return matches
