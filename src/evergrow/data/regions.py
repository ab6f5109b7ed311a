"""Which parts of each photo are looked at: one box, the cells of a grid, or the boxes that a detector found."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from evergrow.data.formats.document import Context, Document
from evergrow.data.formats.finding import exports_among
from evergrow.data.formats.layouts import read_export
from evergrow.data.formats.marks import Mark
from evergrow.data.formats.photos import Photos, by_name
from evergrow.data.formats.pictures import pictures_of
from evergrow.data.images.decode import ImageSource
from evergrow.data.images.frames import Frame
from evergrow.data.images.parts import WHOLE, Box, parts_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.files import Files, packed_files
from evergrow.data.sources.opening import existing
from evergrow.data.sources.unlabelled import Window, checked_period, listed, open_unlabelled
from evergrow.errors import DataError, SettingsError, counted, option, some
from evergrow.utils.files import path_from
from evergrow.utils.notices import warn


@dataclass(frozen=True)
class RegionSpec:
    cells: Sequence[Box] = ()
    """Every photo has these parts."""
    file: Path | None = None
    """Or this file says which each has."""

    @classmethod
    def asked(cls, box: Any = None, grid: Any = None, boxes: Any = None) -> Self:
        """`Classifier.predict` describes the arguments. Raises SettingsError."""
        if boxes is not None and not (box is None and grid is None):
            raise SettingsError(
                f"{option('boxes')} gives the parts, so leave {option('box')} and {option('grid')} out."
            )
        if boxes is not None:
            return cls(file=path_from("boxes", boxes))
        whole = WHOLE if box is None else Box.given(box)
        return cls(whole.cells(grid) if grid is not None else [] if box is None else [whole])

    def windows(self, images: Any, size: int, every: float) -> Iterable["Window | Parts"]:
        """Do as `open_unlabelled` does, with each photo replaced by its parts."""
        if self.file:
            return [_detected(self.file, listed(images))]
        return map(self.divided, open_unlabelled(images, size, checked_period(every)))

    def of(self, images: LabelledImages) -> LabelledImages:
        """Put the one box in the place of each photo."""
        return replace(images, fetch=lambda row: parts_of(images.fetch(row), self.cells)[0]) if self.cells else images

    def divided(self, window: Window) -> "Window | Parts":
        if not self.cells:
            return window
        rows = [(index, at) for index in range(window.start, len(window)) for at in range(len(self.cells))]
        return Parts(rows, lambda index: parts_of(window[index], self.cells), window.start * len(self.cells))


class Parts:
    """A window of parts. Each row is a photo's index, and a place among that photo's parts."""

    def __init__(
        self, rows: Sequence[tuple[int, int]], parts: Callable[[int], Sequence[ImageSource]], start: int = 0
    ) -> None:
        self._rows, self._parts, self.start = rows, lru_cache(64)(parts), start

    def __len__(self) -> int:
        return self.start + len(self._rows)

    def __getitem__(self, index: int) -> ImageSource:
        photo, at = self._rows[index - self.start]
        return self._parts(photo)[at]


def _detected(file: Path, photos: Window) -> Parts:
    places = [photos.place(index) for index in range(len(photos))]
    if None in places or any(isinstance(image, Frame) for image in photos.images):
        raise DataError(f"{option('boxes')} finds a photo's boxes by its name, so give the photos as image files.")
    paths = [Path(str(place)) for place in places]
    marks = _marks_by_photo(file, Photos(lambda: list(dict.fromkeys(paths))))
    if without := [path for path in paths if path not in marks]:
        warn("%s has no box for %s: %s.", file, counted(len(without), "photo"), some(without, 3))
    rows = [(index, at) for index, path in enumerate(paths) for at in range(len(marks.get(path, ())))]
    return Parts(rows, lambda index: pictures_of(photos[index], marks[paths[index]]))


def _marks_by_photo(file: Path, photos: Photos) -> dict[Path, list[Mark]]:
    files = packed_files(file) or Files()
    context = Context(files, photos, needs_labels=False)
    if files.is_folder(file):
        exports, doubts = exports_among(files.under(file), context)
        for error in (error for name, error in doubts.items() if photos.has_stem(name.stem)):
            raise error
    else:
        exports = [read_export(Document(file if files.is_file(file) else existing(file), context))]
    boxed = [
        (export.file.parent, mark)
        for export in exports
        for mark in export.marks
        if mark.region and not mark.region.is_empty
    ]
    paths, found = by_name({(folder, mark.photo) for folder, mark in boxed}, file, photos), defaultdict(list)
    for folder, mark in boxed:
        if path := paths[folder, mark.photo]:
            found[path].append(mark)
    if not found:
        raise DataError(
            f"{file} has no box for any of these photos. Give COCO's JSON, a folder of YOLO's text files, "
            "or a CSV file with the header path,xmin,ymin,xmax,ymax."
        )
    return dict(found)
