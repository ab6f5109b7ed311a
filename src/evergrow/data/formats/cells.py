"""A table's cell of labels, which may hold a list or boxes as JSON or Python writes them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from evergrow.data.formats import label_studio
from evergrow.data.formats.marks import Mark, Region

QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
PYTHON_LIST = re.compile(rf"\[(?:(?:{QUOTED.pattern})[,\s]*)+\]")


def marks_in(photo: str, cell: str) -> list[Mark]:
    """An empty cell or list gives one mark without a label."""
    value: Any = cell
    if PYTHON_LIST.fullmatch(cell) and cell[1] == "'":
        value = [single or double for single, double in QUOTED.findall(cell)]
    elif cell.startswith(("[", "{")):
        try:
            value = json.loads(cell)
        except json.JSONDecodeError:
            if re.match(r"[\[{]+\s*['\"]", cell):
                raise ValueError(f"the label {cell[:40]} is a list that is cut off, or is not JSON") from None
    return list(_marks(photo, value)) or [Mark(photo, None)]


def _marks(photo: str, value: Any) -> Iterator[Mark]:
    if isinstance(value, list):
        yield from (mark for each in value for mark in _marks(photo, each))
    elif isinstance(value, dict) and "bbox" in value:  # Hugging Face's `objects`
        labels = value.get("categories") or value.get("category") or [None] * len(value["bbox"])
        for box, label in zip(value["bbox"], labels, strict=True):
            yield Mark(photo, None if label is None else str(label), Region.from_corner(box))
    elif isinstance(value, dict) and "coordinates" in value:  # Create ML's, which are of the centre
        x, y, width, height = (value["coordinates"][key] for key in ("x", "y", "width", "height"))
        yield Mark(photo, str(value["label"]), Region.from_corner([x - width / 2, y - height / 2, width, height]))
    elif isinstance(value, dict):
        yield from label_studio.marks_of(photo, value)
    elif value is not None:
        yield Mark(photo, str(value))
