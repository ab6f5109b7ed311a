"""LabelMe's JSON, which X-AnyLabeling also writes: one file per photo, with shapes in pixels and flags."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from evergrow.data.formats.annotations import Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Document
from evergrow.errors import DataError, as_option

FILE_FIELDS = {"shapes", "flags", "imagePath", "imageWidth", "imageHeight"}
HARMLESS_FILE_FIELDS = {"version", "imageData", "description", "text", "lineColor", "fillColor", "checked"}
SHAPE_FIELDS = {"label", "points", "shape_type", "group_id", "score"}
HARMLESS_SHAPE_FIELDS = {"description", "text", "mask", "direction", "difficult", "line_color", "fill_color"}
"""`direction` and `mask` are not needed, because `points` has a rotated shape's corners and a mask's box."""
SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
IGNORED = "__ignore__"
"""The label or flag with which LabelMe's users exclude a shape or a photo."""
BACKGROUND = "_background_"


def read(document: Document) -> list[Annotation] | None:
    """Read one photo's shapes. A flag that is set labels the whole photo."""
    if b'"imagePath"' not in document.content or not isinstance(document.json, dict) or "shapes" not in document.json:
        return None
    data = document.json
    document.note_unread(data, FILE_FIELDS, HARMLESS_FILE_FIELDS)
    photo = document.own_photo(data["imagePath"])
    _refuse_other_photo(document, photo, data["imagePath"] or photo)
    flags = [name for name, is_set in (data.get("flags") or {}).items() if is_set]
    if IGNORED in flags:
        return [Annotation(photo, None, left_out=f"marked {IGNORED}")]

    # Shapes with the same label and group are parts of one object.
    shapes_by_object = defaultdict(list)
    for index, shape in enumerate(data["shapes"]):
        document.note_unread(shape, SHAPE_FIELDS, HARMLESS_SHAPE_FIELDS)
        group = shape.get("group_id")
        shapes_by_object[index if group is None else (shape["label"], group)].append(shape)

    size = (data.get("imageWidth"), data.get("imageHeight"))
    annotations = [Annotation(photo, flag) for flag in flags]
    for shapes in shapes_by_object.values():
        label = None if shapes[0]["label"] is None else str(shapes[0]["label"])
        coordinates = [value for shape in shapes for value in _outline(shape)]
        if label in (IGNORED, BACKGROUND) or not coordinates:
            reason = f"marked {label}" if coordinates else "points or lines, which enclose no area"
            annotations.append(Annotation(photo, None, left_out=reason))
            continue
        score = shapes[0].get("score")
        score = None if score is None else parse_coordinate(score)
        annotations.append(Annotation(photo, label, Rectangle.around(coordinates, size), score=score))
    return annotations or [Annotation(photo, None)]


def _refuse_other_photo(document: Document, own_photo: str, stated_photo: str) -> None:
    """Refuse a file that is named after one photo but refers to another one, as it does after it was copied."""
    photos = document.context.photos
    own_names = {photo.stem for photo in photos.matching(own_photo)}
    stated_names = {photo.stem for photo in photos.matching(stated_photo)}
    if stated_names and stated_names.isdisjoint(own_names) and not document.context.choices.layout:
        raise DataError(
            f"{document.path} is named after one photo, but its imagePath is another one, {stated_photo}. "
            f"Correct it, or add {as_option('layout', 'labelme')} to go by the files' names."
        )


def _outline(shape: Mapping[str, Any]) -> list[float]:
    """Return points x, y, x, y and so on that span a shape. A circle is stored as its centre and a point on its rim."""
    kind = shape.get("shape_type")
    points = [(parse_coordinate(x), parse_coordinate(y)) for x, y in shape["points"]]
    if kind in SHAPES_WITHOUT_AREA:
        return []
    if kind == "circle":
        x, y = points[0]
        radius = math.dist(points[0], points[1])
        return [x - radius, y - radius, x + radius, y + radius]
    return [value for point in points for value in point]
