"""Deciding which annotations count, whatever their layout.

A reader records everything that could change the meaning of a label, such as its split, its confidence or its
annotator. This module acts on those facts. Each annotation that it drops is counted in a warning, and it refuses what
could be meant in two ways.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from evergrow.data.class_names import RequestedClasses
from evergrow.data.formats.annotations import Annotation
from evergrow.data.formats.document import Choices
from evergrow.data.formats.layouts import AnnotationFile
from evergrow.errors import DataError, as_option, counted, first_few
from evergrow.utils.reporting import warn

Entry = tuple[AnnotationFile, Annotation]

SPLITS_BY_PURPOSE = {"train": ("train",), "test": ("test", "val")}
"""For each purpose of the data, the splits that can serve it, by preference."""
LABEL_SEPARATOR = re.compile(r"\s*[,;|+&/\s]\s*")
MIN_SAME_OBJECT_IOU = 0.5
"""Boxes of two annotators show the same object if their intersection over union is at least this."""
MAX_SHARE_OF_FAR_BOXES = 0.2
"""A few objects may reach far out of their photos. If more do, the coordinates are probably misread."""


def screened(entries: Sequence[Entry], location: Path, choices: Choices, expected: Collection[str]) -> list[Entry]:
    """Return the entries that count. Raises DataError if the file at `location` is ambiguous."""
    kept = screened_boxes(entries, location, choices)
    if doubts := [annotation.score for _, annotation in kept if annotation.score is not None and annotation.score < 1]:
        warn("%s has confidences as low as %g, so it may hold a model's guesses. All are used.", location, min(doubts))
    if kept and not choices.layout:
        _refuse_joined_labels(kept, location, expected)
    return _with_annotators_merged(kept, location)


def screened_boxes(entries: Sequence[Entry], location: Path, choices: Choices) -> list[Entry]:
    """Apply the rules that do not concern the labels. They also hold for a detector's boxes."""
    wanted_split = _split_to_use(entries, choices.purpose)
    kept = []
    left_out = Counter[str]()
    for file, annotation in entries:
        if reason := _reason_to_leave_out(annotation, wanted_split):
            left_out[reason] += 1
        else:
            kept.append((file, annotation))
    noun = "row" if all(annotation.line and not file.layout.per_photo for file, annotation in entries) else "item"
    for reason, count in left_out.items():
        warn("Left out %s of %s: %s.", counted(count, noun), location, reason)
    if not choices.layout:
        _refuse_far_boxes(kept, location)
    return kept


def _split_to_use(entries: Sequence[Entry], purpose: str | None) -> str | None:
    """Return the one split to use, or None to use all. An annotation without a split counts as training data."""
    present = {annotation.split or "train" for _, annotation in entries}
    return next((split for split in SPLITS_BY_PURPOSE.get(purpose or "", ()) if split in present), None)


def _reason_to_leave_out(annotation: Annotation, wanted_split: str | None) -> str | None:
    split = annotation.split or "train"
    if wanted_split and split != wanted_split:
        return f"in the split {split}. Only the split {wanted_split} is used"
    if annotation.score == 0:
        return "with a confidence of 0, which means that the label does not apply"
    return annotation.left_out


def _refuse_far_boxes(entries: Sequence[Entry], location: Path) -> None:
    rectangles = [annotation.rectangle for _, annotation in entries if annotation.rectangle]
    far_count = sum(rectangle.share_outside > 0.5 for rectangle in rectangles)
    if far_count > MAX_SHARE_OF_FAR_BOXES * len(rectangles):
        raise DataError(
            f"In {location}, {far_count:,} of {counted(len(rectangles), 'box')} lie mostly outside their photos, so "
            "their numbers may mean something else. Check the export. To cut them off at the photos' edges, "
            f"add {as_option('layout', entries[0][0].layout.key)}."
        )


def _refuse_joined_labels(entries: Sequence[Entry], location: Path, expected: Collection[str]) -> None:
    """Refuse a table with a label such as `apple bean` beside the labels `apple` and `bean`."""
    layout = entries[0][0].layout
    if layout.from_labelling_tool or isinstance(expected, RequestedClasses):
        return
    labels = {annotation.label for _, annotation in entries if annotation.label}
    joined = []
    for label in sorted(labels.difference(expected)):
        parts = set(LABEL_SEPARATOR.split(label))
        if len(parts) > 1 and parts <= labels:
            joined.append(label)
    if joined:
        cells = first_few([repr(cell) for cell in joined], 3)
        raise DataError(
            f"{location} gives some photos several labels in one cell: {cells}. A photo can have only one class. "
            f"To learn without those photos, add {as_option('classes', sorted(labels.difference(joined)))}. "
            f"If each cell names a single class, add {as_option('layout', layout.key)}."
        )


def _with_annotators_merged(entries: Sequence[Entry], location: Path) -> list[Entry]:
    """Keep one box for an object that several annotators have marked. Raises DataError if their labels differ."""
    earlier_by_photo = defaultdict[str, list[Annotation]](list)
    kept = []
    for file, annotation in entries:
        if annotation.annotator is not None and annotation.rectangle:
            twin = _twin_of(annotation, earlier_by_photo[annotation.photo])
            if twin and twin.label != annotation.label:
                raise DataError(
                    f"In {location}, two annotations of {annotation.photo} disagree: one calls the box at "
                    f"{annotation.rectangle} {annotation.label}, and the other calls it {twin.label}. "
                    "Correct one of them or mark one as the ground truth, and export the labels again."
                )
            if twin:
                continue
            earlier_by_photo[annotation.photo].append(annotation)
        kept.append((file, annotation))
    return kept


def _twin_of(annotation: Annotation, others: Sequence[Annotation]) -> Annotation | None:
    """Return another annotator's box around the same object. Among several, one with the same label is preferred."""
    assert annotation.rectangle
    twins = [
        other
        for other in others
        if other.annotator != annotation.annotator
        and other.rectangle
        and annotation.rectangle.iou(other.rectangle) >= MIN_SAME_OBJECT_IOU
    ]
    return max(twins, key=lambda twin: twin.label == annotation.label, default=None)
