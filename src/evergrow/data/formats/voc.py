"""Pascal VOC: an XML file for each photo, under the photo's name."""

from evergrow.data.formats.document import Document
from evergrow.data.formats.marks import Mark, Region

EDGES = "xmin", "ymin", "xmax", "ymax"


def read(document: Document) -> list[Mark] | None:
    """An object without a box is the whole photo. `filename` is often stale, so the file's own name comes first."""
    if (root := document.xml).tag != "annotation":
        return None
    own, stated = document.path.stem, (root.findtext("filename") or "").strip()
    photo = own if document.context.photos.has_stem(own) or not stated else stated
    size, marks = (root.findtext("size/width"), root.findtext("size/height")), []
    for each in root.findall("object"):
        box = each.find("bndbox")
        marks.append(
            Mark(photo, each.findtext("name"), None if box is None else Region.around(map(box.findtext, EDGES), size))
        )
    return marks
