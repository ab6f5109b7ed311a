"""Combining annotation files into labelled images, each of which is a whole photo or a region of one."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path

from evergrow.data.class_names import UNLABELLED_NAME, RequestedClasses, class_name, clean_name
from evergrow.data.formats.annotations import Annotation
from evergrow.data.formats.document import Context
from evergrow.data.formats.layouts import AnnotationFile
from evergrow.data.formats.photo_lookup import PhotoReference, find_photos
from evergrow.data.formats.screening import Entry, screened
from evergrow.data.images.boxes import MARGIN, Box, regions_of
from evergrow.data.images.decoding import stored_shape
from evergrow.data.images.formats import ImageBytes, has_video_suffix
from evergrow.data.images.inputs import ImageSource, name_of
from evergrow.data.labelled import LabelledImages, Provenance
from evergrow.data.sources.videos import is_video, video_frames
from evergrow.errors import DataError, ImageError, as_option, counted, first_few
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)

MISSING_VALUE = re.compile(r"#(N/[A-Z]|NV|[A-Z/0\xa1\xbf]+[!?])|Err:\d+|<?NA>?|[Nn]/[Aa]|NaN|nan|null|NULL")
"""What spreadsheets and data frames write for an error or an empty cell. `none` is not here: it is often a class."""
WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)([.,]0+)?")
MAX_SUGGESTED_CLASSES = 50
"""A message only spells out a list of classes to pass if the list is at most this long."""
SAMPLE_PHOTOS = 20
"""The number of photos whose proportions are compared with those that the annotations state."""

_ByPhoto = dict[PhotoReference, list[Annotation]]


@dataclass(frozen=True)
class AnnotationSet:
    """One or more annotation files that are read together as one data set."""

    files: Sequence[AnnotationFile]
    origin: Path
    """The folder or file that the user gave."""
    context: Context

    @property
    def location(self) -> Path:
        """The most specific path that covers all the files, for messages."""
        locations = {file.location for file in self.files}
        return locations.pop() if len(locations) == 1 else self.origin

    @cached_property
    def companions(self) -> list[Path]:
        """The other files that the readers have used, such as a list of class names."""
        return sorted({companion for file in self.files for companion in file.companions})

    @cached_property
    def provenance(self) -> Provenance:
        unread_fields = sorted({name for file in self.files for name in file.unread_fields})
        layout = self.context.choices.layout or self.files[0].layout.key
        return Provenance(layout, [*self.companions, *(file.path for file in self.files)], unread_fields)

    @property
    def entries(self) -> list[Entry]:
        """Every annotation, together with its file."""
        return [(file, annotation) for file in self.files for annotation in file.annotations]

    @cached_property
    def photo_paths(self) -> dict[PhotoReference, Path]:
        """The path of each photo. This is computed late, so the class names can be read even without the photos."""
        references = dict.fromkeys(file.reference_to(annotation) for file, annotation in self.entries)
        return find_photos(references, self.location, self.context.files, self.context.photos)

    def labelled_images(self, expected: Collection[str]) -> LabelledImages:
        """Return one image per annotation, or several frames for a video.

        `expected` holds the classes that were requested or are already known.
        """
        by_photo = self._usable_annotations(expected)
        self._log_summary(by_photo)
        frames = {
            reference: self._frames_of(reference, by_photo[reference])
            for reference in by_photo
            if has_video_suffix(reference.text)
        }
        for reference in frames:
            by_photo[reference] *= len(frames[reference])
        rows = [(reference, position) for reference in by_photo for position in range(len(by_photo[reference]))]
        labels = [str(by_photo[reference][position].label) for reference, position in rows]

        @cache
        def checked_paths() -> dict[PhotoReference, Path]:
            self._refuse_conflicting_references(by_photo)
            self._warn_of_other_proportions(by_photo)
            return self.photo_paths

        # With the cache, the regions of one photo share one source object, and so the photo is decoded only once.
        @lru_cache(2)
        def images_of(reference: PhotoReference) -> list[ImageSource]:
            photo = self.context.files.source(checked_paths()[reference])
            return annotated_images(photo, by_photo[reference])

        def fetch(row: int) -> ImageSource:
            reference, position = rows[row]
            return (frames.get(reference) or images_of(reference))[position]

        return replace(LabelledImages.by_label(str(self.origin), labels, fetch), provenance=self.provenance)

    def _frames_of(self, reference: PhotoReference, annotations: Sequence[Annotation]) -> list[ImageSource]:
        """Return the frames to learn from a video that the file lists. Raises DataError."""
        path = self.photo_paths[reference]
        if annotations[0].rectangle:
            raise DataError(f"{self.location} has a box for the video {path}. Label frames that are saved as photos.")
        if not is_video(path):
            raise DataError(f"{self.location} lists the video {path}, which is not a file on disk. Put it there.")
        return list(video_frames(str(path), every=None))

    def _usable_annotations(self, expected: Collection[str]) -> _ByPhoto:
        """Group the annotations by photo, with class names as their labels. Duplicates count once."""
        entries = screened(self.entries, self.location, self.context.choices, expected)
        class_by_label = _classes_by_label((annotation.label for _, annotation in entries), expected)

        # Each photo's annotations are keyed so that it can have many boxes, but only one label as a whole.
        by_photo: dict[PhotoReference, dict[object, Annotation]] = defaultdict(dict)
        conflicts: dict[PhotoReference, str] = {}
        skipped = []
        for file, annotation in self._prefer_boxes(entries):
            rectangle = annotation.rectangle
            if annotation.label not in class_by_label or (rectangle and rectangle.is_empty):
                skipped.append(annotation)
                continue
            annotation = annotation._replace(label=class_by_label[annotation.label])
            reference = file.reference_to(annotation)
            key = (rectangle, annotation.label) if rectangle else None
            earlier = by_photo[reference].setdefault(key, annotation)
            if earlier.label != annotation.label:
                conflicts[reference] = _describe_conflict(file.path, annotation, earlier)

        usable = {
            reference: list(annotations.values())
            for reference, annotations in by_photo.items()
            if reference not in conflicts
        }
        if conflicts:
            _report_conflicts(conflicts, usable, expected)
        if not usable:
            raise DataError(f"{self.location} lists no images with a label. Give each photo one.")
        self._warn_of_empty_boxes([annotation for annotation in skipped if annotation.label in class_by_label])
        self._warn_of_unlabelled([annotation for annotation in skipped if annotation.label not in class_by_label])
        return usable

    def _prefer_boxes(self, entries: list[Entry]) -> list[Entry]:
        """If there are any boxes, leave out the labels of whole photos, with a warning."""
        if not any(annotation.rectangle for _, annotation in entries):
            return entries
        kept = [(file, annotation) for file, annotation in entries if annotation.rectangle or not annotation.label]
        if len(kept) < len(entries):
            dropped = counted(len(entries) - len(kept), "label")
            warn("Only the boxes of %s are used, and not its %s of whole photos.", self.location, dropped)
        return kept

    def _warn_of_empty_boxes(self, annotations: Sequence[Annotation]) -> None:
        if annotations:
            photos = first_few([annotation.photo for annotation in annotations], 3)
            warn("Skipped %s of %s that have no area, in %s.", counted(len(annotations), "box"), self.location, photos)

    def _warn_of_unlabelled(self, annotations: Sequence[Annotation]) -> None:
        if not annotations:
            return
        if len(self.files) == 1 and all(annotation.line for annotation in annotations):
            count = counted(len(annotations), "row")
            examples = "line " + first_few([annotation.line for annotation in annotations])
        else:
            count = counted(len(annotations), "item")
            examples = first_few([annotation.photo for annotation in annotations], 3)
        message = f"Skipped {count} of {self.location} without a label to learn: {examples}."
        placeholders = {annotation.label for annotation in annotations if annotation.label and annotation.label.strip()}
        if placeholders:
            message += f" No class can be called {first_few(sorted(placeholders))}."
        warn(message)

    def _warn_of_other_proportions(self, by_photo: _ByPhoto) -> None:
        """Warn if the photos may not be those that the boxes were drawn on. Only the first few are opened."""
        for reference in islice(by_photo, SAMPLE_PHOTOS):
            rectangle = by_photo[reference][0].rectangle
            path = self.photo_paths[reference]
            with suppress(ImageError):  # an unreadable photo is reported when it is decoded
                if rectangle and rectangle.is_for_other_proportions(stored_shape(self.context.files.source(path))[0]):
                    warn(
                        "%s has other proportions than %s states, so its boxes are stretched to fit. "
                        "The report of a dry run shows whether that is right.",
                        path,
                        self.location,
                    )
                    return

    def _log_summary(self, by_photo: _ByPhoto) -> None:
        summary = counted(len(by_photo), "photo")
        box_count = sum(1 for annotations in by_photo.values() for annotation in annotations if annotation.rectangle)
        if box_count:
            summary = f"{counted(box_count, 'box')} in {summary}"
        log.info("Found labels for %s in %s (%s).", summary, self.location, self.files[0].layout.name)
        if self.companions:
            log.info("The class names or splits are from %s.", first_few(self.companions))
        if fields := self.provenance.unread_fields:
            log.info("These fields are not read: %s.", first_few(fields, 10))

    def _refuse_conflicting_references(self, by_photo: _ByPhoto) -> None:
        """Refuse two references with different labels that lead to the same photo.

        That happens when two different photos with the same name were uploaded to Label Studio.
        """

        def labels_of(reference: PhotoReference) -> set[object]:
            return {(annotation.label, annotation.rectangle) for annotation in by_photo[reference]}

        first_reference_by_path: dict[Path, PhotoReference] = {}
        for reference in by_photo:
            path = self.photo_paths[reference]
            first = first_reference_by_path.setdefault(path, reference)
            if first is not reference and labels_of(first) != labels_of(reference):
                raise DataError(
                    f"{self.location} has different labels for {first.text} and {reference.text}, "
                    f"and both can only be {path}. Keep one, or put both photos there under those names."
                )


def annotated_images(photo: ImageSource, annotations: Sequence[Annotation]) -> list[ImageSource]:
    """Return one image for each of a photo's annotations, either all of which have a box or none of which has.

    Nothing is raised here. If the photo is unreadable or a box does not fit it, the image fails when it is decoded, and
    is reported with the other unreadable images.
    """
    if not annotations[0].rectangle:
        return [photo] * len(annotations)
    try:
        stored_size, transpose = stored_shape(photo)
    except ImageError:
        return [photo] * len(annotations)

    boxes: dict[int, Box] = {}
    images: dict[int, ImageSource] = {}
    rectangles = [annotation.rectangle for annotation in annotations if annotation.rectangle]
    for index, rectangle in enumerate(rectangles):
        try:
            boxes[index] = rectangle.to_box(stored_size, transpose)
        except ValueError as error:
            images[index] = ImageBytes(name_of(photo, 0), b"", fault=str(error))
    margin = MARGIN if annotations[0].needs_margin else 0
    scores = [annotations[index].score for index in boxes]
    images.update(zip(boxes, regions_of(photo, list(boxes.values()), margin, scores), strict=True))
    return [images[index] for index in range(len(rectangles))]


def _describe_conflict(file: Path, annotation: Annotation, earlier: Annotation) -> str:
    where = f"Line {annotation.line} of {file}" if annotation.line else str(file)
    other = "also" if earlier.line == annotation.line else "an earlier one"
    return f"{where} calls {annotation.photo} {annotation.label}, and {other} {earlier.label}."


def _report_conflicts(conflicts: dict[PhotoReference, str], usable: _ByPhoto, expected: Collection[str]) -> None:
    """Refuse photos that have several labels. If the user has named the classes, only warn that they are left out."""
    if isinstance(expected, RequestedClasses):
        photos = [reference.text for reference in conflicts]
        warn("Left out %s with several labels: %s.", counted(len(photos), "photo"), first_few(photos, 3))
        return
    message, *others = conflicts.values()
    if others:
        message += f" The same goes for {counted(len(others), 'more photo')}."
    message += " Keep one label for each."
    classes = {str(annotation.label) for annotations in usable.values() for annotation in annotations}
    if 0 < len(classes) <= MAX_SUGGESTED_CLASSES:
        message += f" To learn without such photos, add {as_option('classes', sorted(classes))}."
    raise DataError(message)


def _classes_by_label(labels: Iterable[str | None], expected: Collection[str]) -> dict[str | None, str]:
    """Map each label to its class name. Labels such as `NaN` and `unlabeled` are left out, unless they are expected."""
    classes: dict[str | None, str] = {}
    for label in set(labels):
        text = clean_name(label or "")
        means_no_class = MISSING_VALUE.fullmatch(text) or UNLABELLED_NAME.fullmatch(text)
        if text and (text in expected or not means_no_class):
            classes[label] = class_name(text)

    # A numeric column with an empty cell is often saved as 0.0, 1.0 and so on, which stand for the classes 0 and 1.
    expected_by_number = {_whole_number(name): name for name in expected}
    all_are_numbers = all(_whole_number(name) is not None for name in classes.values())
    for label, name in classes.items():
        number = _whole_number(name)
        if number is None or name in expected:
            continue
        if number in expected_by_number:
            classes[label] = expected_by_number[number]
        elif all_are_numbers:
            classes[label] = number
    return classes


def _whole_number(name: str) -> str | None:
    """Return "3" for a name such as "3" or "3.0", and None for a name that is not a whole number."""
    match = WHOLE_NUMBER.fullmatch(name)
    return match[1] if match else None
