"""Pascal VOC: one XML file per photo, named after the photo."""

from evergrow.data.formats.annotations import Annotation, Rectangle
from evergrow.data.formats.document import Document

EDGES = ("xmin", "ymin", "xmax", "ymax")


def read(document: Document) -> list[Annotation] | None:
    """Read one photo's objects. An object without a box labels the whole photo."""
    root = document.xml
    if root.tag != "annotation":
        return None

    # The `filename` element is often out of date, so it is only used if no photo is named like this file.
    photo = document.path.stem
    stated_name = (root.findtext("filename") or "").strip()
    if stated_name and not document.context.photos.has_stem(photo):
        photo = stated_name

    size = (root.findtext("size/width"), root.findtext("size/height"))
    annotations = []
    for element in root.findall("object"):
        box = element.find("bndbox")
        rectangle = None if box is None else Rectangle.around([box.findtext(edge) for edge in EDGES], size)
        annotations.append(Annotation(photo, element.findtext("name"), rectangle))
    return annotations
