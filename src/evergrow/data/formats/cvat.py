"""CVAT's XML, for images or for a video whose frames were saved."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from evergrow.data.formats.document import Document
from evergrow.data.formats.marks import Mark, Region, number


def read(document: Document) -> list[Mark] | None:
    """A tag is of the whole photo. Points, lines and skeletons enclose no thing, and are left out."""
    if (root := document.xml).tag != "annotations":
        return None
    return list(_marks(root, document))


def _marks(root: Element, document: Document) -> Iterator[Mark]:
    for image in root.findall("image"):
        photo, size = image.attrib["name"], (image.get("width"), image.get("height"))
        inner = f"images/{image.get('subset')}"  # a project's photos lie in a folder for each subset
        photo = f"{inner}/{photo}" if document.context.files.is_folder(document.path.parent / inner) else photo
        yield from (_mark(photo, shape.get("label"), shape, size) for shape in image)
    size = root.findtext(".//original_size/width"), root.findtext(".//original_size/height")
    for track in root.findall("track"):
        for shape in (shape for shape in track if shape.get("frame") and shape.get("outside") != "1"):
            yield _mark(f"frame_{int(shape.attrib['frame']):06}", track.get("label"), shape, size)


def _mark(photo: str, label: str | None, shape: Element, size: tuple[str | None, str | None]) -> Mark:
    def numbers(names: str) -> list[float]:
        return [number(shape.attrib[name]) for name in names.split()]

    if shape.tag == "box":
        region = Region.around(numbers("xtl ytl xbr ybr"), size)
    elif shape.tag == "polygon":
        region = Region.around(re.split("[,;]", shape.attrib["points"]), size)
    elif shape.tag == "mask":
        region = Region.from_corner(numbers("left top width height"), size)
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx cy rx ry")
        region = Region.around([x - across, y - down, x + across, y + down], size)
    else:
        return Mark(photo, label if shape.tag == "tag" else None)
    centre = (region.left + region.right) / 2, (region.top + region.bottom) / 2
    return Mark(photo, label, region.rotated(number(shape.get("rotation", 0)), *centre))
