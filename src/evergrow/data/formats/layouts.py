"""The layouts that labels come in. A reader gives a file's marks, or None if the file is not of its kind."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from evergrow.data.formats import coco, cvat, fiftyone, label_studio, lists, tables, voc, yolo
from evergrow.data.formats.document import Document
from evergrow.data.formats.marks import Mark
from evergrow.errors import DataError, one_line
from evergrow.utils.spreadsheets import TABLE_SUFFIXES


class Layout(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Document], list[Mark] | None]
    is_a_tool: bool = False
    """Only labels come so, whereas a table or a list may say anything of the photos."""
    per_photo: bool = False
    """Each photo has a file of its own."""


TABLE = Layout("table", TABLE_SUFFIXES, tables.read_text)
LAYOUTS = (
    Layout("COCO", (".json",), coco.read, is_a_tool=True),
    Layout("Label Studio", (".json",), label_studio.read, is_a_tool=True),
    Layout("FiftyOne", (".json",), fiftyone.read, is_a_tool=True),
    Layout("Pascal VOC", (".xml",), voc.read, is_a_tool=True, per_photo=True),
    Layout("CVAT", (".xml",), cvat.read, is_a_tool=True),
    Layout("YOLO", (".txt",), yolo.read, is_a_tool=True, per_photo=True),
    Layout("ImageNet", (".txt",), lists.read_numbered),
    Layout("Tiny ImageNet", (".txt",), lists.read_tiny_imagenet),
    Layout("RetinaNet", (".csv",), lists.read_retinanet),
    Layout("JSON records", (".json", ".jsonl", ".ndjson"), tables.read_records),
    Layout("workbook", (".xlsx",), tables.read_workbook),
    TABLE,
)
SUFFIXES = {suffix for layout in LAYOUTS for suffix in layout.suffixes}


class Export(NamedTuple):
    """One file of labels, as it was read."""

    layout: Layout
    file: Path
    marks: list[Mark]

    @property
    def place(self) -> Path:
        """This is what to give for these labels."""
        return self.file.parent if self.layout.per_photo else self.file


def read_export(document: Document) -> Export:
    """Raises DataError."""
    for layout in (layout for layout in LAYOUTS if document.suffix in layout.suffixes):
        try:
            if (marks := layout.read(document)) is not None:
                return Export(layout, document.path, marks)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else one_line(error, 100)
            raise DataError(f"{document.path} is damaged ({layout.name}: {cause}). Export it again.") from error
        except MemoryError:
            raise MemoryError(f"{document.path} is too large to read") from None
    raise DataError(
        f"{document.path} is in no layout that evergrow reads. Export the labels as COCO, Pascal VOC or YOLO, "
        "or as a CSV file with the header path,label."
    )
