"""FiftyOne's `labels.json`, for classification or detection. It names the photos in `data/` without their suffixes."""

from typing import Any

from evergrow.data.formats.annotations import UNIT_SIZE, Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Document

FIELDS = {"label", "bounding_box", "confidence", "attributes"}


def read(document: Document) -> list[Annotation] | None:
    data = document.json
    if not isinstance(data, dict) or not isinstance(data.get("labels"), dict):
        return None
    class_names = dict(enumerate(data.get("classes") or ()))
    annotations = []
    for photo, value in data["labels"].items():
        items = value if isinstance(value, list) else [value]
        if not items:
            annotations.append(Annotation(photo, None))
        annotations += [_annotation(document, photo, item, class_names) for item in items]
    return annotations


def _annotation(document: Document, photo: str, item: Any, class_names: dict[int, Any]) -> Annotation:
    """Convert one item, which is either a bare label or a dict with a label and an optional box."""
    label = item
    rectangle = score = None
    if isinstance(item, dict):
        document.note_unread({**item, **(item.get("attributes") or {})}, FIELDS)
        label = item["label"]
        if item.get("confidence") is not None:
            score = parse_coordinate(item["confidence"])
        if box := item.get("bounding_box"):
            rectangle = Rectangle.from_corner(box, UNIT_SIZE)
    if isinstance(label, int) and class_names:
        label = class_names[label]
    return Annotation(photo, None if label is None else str(label), rectangle, score=score)
