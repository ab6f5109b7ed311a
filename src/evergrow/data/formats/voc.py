"""Pascal VOC: one XML file per photo, named after the photo."""

import math
from xml.etree.ElementTree import Element

from evergrow.data.formats.annotations import Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Document

EDGES = ("xmin", "ymin", "xmax", "ymax")
OBJECT_FIELDS = {"name", "bndbox", "robndbox", "rotation"}
HARMLESS_OBJECT_FIELDS = {"pose", "truncated", "difficult", "occluded", "part", "actions", "type", "attributes"}


def read(document: Document) -> list[Annotation] | None:
    """Read one photo's objects. An object without a box labels the whole photo."""
    root = document.xml
    if root.tag != "annotation":
        return None
    photo = document.own_photo(root.findtext("filename"))
    size = (root.findtext("size/width"), root.findtext("size/height"))
    annotations = []
    for element in root.findall("object"):
        fields = _fields_of(element)
        document.note_unread(fields, OBJECT_FIELDS, HARMLESS_OBJECT_FIELDS)
        rectangle = None
        if (box := element.find("robndbox")) is not None:  # roLabelImg's box has a centre, and an angle in radians
            x, y, width, height, angle = (
                parse_coordinate(box.findtext(tag)) for tag in ("cx", "cy", "w", "h", "angle")
            )
            rectangle = Rectangle.from_centre([x, y, width, height], size).rotated(math.degrees(angle))
        elif (box := element.find("bndbox")) is not None:
            degrees = parse_coordinate(fields.get("rotation") or 0)
            rectangle = Rectangle.around([box.findtext(edge) for edge in EDGES], size).rotated(degrees)
        annotations.append(Annotation(photo, element.findtext("name"), rectangle))
    return annotations


def _fields_of(element: Element) -> dict[str, str]:
    """Return the text of an object's children, and of the attributes that CVAT adds to it."""
    fields = {child.tag: "".join(child.itertext()).strip() for child in element}
    for attribute in element.findall("attributes/attribute"):
        fields[attribute.findtext("name", "")] = attribute.findtext("value", "")
    return fields
