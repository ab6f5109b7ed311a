"""Choosing the regions of each photo to classify: one box, the cells of a grid, or a detector's boxes."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from evergrow.data.formats.annotation_set import annotated_images
from evergrow.data.formats.annotations import Annotation
from evergrow.data.formats.discovery import read_annotation_files
from evergrow.data.formats.document import NO_CHOICES, Choices, Context, Document
from evergrow.data.formats.layouts import AnnotationFile, read_annotation_file
from evergrow.data.formats.photo_lookup import PhotoIndex, find_by_name
from evergrow.data.formats.screening import screened_boxes
from evergrow.data.images.boxes import WHOLE, Box, Region, regions_of, whole_photo
from evergrow.data.images.inputs import ImageSource, name_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.files import Files, open_enclosing_archive
from evergrow.data.sources.opening import existing_path, parse_choices
from evergrow.data.sources.unlabelled import Window, checked_period, list_photos, open_unlabelled
from evergrow.errors import DataError, SettingsError, as_option, counted, first_few
from evergrow.utils.files import path_from
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)

MIN_DETECTOR_SCORE = 0.2
"""Detectors also write boxes that are almost certainly wrong. This is the usual threshold for MegaDetector 5."""


class RegionWindow:
    """A `Window` of regions instead of whole photos. The regions are created when they are first indexed.

    Each of `rows` is a pair: a photo's index, and a position in the list `regions_of_photo(index)`.
    """

    def __init__(
        self, rows: Sequence[tuple[int, int]], regions_of_photo: Callable[[int], Sequence[ImageSource]], start: int = 0
    ) -> None:
        self._rows = rows
        # With the cache, the regions of one photo share one source object, and so the photo is decoded only once.
        self._regions_of_photo = lru_cache(64)(regions_of_photo)
        self.start = start

    def __len__(self) -> int:
        return self.start + len(self._rows)

    def __getitem__(self, index: int) -> ImageSource:
        photo_index, position = self._rows[index - self.start]
        return self._regions_of_photo(photo_index)[position]


@dataclass(frozen=True)
class RegionSpec:
    """The regions that the user asked for. With neither field set, each photo is used whole."""

    cells: Sequence[Box] = ()
    """Boxes that are the same for every photo."""
    file: Path | None = None
    """An annotation file, or a folder of them, that lists each photo's boxes."""
    choices: Choices = NO_CHOICES
    """How to read that file."""

    @classmethod
    def parse(cls, box: Any = None, grid: Any = None, boxes: Any = None, layout: Any = None) -> Self:
        """Interpret the arguments that `Classifier.predict` describes. Raises SettingsError."""
        if boxes is not None:
            if box is not None or grid is not None:
                raise SettingsError(
                    f"{as_option('boxes')} gives the regions, so leave {as_option('box')} and {as_option('grid')} out."
                )
            return cls(file=path_from("boxes", boxes), choices=parse_choices(layout=layout))
        if layout is not None:
            raise SettingsError(f"{as_option('layout')} describes {as_option('boxes')}. Add that, or leave it out.")
        area = WHOLE if box is None else Box.parse(box)
        if grid is not None:
            return cls(area.cells(grid))
        return cls([] if box is None else [area])

    def windows(
        self, images: Any, size: int, every: float, min_score: float | None = None
    ) -> Iterable[Window | RegionWindow]:
        """Open images as `open_unlabelled` does, and replace each photo with its regions.

        `min_score` is the score that a box in the file needs, if it has one.
        """
        if self.file:
            photos = list_photos(images, "given boxes by a file")
            return [_regions_from_file(self.file, self.choices, photos, min_score)]
        return map(self.divided, open_unlabelled(images, size, checked_period(every)))

    def crop_labelled(self, images: LabelledImages) -> LabelledImages:
        """Crop each labelled photo to the box, if there is one. Callers never pass a grid or a file of boxes here."""
        if not self.cells:
            return images
        return replace(images, fetch=lambda row: regions_of(images.fetch(row), self.cells)[0])

    def divided(self, window: Window) -> Window | RegionWindow:
        """Replace each photo in a window with one region per cell."""
        if not self.cells:
            return window
        rows = [(index, cell) for index in range(window.start, len(window)) for cell in range(len(self.cells))]
        return RegionWindow(rows, lambda index: regions_of(window[index], self.cells), window.start * len(self.cells))


def has_boxes(images: LabelledImages) -> bool:
    return any(isinstance(images[index], Region) for index in range(len(images)))


def group_by_photo(boxes: LabelledImages) -> tuple[LabelledImages, list[list[int]]]:
    """Return the photos that some boxes are in, and for each photo the indices of its boxes.

    An invalid box is an unreadable image, and not a `Region`. It is returned in place of its photo, so that decoding
    reports its error.
    """
    indices_by_name = defaultdict(list)
    representatives = {}
    for index in range(len(boxes)):
        image = boxes[index]
        name = name_of(whole_photo(image), index)
        indices_by_name[name].append(index)
        if name not in representatives or not isinstance(image, Region):
            representatives[name] = index
    photos = replace(boxes.subset(list(representatives.values())), fetch=lambda row: whole_photo(boxes.fetch(row)))
    return photos, list(indices_by_name.values())


def _regions_from_file(file: Path, choices: Choices, photos: Window, min_score: float | None) -> RegionWindow:
    """Replace each photo with the boxes that an annotation file lists for it."""
    locations = [photos.location(index) for index in range(len(photos))]
    if None in locations:
        raise DataError(f"{as_option('boxes')} finds a photo's boxes by its name, so give the photos as image files.")
    paths = [Path(str(location)) for location in locations]
    boxes = _boxes_by_photo(file, choices, PhotoIndex(lambda: list(dict.fromkeys(paths))))
    boxes = _without_low_scores(boxes, file, min_score)
    without_boxes = [path for path in paths if not boxes.get(path)]
    if without_boxes:
        warn("%s has no box for %s: %s.", file, counted(len(without_boxes), "photo"), first_few(without_boxes, 3))
    rows = [(index, position) for index, path in enumerate(paths) for position in range(len(boxes.get(path, ())))]
    return RegionWindow(rows, lambda index: annotated_images(photos[index], boxes[paths[index]]))


def _without_low_scores(
    boxes: dict[Path, list[Annotation]], file: Path, min_score: float | None
) -> dict[Path, list[Annotation]]:
    scores = [one.score for annotations in boxes.values() for one in annotations if one.score is not None]
    option = as_option("min_score")
    if min_score is not None and not scores:
        warn("%s has no scores, so %s does not apply.", file, option)
    threshold = MIN_DETECTOR_SCORE if min_score is None else min_score
    if skipped := sum(score < threshold for score in scores):
        log.info("Skipped %s with a score below %g. %s changes that.", counted(skipped, "box"), threshold, option)
    return {
        path: [one for one in annotations if one.score is None or one.score >= threshold]
        for path, annotations in boxes.items()
    }


def _boxes_by_photo(file: Path, choices: Choices, photos: PhotoIndex) -> dict[Path, list[Annotation]]:
    """Return the annotations with a non-empty box, for each photo that has any."""
    entries = [
        (annotation_file, annotation)
        for annotation_file in _read_box_files(file, choices, photos)
        for annotation in annotation_file.annotations
        if annotation.rectangle and not annotation.rectangle.is_empty
    ]
    boxes = [(one.reference_to(annotation), annotation) for one, annotation in screened_boxes(entries, file, choices)]
    paths = find_by_name({reference for reference, _ in boxes}, file, photos)
    boxes_by_photo = defaultdict(list)
    for reference, annotation in boxes:
        if path := paths[reference]:
            boxes_by_photo[path].append(annotation)
    if not boxes_by_photo:
        raise DataError(
            f"{file} has no box for any of these photos. Give COCO's or MegaDetector's JSON, "
            "a folder of YOLO's text files, or a CSV file with the header path,xmin,ymin,xmax,ymax."
        )
    return dict(boxes_by_photo)


def _read_box_files(path: Path, choices: Choices, photos: PhotoIndex) -> list[AnnotationFile]:
    """Read one annotation file, or all those under a folder."""
    files = open_enclosing_archive(path) or Files()
    context = Context(files, photos, choices, needs_labels=False)
    if not files.is_folder(path):
        file = path if files.is_file(path) else existing_path(path)
        return [read_annotation_file(Document(file, context))]
    annotation_files, unread = read_annotation_files(files.under(path), context)
    for file, error in unread.items():
        if photos.has_stem(file.stem):  # the file is named after a photo, so it was meant to hold that photo's boxes
            raise error
    return annotation_files
