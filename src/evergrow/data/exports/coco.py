"""COCO's JSON: lists of images, categories and annotations, which refer to each other by id."""

from evergrow.data.exports.document import Document
from evergrow.data.exports.marks import Mark, Region


def read(document: Document) -> list[Mark] | None:
    """A crowd is many things in one box, and is left out."""
    data = document.json
    if not (isinstance(data, dict) and {"images", "annotations", "categories"} <= data.keys()):
        return None
    images = {image["id"]: image for image in data["images"]}
    names = {category["id"]: str(category["name"]) for category in data["categories"]}
    # Label Studio states the size as it is stored, although its boxes are of the upright photo.
    has_size = not (isinstance(info := data.get("info"), dict) and info.get("contributor") == "Label Studio")
    marks = []
    for each in data["annotations"]:
        image, polygons = images[each["image_id"]], each.get("segmentation")
        size, region = (image.get("width"), image.get("height")) if has_size else (), None
        if each.get("bbox"):
            region = Region.from_corner(each["bbox"], size)
        elif polygons and isinstance(polygons, list):
            region = Region.around([value for polygon in polygons for value in polygon], size)
        marks.append(Mark(str(image["file_name"]), None if each.get("iscrowd") else names[each["category_id"]], region))
    return marks
