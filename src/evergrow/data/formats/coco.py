"""COCO's JSON: lists of images, categories and annotations, which refer to each other by id."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from evergrow.data.formats.annotations import MAX_FRACTION, UNIT_SIZE, Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Document
from evergrow.data.sources.class_folders import split_of
from evergrow.errors import DataError, as_option, counted, first_few

CORNERS_LAYOUT = "coco-corners"
"""The name of the layout whose `bbox` holds two corners, instead of one corner and a size."""
DETECTRON_CORNERS = 0
"""The `bbox_mode` with which Detectron2 marks a `bbox` that holds two corners."""
SECTIONS = ("images", "annotations", "categories")
IMAGE_FIELDS = {"id", "file_name", "width", "height", "split", "subset"}
HARMLESS_IMAGE_FIELDS = {"license", "flickr_url", "coco_url", "url", "path", "date_captured", "extra"}
ANNOTATION_FIELDS = {"image_id", "category_id", "bbox", "segmentation", "iscrowd", "ignore", "score", "rotation"}
HARMLESS_ANNOTATION_FIELDS = {"id", "area", "keypoints", "num_keypoints", "attributes", "occluded", "track_id"}
MAX_OVERHANG = 0.1
"""A box reaches far outside its photo if it passes an edge by more than this share of the photo's side."""


class _Entry(NamedTuple):
    """The fields that are needed from one item of COCO's `annotations`.

    Attributes:
        outline: The rectangle around the polygons, if there are any.
        is_crowd: Whether `iscrowd` is set. CVAT sets it on every mask, so it is ignored if the item has CVAT's
            `attributes`.
    """

    image_id: str
    category_id: str
    bbox: tuple[float, ...]
    outline: Rectangle | None
    degrees: float
    score: float | None
    is_crowd: bool
    is_ignored: bool


def read(document: Document) -> list[Annotation] | None:
    if not all(f'"{section}"'.encode() in document.content for section in SECTIONS):
        return None
    data = document.parse_json(object_hook=partial(_shrink, document))
    if not isinstance(data, dict) or not all(section in data for section in SECTIONS):
        return None
    images = _by_id(document, data["images"], "image", "file_name")
    categories = _by_id(document, data["categories"], "category", "name")
    for image in images.values():
        document.note_unread(image, IMAGE_FIELDS, HARMLESS_IMAGE_FIELDS)
    entries = [item if isinstance(item, _Entry) else _parse_entry(document, item) for item in data["annotations"]]
    _refuse_unclear_boxes(document, entries, images)

    info = data.get("info")
    is_from_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    has_only_crowds = all(entry.is_crowd for entry in entries)  # then the flag marks masks, as it does in CVAT
    annotations = []
    for entry in entries:
        image = images[entry.image_id]
        photo = str(image["file_name"])
        if entry.is_ignored or (entry.is_crowd and not has_only_crowds):
            reason = "marked ignore" if entry.is_ignored else "marked as a crowd, which is many objects in one box"
            annotations.append(Annotation(photo, None, left_out=reason))
            continue
        name = categories[entry.category_id]["name"]
        if name in (None, ""):
            raise ValueError(f"the category {entry.category_id} has no name")
        rectangle = _rectangle(entry, image, document.context.choices.layout == CORNERS_LAYOUT, is_from_label_studio)
        split = split_of([str(image.get("split") or image.get("subset"))])
        annotations.append(Annotation(photo, str(name), rectangle, score=entry.score, split=split))
    return annotations


def _by_id(document: Document, items: Iterable[dict[str, Any]], noun: str, name_key: str) -> dict[Any, dict[str, Any]]:
    """Index images or categories. Raises DataError if different ones share an id, as after files were merged."""
    by_id = {}
    names_by_id = defaultdict[Any, dict[Any, None]](dict)
    for item in items:
        by_id[str(item["id"])] = item  # some tools write an id as a number in one place, and as text in another
        names_by_id[str(item["id"])][item[name_key]] = None
    if repeated := [item_id for item_id, names in names_by_id.items() if len(names) > 1]:
        example = " and ".join(map(str, names_by_id[repeated[0]]))
        raise DataError(
            f"In {document.path}, each of these {noun} ids comes more than once: {first_few(repeated)}. For example, "
            f"{repeated[0]} is both {example}. If the file was merged from several, learn those one at a time."
        )
    return by_id


def _size_of(image: Mapping[str, Any]) -> tuple[float, float]:
    return parse_coordinate(image.get("width") or 0), parse_coordinate(image.get("height") or 0)


def _refuse_unclear_boxes(document: Document, entries: Sequence[_Entry], images: Mapping[Any, Any]) -> None:
    """Refuse boxes that have a fifth number, or that look like corners and not like COCO's corner and size."""
    boxed = [entry for entry in entries if entry.bbox]
    if lengths := {len(entry.bbox) for entry in boxed} - {4}:
        raise DataError(
            f"A box in {document.path} has {lengths.pop()} numbers instead of 4. A fifth is perhaps an angle, but "
            "tools disagree on what it means. Export upright boxes, or polygons."
        )
    if document.context.choices.layout:
        return
    far_count = 0
    for entry in boxed:
        first, second, third, fourth = entry.bbox
        width, height = UNIT_SIZE if max(entry.bbox) < MAX_FRACTION else _size_of(images[entry.image_id])
        if not (first < third <= 1.01 * width and second < fourth <= 1.01 * height):
            return
        far_count += max((first + third) / width, (second + fourth) / height) > 1 + MAX_OVERHANG
    if far_count:
        raise DataError(
            f"In {document.path}, {far_count:,} of {counted(len(boxed), 'box')} reach far outside their photos, and "
            f"all would fit as corners. If bbox holds two corners, add {as_option('layout', CORNERS_LAYOUT)}. "
            f"If it holds a corner and a size, as COCO specifies, add {as_option('layout', 'coco')}."
        )


def _rectangle(
    entry: _Entry, image: Mapping[str, Any], has_corners: bool, is_from_label_studio: bool
) -> Rectangle | None:
    size = _size_of(image)
    if entry.bbox:
        rectangle = (Rectangle.around if has_corners else Rectangle.from_corner)(entry.bbox, size)
    elif entry.outline:
        rectangle = Rectangle.around(entry.outline[:4], size)
    else:
        return None
    if is_from_label_studio:
        # Label Studio states a photo's size before its EXIF rotation, although its shapes refer to the upright photo.
        # Its rectangles are in upright pixels, but it scales its polygons by that stated size.
        return rectangle.in_fractions() if entry.outline else rectangle._replace(photo_size=None)
    return rectangle.rotated(entry.degrees)


def _shrink(document: Document, item: dict[str, Any]) -> _Entry | dict[str, Any]:
    """Reduce each annotation as soon as it is parsed. Keeping all the outlines would take ten times the file's size."""
    if "image_id" in item and "category_id" in item and "file_name" not in item:
        # A bad annotation stays whole and fails again after parsing, so that the error does not blame the JSON syntax.
        with suppress(TypeError, ValueError):
            return _parse_entry(document, item)
    return item


def _parse_entry(document: Document, item: dict[str, Any]) -> _Entry:
    attributes = item.get("attributes")
    fields = {**attributes, **item} if isinstance(attributes, dict) else item
    document.note_unread(fields, ANNOTATION_FIELDS, HARMLESS_ANNOTATION_FIELDS)
    polygons = item.get("segmentation")
    outline = None
    if polygons and isinstance(polygons, list):
        points = polygons if not isinstance(polygons[0], list) else [value for one in polygons for value in one]
        if points:
            outline = Rectangle(min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2]))
    bbox = tuple(map(parse_coordinate, item.get("bbox") or ()))
    if item.get("bbox_mode") == DETECTRON_CORNERS and len(bbox) == 4:
        bbox = (*bbox[:2], bbox[2] - bbox[0], bbox[3] - bbox[1])
    is_crowd = bool(int(item.get("iscrowd") or 0)) and attributes is None
    return _Entry(
        image_id=str(item["image_id"]),
        category_id=str(item.get("category_id") if is_crowd else item["category_id"]),
        bbox=bbox,
        outline=outline,
        degrees=parse_coordinate(fields.get("rotation") or 0),
        score=None if fields.get("score") is None else parse_coordinate(fields["score"]),
        is_crowd=is_crowd,
        is_ignored=bool(int(item.get("ignore") or 0)),
    )
