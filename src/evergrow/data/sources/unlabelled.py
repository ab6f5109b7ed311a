"""Images that come without labels of their own."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from evergrow.data.formats.tables import PATH
from evergrow.data.images.decode import ImageSource, is_tensor, path_of, place_of, snapshot, warn_anew
from evergrow.data.images.formats import ImageBytes, has_image_suffix, holds_image
from evergrow.data.images.frames import VIDEO_SUFFIXES
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.files import Files, PackedFiles, packed_files
from evergrow.data.sources.layout import other_files, warn_of_other_files
from evergrow.data.sources.opening import existing
from evergrow.data.sources.pairs import ORIGIN
from evergrow.errors import DataError, SettingsError, option, some
from evergrow.utils.extras import require_extra


@dataclass(frozen=True)
class _Packed:
    """An image in an archive, which is read only when it is needed."""

    files: PackedFiles
    path: Path


@dataclass(frozen=True)
class Window:
    """The images from `start` on, under their numbers among all."""

    images: Sequence[ImageSource | _Packed]
    start: int = 0

    def __len__(self) -> int:
        return self.start + len(self.images)

    def __getitem__(self, index: int) -> ImageSource:
        image = self.images[index - self.start]
        return image.files.source(image.path) if isinstance(image, _Packed) else image

    def place(self, index: int) -> str | None:
        image = self.images[index - self.start]
        return str(image.path) if isinstance(image, _Packed) else place_of(image)


def open_unlabelled(images: Any, size: int, every: float | None = None) -> Iterable[Window]:
    """Open one image or many, with each folder or archive replaced by the images under it.

    A list is one window. A path that gives no image stays in it, to be reported in its turn, unless no path gives any.
    Anything else may be endless or reuse its buffer, so it is read as it is needed, `size` images at a time.
    A video is replaced by a frame for `every` so many seconds, or without that by the frames that are best to learn.
    """
    warn_anew()
    if isinstance(images, Window):
        return [images]
    if hasattr(images, "iloc") and hasattr(images, "columns"):  # of pandas
        images = _paths_in(images)
    if _is_one(images):
        images = [images]
    if not (isinstance(images, list | tuple | np.ndarray) or is_tensor(images)):
        return _windows(_unfolded(map(snapshot, images), every), size)
    if isinstance(images, list | tuple) and any(map(is_video, images)):
        return _windows(_unfolded(images, every), size)
    found = list(_unfolded(images, every))
    if found and all((path := path_of(image)) is not None and not Path(path).is_file() for image in found):
        if len(found) == 1:
            existing(str(found[0]))
        names = (file.name for image in found for file in Files().within(Path(str(image))))
        if others := other_files(names):
            raise DataError(f"{some(found)} holds only {others}")
        raise DataError(f"There are no images at {some(found)}. Name image files, or folders that hold some.")
    return [Window(found)]


def listed(images: Any) -> Window:
    """Do as `open_unlabelled` does, all at once."""
    return Window([image for window in open_unlabelled(images, 1000) for image in window.images])


def all_of(images: Any, label: object) -> LabelledImages:
    """Open one image or many as `open_unlabelled` does, all of them under one label."""
    if not (found := listed(images)):
        raise DataError("No image is given. Name image files, or folders that hold some.")
    paths = [path for each in (images if isinstance(images, list | tuple) else [images]) if (path := path_of(each))]
    return LabelledImages.of(some(paths, 1) or ORIGIN, [label], [0] * len(found), found.__getitem__)


def is_video(image: object) -> bool:
    return bool((path := path_of(image)) and path.lower().endswith(VIDEO_SUFFIXES) and Files().is_file(Path(path)))


def checked_period(every: object) -> float:
    if not (isinstance(every, Real) and 0 <= float(every) < math.inf):
        raise SettingsError(f"{option('every')} cannot be {every!r}. Give seconds, or 0 for every frame.")
    return float(every)


def _is_one(images: Any) -> bool:
    if isinstance(images, np.ndarray) or is_tensor(images):
        if isinstance(images, np.ndarray) and images.ndim == 1 and images.dtype.kind in "OU":  # of paths, say
            return False
        return images.ndim < 3 or (images.ndim == 3 and (images.shape[2] <= 4 or images.shape[0] == 3))
    single = str | bytes | bytearray | memoryview | Image.Image | ImageBytes
    return isinstance(images, single) or hasattr(images, "read") or not isinstance(images, Iterable)


def _paths_in(frame: Any) -> list[Any]:
    headings = [name for name in frame.columns if PATH.headings.fullmatch(str(name).lower())] or list(frame.columns)
    if len(headings) != 1:
        raise DataError(f"The table has the columns {some(headings)}. Give the one with the images, as table[name].")
    return list(frame[headings[0]])


def _unfolded(images: Iterable[Any], every: float | None) -> Iterator[ImageSource | _Packed]:
    for image in images:
        if (path := path_of(image)) and is_video(path):
            require_extra("data", "Reading video")
            from evergrow.data.video import decoding

            yield from decoding.most_varied(path) if every is None else decoding.frames_of(path, every)
        else:
            yield from (path and _inside(Path(path))) or [image]


def _inside(path: Path) -> Sequence[str | _Packed]:
    """Give the images in a folder, or in an archive."""
    files = (packed := packed_files(path)) or Files()
    if packed and packed.is_file(path):
        return [_Packed(packed, path)]
    every = files.under(path) if files.is_folder(path) else []
    if found := [file for file in every if has_image_suffix(file.name) or holds_image(files.source(file))]:
        warn_of_other_files([file.name for file in every])
    return [_Packed(packed, file) if packed else str(file) for file in found]


def _windows(images: Iterator[ImageSource | _Packed], size: int) -> Iterator[Window]:
    start = 0
    while window := list(islice(images, size)):
        yield Window(window, start)
        start += len(window)
