"""Images that come without labels of their own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from evergrow.data.images.decode import ImageInput, is_tensor, path_of, snapshot, warn_anew
from evergrow.data.images.formats import Encoded
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.folders import images_under
from evergrow.data.sources.opening import existing
from evergrow.data.sources.pairs import ORIGIN
from evergrow.errors import DataError, some


@dataclass(frozen=True)
class Window:
    """The images from `start` on, under their numbers among all."""

    images: Sequence[ImageInput]
    start: int = 0

    def __len__(self) -> int:
        return self.start + len(self.images)

    def __getitem__(self, index: int) -> ImageInput:
        return self.images[index - self.start]


def open_unlabelled(images: Any, size: int) -> Iterable[Window]:
    """Open one image or many, with each folder replaced by the images under it.

    A list is one window. A path that gives no image stays in it, to be reported in its turn, unless no path gives any.
    Anything else may be endless or reuse its buffer, so it is read as it is needed, `size` images at a time.
    """
    warn_anew()
    if _is_one(images):
        images = [images]
    if not (isinstance(images, list | tuple | np.ndarray) or is_tensor(images)):
        return _windows(_unfolded(map(snapshot, images)), size)
    found = list(_unfolded(images))
    if found and all((path := path_of(image)) is not None and not Path(path).is_file() for image in found):
        if len(found) == 1:
            existing(str(found[0]))
        raise DataError(f"There are no images at {some(found)}. Name image files, or folders that hold some.")
    return [Window(found)]


def all_of(images: Any, label: object) -> LabelledImages:
    """Open one image or many as `open_unlabelled` does, all of them under one label."""
    found = [image for window in open_unlabelled(images, 1000) for image in window.images]
    if not found:
        raise DataError("No image is given. Name image files, or folders that hold some.")
    paths = [path for each in (images if isinstance(images, list | tuple) else [images]) if (path := path_of(each))]
    return LabelledImages.of(some(paths, 1) or ORIGIN, [label], [0] * len(found), found.__getitem__)


def _is_one(images: Any) -> bool:
    if isinstance(images, np.ndarray) or is_tensor(images):
        if isinstance(images, np.ndarray) and images.ndim == 1 and images.dtype.kind in "OU":  # of paths, say
            return False
        return images.ndim < 3 or (images.ndim == 3 and (images.shape[2] <= 4 or images.shape[0] == 3))
    single = str | bytes | bytearray | memoryview | Image.Image | Encoded
    return isinstance(images, single) or hasattr(images, "read") or not isinstance(images, Iterable)


def _unfolded(images: Iterable[Any]) -> Iterator[ImageInput]:
    for image in images:
        path = path_of(image)
        yield from (path and Path(path).is_dir() and list(map(str, images_under(Path(path))))) or [image]


def _windows(images: Iterator[ImageInput], size: int) -> Iterator[Window]:
    start = 0
    while window := list(islice(images, size)):
        yield Window(window, start)
        start += len(window)
