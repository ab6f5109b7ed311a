"""COCO's JSON: lists of images, categories and annotations, which refer to each other by id."""

from contextlib import suppress
from typing import Any, NamedTuple

from evergrow.data.formats.document import Document
from evergrow.data.formats.marks import Mark, Region

SECTIONS = "images", "annotations", "categories"


class Annotation(NamedTuple):
    """The little that is needed of an annotation."""

    image_id: Any
    category_id: Any
    is_crowd: bool
    region: Region | None


def read(document: Document) -> list[Mark] | None:
    """A crowd is many things in one box, and is left out."""
    if not all(f'"{section}"'.encode() in document.content for section in SECTIONS):
        return None
    data = document.parse_json(object_hook=_shrink)
    if not (isinstance(data, dict) and data.keys() >= set(SECTIONS)):
        return None
    images = {image["id"]: image for image in data["images"]}
    names = {category["id"]: category["name"] for category in data["categories"]}
    # Label Studio states the size as it is stored, although its boxes are of the upright photo.
    has_size = not (isinstance(info := data.get("info"), dict) and info.get("contributor") == "Label Studio")

    def mark_of(entry: Annotation | dict[str, Any]) -> Mark:
        annotation = entry if isinstance(entry, Annotation) else _annotation(entry)
        image = images[annotation.image_id]
        size = (image.get("width"), image.get("height")) if has_size else ()
        region = annotation.region and Region.around(annotation.region[:4], size)
        if annotation.is_crowd:
            return Mark(str(image["file_name"]), None, region)
        if names[annotation.category_id] in (None, ""):
            raise ValueError(f"the category {annotation.category_id} has no name")
        return Mark(str(image["file_name"]), str(names[annotation.category_id]), region)

    return [mark_of(entry) for entry in data["annotations"]]


def _shrink(entry: dict[str, Any]) -> Annotation | dict[str, Any]:
    """Reduce each annotation as soon as it is parsed. All outlines together would take ten times the file's size."""
    if "image_id" in entry and "category_id" in entry and "file_name" not in entry:
        # A bad annotation stays whole and fails again after parsing, so the error does not blame the JSON.
        with suppress(TypeError, ValueError):
            return _annotation(entry)
    return entry


def _annotation(entry: dict[str, Any]) -> Annotation:
    polygons, region = entry.get("segmentation"), None
    if entry.get("bbox"):
        region = Region.from_corner(entry["bbox"])
    elif polygons and isinstance(polygons, list):
        region = Region.around([value for polygon in polygons for value in polygon])
    is_crowd = bool(int(entry.get("iscrowd") or 0))
    return Annotation(entry["image_id"], None if is_crowd else entry["category_id"], is_crowd, region)
