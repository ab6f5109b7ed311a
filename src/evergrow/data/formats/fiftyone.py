"""FiftyOne's labels.json, for classification or detection. Its photos lie in `data`, and are named without a suffix."""

from evergrow.data.formats.document import Document
from evergrow.data.formats.marks import FRACTIONS, Mark, Region


def read(document: Document) -> list[Mark] | None:
    data = document.json
    if not (isinstance(data, dict) and isinstance(data.get("labels"), dict)):
        return None
    names, marks = dict(enumerate(data.get("classes") or ())), []
    for photo, value in data["labels"].items():
        for each in (value or [None]) if isinstance(value, list) else [value]:
            label, box = (each["label"], each.get("bounding_box")) if isinstance(each, dict) else (each, None)
            if isinstance(label, int) and names:
                label = names[label]
            region = Region.from_corner(box, FRACTIONS) if box else None
            marks.append(Mark(photo, None if label is None else str(label), region))
    return marks
