"""COCO's JSON: lists of images, categories and annotations, which refer to each other by id."""

from contextlib import suppress
from typing import Any, NamedTuple

from evergrow.data.formats.annotations import Annotation, Rectangle
from evergrow.data.formats.document import Document

SECTIONS = ("images", "annotations", "categories")


class _Entry(NamedTuple):
    """The fields that are needed from one item of COCO's `annotations`."""

    image_id: Any
    category_id: Any
    is_crowd: bool
    rectangle: Rectangle | None


def read(document: Document) -> list[Annotation] | None:
    """Read a COCO file. A crowd is many objects in one box, so it gets no label."""
    if not all(f'"{section}"'.encode() in document.content for section in SECTIONS):
        return None
    data = document.parse_json(object_hook=_shrink)
    if not isinstance(data, dict) or not all(section in data for section in SECTIONS):
        return None
    images = {image["id"]: image for image in data["images"]}
    category_names = {category["id"]: category["name"] for category in data["categories"]}
    # Label Studio states each photo's size before the EXIF rotation, although its boxes refer to the upright photo.
    # So its sizes are ignored.
    info = data.get("info")
    is_from_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"

    annotations = []
    for item in data["annotations"]:
        entry = item if isinstance(item, _Entry) else _parse_entry(item)
        image = images[entry.image_id]
        rectangle = entry.rectangle
        if rectangle and not is_from_label_studio:
            corners = rectangle[:4]
            rectangle = Rectangle.around(corners, photo_size=(image.get("width"), image.get("height")))
        label = None if entry.is_crowd else _category_name(category_names, entry.category_id)
        annotations.append(Annotation(str(image["file_name"]), label, rectangle))
    return annotations


def _category_name(names: dict[Any, Any], category_id: Any) -> str:
    if names[category_id] in (None, ""):
        raise ValueError(f"the category {category_id} has no name")
    return str(names[category_id])


def _shrink(item: dict[str, Any]) -> _Entry | dict[str, Any]:
    """Reduce each annotation as soon as it is parsed. Keeping all the outlines would take ten times the file's size."""
    if "image_id" in item and "category_id" in item and "file_name" not in item:
        # A bad annotation stays whole and fails again after parsing, so that the error does not blame the JSON syntax.
        with suppress(TypeError, ValueError):
            return _parse_entry(item)
    return item


def _parse_entry(item: dict[str, Any]) -> _Entry:
    polygons = item.get("segmentation")
    rectangle = None
    if item.get("bbox"):
        rectangle = Rectangle.from_corner(item["bbox"])
    elif polygons and isinstance(polygons, list):
        rectangle = Rectangle.around([value for polygon in polygons for value in polygon])
    is_crowd = bool(int(item.get("iscrowd") or 0))
    category_id = None if is_crowd else item["category_id"]
    return _Entry(item["image_id"], category_id, is_crowd, rectangle)
