"""The list of supported annotation layouts, and reading a file with the first layout that recognises it."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from evergrow.data.formats import (
    coco,
    cvat,
    detections,
    fiftyone,
    label_studio,
    labelme,
    lists,
    other_tools,
    tables,
    voc,
    yolo,
)
from evergrow.data.formats.annotations import Annotation
from evergrow.data.formats.document import Choices, Document, UnknownLayoutError
from evergrow.data.formats.photo_lookup import PhotoReference
from evergrow.data.sources.class_folders import FOLDERS
from evergrow.errors import DataError, SettingsError, as_option, one_line
from evergrow.utils.spreadsheets import TABLE_SUFFIXES

ROTATION_FIELD = re.compile(r".*(rotat|angle|theta).*", re.IGNORECASE)
SHAPE_FIELD = re.compile(r".*(box|polygon|outline).*|points|coordinates|shape|segm", re.IGNORECASE)


class Layout(NamedTuple):
    """One annotation format and its reader."""

    key: str
    """The name by which the user chooses the layout."""
    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Document], list[Annotation] | None]
    """Returns a file's annotations, or None if the file is not in this layout."""
    from_labelling_tool: bool = False
    """Whether such a file certainly holds labels. A table or list could hold any facts about the photos."""
    per_photo: bool = False
    """Whether each photo has its own annotation file."""
    takes_columns: bool = False
    """Whether the user can choose which field holds the label."""
    variants: tuple[str, ...] = ()
    """Further keys, each of which settles something that the files leave open."""


TABLE = Layout("table", "table", TABLE_SUFFIXES, tables.read_text, takes_columns=True)
LAYOUTS = (
    Layout("megadetector", "MegaDetector", (".json",), detections.read_megadetector),
    Layout("coco", "COCO", (".json",), coco.read, from_labelling_tool=True, variants=(coco.CORNERS_LAYOUT,)),
    Layout("coco", "COCO results", (".json",), detections.read_coco_results),
    Layout("labelme", "LabelMe", (".json",), labelme.read, from_labelling_tool=True, per_photo=True),
    Layout("label-studio", "Label Studio", (".json",), label_studio.read, from_labelling_tool=True, takes_columns=True),
    Layout("fiftyone", "FiftyOne", (".json",), fiftyone.read, from_labelling_tool=True),
    Layout("voc", "Pascal VOC", (".xml",), voc.read, from_labelling_tool=True, per_photo=True),
    Layout("cvat", "CVAT", (".xml",), cvat.read, from_labelling_tool=True, takes_columns=True),
    Layout("yolo", "YOLO", (".txt",), yolo.read, from_labelling_tool=True, per_photo=True, variants=yolo.VARIANTS),
    Layout("imagenet", "ImageNet", (".txt",), lists.read_imagenet),
    Layout("imagenet", "Tiny ImageNet", (".txt",), lists.read_tiny_imagenet),
    Layout("table", "RetinaNet", (".csv",), lists.read_retinanet),
    Layout("table", "JSON records", (".json", ".jsonl", ".ndjson"), tables.read_records, takes_columns=True),
    Layout("table", "workbook", (".xlsx",), tables.read_workbook, takes_columns=True),
    TABLE,
)
"""The layouts are tried in this order, so the specific ones come before the general ones."""
LAYOUT_KEYS = (FOLDERS, *sorted({key for layout in LAYOUTS for key in (layout.key, *layout.variants)}))
ANNOTATION_SUFFIXES = {*other_tools.SUFFIXES, *(suffix for layout in LAYOUTS for suffix in layout.suffixes)}


class AnnotationFile(NamedTuple):
    """An annotation file that has been read. `Document` describes the last two fields."""

    layout: Layout
    path: Path
    annotations: list[Annotation]
    unread_fields: Collection[str] = ()
    companions: Collection[Path] = ()

    @property
    def location(self) -> Path:
        """The path that a user passes to get these labels: the file, or its folder if each photo has its own file."""
        return self.path.parent if self.layout.per_photo else self.path

    @property
    def is_headed_as_labels(self) -> bool:
        """Whether the file is a table whose header says which column has the labels."""
        return isinstance(self.annotations, tables.TableAnnotations) and self.annotations.is_headed_as_labels

    @property
    def other_content(self) -> str | None:
        """What the file has in the place of labels, if it is a table of something else, such as captions."""
        return self.annotations.other_content if isinstance(self.annotations, tables.TableAnnotations) else None

    def reference_to(self, annotation: Annotation) -> PhotoReference:
        """Return what is needed to look up the photo of one of this file's annotations."""
        return PhotoReference(self.path.parent, annotation.photo)


def checked_layout(layout: object) -> str:
    """Validate the user's name of a layout. Raises SettingsError."""
    key = re.sub(r"[\s_]+", "-", str(layout).strip().lower())
    if key not in LAYOUT_KEYS:
        raise SettingsError(f"The layout {layout} is unknown. Use one of: {', '.join(LAYOUT_KEYS)}.")
    return key


def read_annotation_file(document: Document) -> AnnotationFile:
    """Read a file in whichever layout it has. Raises DataError if it is damaged or its layout is unknown."""
    try:
        file = _read_with_first_layout(document)
    except DataError:
        other_tools.refuse_other_tool(document)
        raise
    choices = document.context.choices
    if choices.columns and not file.layout.takes_columns:
        raise DataError(
            f"{file.path} is in the layout {file.layout.name}, which has no columns. Leave {as_option('columns')} out."
        )
    refuse_unread_geometry(file, choices)
    return file


def refuse_unread_geometry(file: AnnotationFile, choices: Choices) -> None:
    """Refuse a file with an unread field that may turn its boxes, or that may be a box where none was read."""
    if choices.layout:
        return
    has_boxes = any(annotation.rectangle for annotation in file.annotations)
    if fields := sorted(filter((ROTATION_FIELD if has_boxes else SHAPE_FIELD).fullmatch, file.unread_fields)):
        effect = "turn its boxes" if has_boxes else "be a box"
        instead = "the boxes as they are" if has_boxes else "the whole photos"
        raise DataError(
            f"{file.path} has the field {fields[0]}, which may {effect} but is not read. Export upright boxes or "
            f"polygons as COCO. To use {instead}, add {as_option('layout', file.layout.key)}."
        )


def _read_with_first_layout(document: Document) -> AnnotationFile:
    chosen = document.context.choices.layout
    for layout in LAYOUTS:
        if document.suffix not in layout.suffixes or chosen not in (None, layout.key, *layout.variants):
            continue
        try:
            annotations = layout.read(document)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            # The readers do not validate the structure of a file. They fail with one of these errors if it is wrong.
            cause = f"{error} is missing" if isinstance(error, KeyError) else one_line(error, 100)
            raise DataError(f"{document.path} is damaged ({layout.name}: {cause}). Export it again.") from error
        except MemoryError:
            raise MemoryError(f"{document.path} is too large to read") from None
        if isinstance(annotations, tables.TableAnnotations):
            document.unread_fields.update(annotations.unread_columns)
        if annotations is not None:
            return AnnotationFile(layout, document.path, annotations, document.unread_fields, document.companions)
    if chosen:
        raise UnknownLayoutError(f"{document.path} is not in the layout {chosen}. Leave {as_option('layout')} out.")
    raise UnknownLayoutError(
        f"{document.path} is not in a layout that evergrow reads. Export the labels as COCO, Pascal VOC or YOLO, "
        "or as a CSV file with the header path,label."
    )
