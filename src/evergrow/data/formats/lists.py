"""Text files without a header, whose lines all have one shape."""

import re

from evergrow.data.formats.document import Document
from evergrow.data.formats.marks import Mark, Region
from evergrow.data.images.formats import has_image_suffix
from evergrow.errors import DataError

NUMBERED = re.compile(r"([^\t,;|]+?\.\w+)((?: +\d+)*)")
TINY_IMAGENET = re.compile(r"([^\t]+)\t([^\t]+)(?:\t\d+){4}")
RETINANET = re.compile(r"([^,]+),((?:[\d.]*,){4})([^,]*)")
NAMES = "synsets.txt", "classes.txt", "labels.txt"


def read_numbered(document: Document) -> list[Mark] | None:
    """Read ImageNet's list, as CVAT writes it: a photo, and the number of its class among the names beside it."""
    if not any(match[2] for _, match in _matches(document, NUMBERED)):
        return None
    context, marks = document.context, []
    beside = (document.path.with_name(name) for name in NAMES if name != document.path.name)
    file = next(filter(context.files.is_file, beside), None)
    names = [name for _, name in Document(file, context).lines] if file else []
    for line, match in _matches(document, NUMBERED):
        numbers, photo = list(map(int, match[2].split())), match[1].replace('"', "")
        if file and max(numbers, default=0) >= len(names):
            raise DataError(f"Line {line} of {document.path} has the class {max(numbers)}. Add its name to {file}.")
        labels = [names[number] if file else str(number) for number in numbers]
        marks += [Mark(photo, label, None, line) for label in labels or [""]]
    return marks


def read_tiny_imagenet(document: Document) -> list[Mark] | None:
    """Its training photos are whole, so the boxes of these are not used."""
    return [Mark(match[1], match[2], None, line) for line, match in _matches(document, TINY_IMAGENET)] or None


def read_retinanet(document: Document) -> list[Mark] | None:
    """A line has a photo, two corners in pixels, and a class. A photo with nothing in it has empty cells."""
    return [
        Mark(match[1], match[3], Region.around(match[2].split(",")[:4]) if match[3] else None, line)
        for line, match in _matches(document, RETINANET)
    ] or None


def _matches(document: Document, shape: re.Pattern[str]) -> list[tuple[int, re.Match[str]]]:
    """Give none unless all lines have the shape, and start with a photo."""
    found = []
    for line, text in document.lines:
        if not ((match := shape.fullmatch(text)) and has_image_suffix(match[1])):
            return []
        found.append((line, match))
    return found
