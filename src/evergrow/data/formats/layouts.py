"""The list of supported annotation layouts, and reading a file with the first layout that recognises it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from evergrow.data.formats import coco, cvat, detections, fiftyone, label_studio, lists, tables, voc, yolo
from evergrow.data.formats.annotations import Annotation
from evergrow.data.formats.document import Document
from evergrow.data.formats.photo_lookup import PhotoReference
from evergrow.errors import DataError, one_line
from evergrow.utils.spreadsheets import TABLE_SUFFIXES


class Layout(NamedTuple):
    """One annotation format and its reader."""

    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Document], list[Annotation] | None]
    """Returns a file's annotations, or None if the file is not in this layout."""
    from_labelling_tool: bool = False
    """Whether such a file certainly holds labels. A table or list could hold any facts about the photos."""
    per_photo: bool = False
    """Whether each photo has its own annotation file."""


TABLE = Layout("table", TABLE_SUFFIXES, tables.read_text)
LAYOUTS = (
    Layout("MegaDetector", (".json",), detections.read_megadetector),
    Layout("COCO", (".json",), coco.read, from_labelling_tool=True),
    Layout("COCO results", (".json",), detections.read_coco_results),
    Layout("Label Studio", (".json",), label_studio.read, from_labelling_tool=True),
    Layout("FiftyOne", (".json",), fiftyone.read, from_labelling_tool=True),
    Layout("Pascal VOC", (".xml",), voc.read, from_labelling_tool=True, per_photo=True),
    Layout("CVAT", (".xml",), cvat.read, from_labelling_tool=True),
    Layout("YOLO", (".txt",), yolo.read, from_labelling_tool=True, per_photo=True),
    Layout("ImageNet", (".txt",), lists.read_imagenet),
    Layout("Tiny ImageNet", (".txt",), lists.read_tiny_imagenet),
    Layout("RetinaNet", (".csv",), lists.read_retinanet),
    Layout("JSON records", (".json", ".jsonl", ".ndjson"), tables.read_records),
    Layout("workbook", (".xlsx",), tables.read_workbook),
    TABLE,
)
"""The layouts are tried in this order, so the specific ones come before the general ones."""
ANNOTATION_SUFFIXES = {suffix for layout in LAYOUTS for suffix in layout.suffixes}


class AnnotationFile(NamedTuple):
    """An annotation file that has been read."""

    layout: Layout
    path: Path
    annotations: list[Annotation]

    @property
    def location(self) -> Path:
        """The path that a user passes to get these labels: the file, or its folder if each photo has its own file."""
        return self.path.parent if self.layout.per_photo else self.path

    @property
    def guessed_heading(self) -> str | None:
        """The heading of a table's label column, if that column was only chosen because there is no other."""
        return self.annotations.guessed_heading if isinstance(self.annotations, tables.TableAnnotations) else None

    def reference_to(self, annotation: Annotation) -> PhotoReference:
        """Return what is needed to look up the photo of one of this file's annotations."""
        return PhotoReference(self.path.parent, annotation.photo)


def read_annotation_file(document: Document) -> AnnotationFile:
    """Read a file in whichever layout it has. Raises DataError if it is damaged or its layout is unknown."""
    for layout in LAYOUTS:
        if document.suffix not in layout.suffixes:
            continue
        try:
            annotations = layout.read(document)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            # The readers do not validate the structure of a file. They fail with one of these errors if it is wrong.
            cause = f"{error} is missing" if isinstance(error, KeyError) else one_line(error, 100)
            raise DataError(f"{document.path} is damaged ({layout.name}: {cause}). Export it again.") from error
        except MemoryError:
            raise MemoryError(f"{document.path} is too large to read") from None
        if annotations is not None:
            return AnnotationFile(layout, document.path, annotations)
    raise DataError(
        f"{document.path} is not in a layout that evergrow reads. Export the labels as COCO, Pascal VOC or YOLO, "
        "or as a CSV file with the header path,label."
    )
