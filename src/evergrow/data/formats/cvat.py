"""CVAT's XML, for images or for a video whose frames were saved as images."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from evergrow.data.formats.annotations import Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Document
from evergrow.data.sources.class_folders import split_of
from evergrow.errors import DataError, as_option, first_few

_StatedSize = tuple[str | None, str | None]

SHAPE_FIELDS = {"label", "rotation", "frame", "outside", "points", "xtl", "ytl", "xbr", "ybr", "cx", "cy", "rx", "ry"}
MASK_FIELDS = {"left", "top", "width", "height", "rle"}
USED_FIELDS = SHAPE_FIELDS | MASK_FIELDS
HARMLESS_FIELDS = {"source", "occluded", "z_order", "keyframe", "group_id"}


def read(document: Document) -> list[Annotation] | None:
    root = document.xml
    if root.tag != "annotations":
        return None
    _check_chosen_attribute(root, document)
    return [*_image_annotations(root, document), *_track_annotations(root, document)]


def _chosen_attribute(document: Document) -> str | None:
    """Return the attribute that the user has named as the label column, unless that is the ordinary label."""
    columns = document.context.choices.columns
    return columns[1] if columns and columns[1] != "label" else None


def _check_chosen_attribute(root: Element, document: Document) -> None:
    chosen = _chosen_attribute(document)
    if not chosen:
        return
    names = dict.fromkeys(element.attrib["name"] for element in root.iterfind(".//attribute[@name]"))
    if chosen not in names:
        raise DataError(
            f"{document.path} has no attribute {chosen}. "
            f"The label column in {as_option('columns')} can be: {first_few(['label', *names], 10)}."
        )


def _image_annotations(root: Element, document: Document) -> Iterator[Annotation]:
    for image in root.findall("image"):
        photo = image.attrib["name"]
        subset = image.get("subset", "")
        subset_folder = f"images/{subset}"  # an exported project has one folder of photos per subset
        if subset and document.context.files.is_folder(document.path.parent / subset_folder):
            photo = f"{subset_folder}/{photo}"
        size = (image.get("width"), image.get("height"))
        for shape in image:
            yield _annotation(document, photo, shape.get("label"), shape, size)._replace(split=split_of([subset]))


def _track_annotations(root: Element, document: Document) -> Iterator[Annotation]:
    """Read a video's tracks. A track follows one object, with one shape per frame."""
    size = (root.findtext(".//original_size/width"), root.findtext(".//original_size/height"))
    for track in root.findall("track"):
        for shape in track:
            if shape.get("frame") and shape.get("outside") != "1":
                photo = f"frame_{int(shape.attrib['frame']):06}"
                yield _annotation(document, photo, track.get("label"), shape, size)


def _annotation(document: Document, photo: str, label: str | None, shape: Element, size: _StatedSize) -> Annotation:
    attributes = {element.attrib["name"]: element.text for element in shape.findall("attribute")}
    if chosen := _chosen_attribute(document):
        label = attributes.pop(chosen, None)
    document.note_unread({**shape.attrib, **attributes}, USED_FIELDS, HARMLESS_FIELDS)
    if shape.tag == "tag":  # a tag labels the whole photo
        return Annotation(photo, label)
    rectangle = _enclosing_rectangle(shape, size)
    if rectangle is None:
        return Annotation(photo, None, left_out=f"a {shape.tag} shape, which has no box")
    return Annotation(photo, label, rectangle.rotated(parse_coordinate(shape.get("rotation", 0))))


def _enclosing_rectangle(shape: Element, size: _StatedSize) -> Rectangle | None:
    """Return the rectangle around a shape, before rotation. Points, lines and skeletons enclose nothing."""

    def attributes(*names: str) -> list[float]:
        return [parse_coordinate(shape.attrib[name]) for name in names]

    if shape.tag == "box":
        return Rectangle.around(attributes("xtl", "ytl", "xbr", "ybr"), size)
    if shape.tag == "polygon":
        return Rectangle.around(re.split("[,;]", shape.attrib["points"]), size)
    if shape.tag == "mask":
        return Rectangle.from_corner(attributes("left", "top", "width", "height"), size)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = attributes("cx", "cy", "rx", "ry")
        return Rectangle.around([x - radius_x, y - radius_y, x + radius_x, y + radius_y], size)
    return None
