"""CVAT's XML, for images or for a video whose frames were saved as images."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from evergrow.data.formats.annotations import Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Document

_StatedSize = tuple[str | None, str | None]


def read(document: Document) -> list[Annotation] | None:
    root = document.xml
    if root.tag != "annotations":
        return None
    return [*_image_annotations(root, document), *_track_annotations(root)]


def _image_annotations(root: Element, document: Document) -> Iterator[Annotation]:
    for image in root.findall("image"):
        photo = image.attrib["name"]
        subset_folder = f"images/{image.get('subset')}"  # an exported project has one folder of photos per subset
        if document.context.files.is_folder(document.path.parent / subset_folder):
            photo = f"{subset_folder}/{photo}"
        size = (image.get("width"), image.get("height"))
        for shape in image:
            yield _annotation(photo, shape.get("label"), shape, size)


def _track_annotations(root: Element) -> Iterator[Annotation]:
    """Read a video's tracks. A track follows one object, with one shape per frame."""
    size = (root.findtext(".//original_size/width"), root.findtext(".//original_size/height"))
    for track in root.findall("track"):
        for shape in track:
            if shape.get("frame") and shape.get("outside") != "1":
                photo = f"frame_{int(shape.attrib['frame']):06}"
                yield _annotation(photo, track.get("label"), shape, size)


def _annotation(photo: str, label: str | None, shape: Element, size: _StatedSize) -> Annotation:
    if shape.tag == "tag":  # a tag labels the whole photo
        return Annotation(photo, label)
    rectangle = _enclosing_rectangle(shape, size)
    if rectangle is None:
        return Annotation(photo, None)
    centre_x = (rectangle.left + rectangle.right) / 2
    centre_y = (rectangle.top + rectangle.bottom) / 2
    degrees = parse_coordinate(shape.get("rotation", 0))
    return Annotation(photo, label, rectangle.rotated(degrees, centre_x, centre_y))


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
