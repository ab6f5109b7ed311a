"""Decoding images into batches of pixels.

Threads decode the next batch while the caller works on the current one. No further batches are held in memory.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evergrow.data.images.boxes import Region
from evergrow.data.images.colours import MAX_BLANK_RANGE
from evergrow.data.images.decoding import OUT_OF_MEMORY_REASON, crop_region, decode, decode_photo_of
from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.inputs import ImageSource
from evergrow.errors import DataError, ImageError, counted

DECODING_THREADS = min(8, os.cpu_count() or 1)
CPU_BATCH_SIZE = 16
"""The batch size on a CPU, for everything except training."""
MAX_TINY_BYTES = 4096
"""An image in memory counts as tiny up to this size, which includes CIFAR's images.

Decoding a tiny image is mostly Python code, so threads would only compete for the interpreter's lock.
"""

View = Callable[[Image.Image, int], Image.Image]
"""A function that makes the model's input from a decoded image and that image's index."""
DecodedGroup = tuple[dict[int, NDArray[np.uint8]], dict[int, ImageError]]
"""The pixels of the images that could be read, and the errors of the others, both by index."""
_PendingGroup = dict[int, Future[NDArray[np.uint8] | ImageError]]


class Images(Protocol):
    """Any collection of images that has a length and can be indexed."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> ImageSource: ...


@dataclass(frozen=True)
class Batch:
    indices: list[int]
    """The indices of the images that could be read."""
    pixels: NDArray[np.uint8]
    """The pixels of those images, with shape (len(indices), 3, height, width)."""
    errors: dict[int, ImageError]
    """The errors of the images that could not be read, by index."""

    def __len__(self) -> int:
        return len(self.indices) + len(self.errors)


def in_groups(indices: Sequence[int], size: int) -> list[Sequence[int]]:
    """Split indices into consecutive groups of `size`. The last group may be smaller."""
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def batches(
    images: Images, view: View, groups: Iterable[Sequence[int]], size: int, view_is_quick: bool = False
) -> Iterator[Batch]:
    """Yield one batch for each group of indices. `view` must return images of `size` by `size` pixels.

    `decode_groups` describes `view_is_quick`.
    """
    for arrays, errors in decode_groups(images, view, groups, size, view_is_quick):
        stacked = np.stack(list(arrays.values())) if arrays else np.empty((0, size, size, 3), np.uint8)
        # Copy to channels-first order, because NumPy's reductions are many times slower over interleaved colours.
        pixels = np.ascontiguousarray(stacked.transpose(0, 3, 1, 2))
        yield Batch(list(arrays), pixels, errors)


def decode_groups(
    images: Images, view: View, groups: Iterable[Sequence[int]], size: int, view_is_quick: bool = False
) -> Iterator[DecodedGroup]:
    """Yield the decoded views for each group of indices, as (height, width, 3) arrays that may differ in size.

    Set `view_is_quick` if `view` does not enlarge an image much. Tiny images are then decoded in the calling thread.
    """
    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        decoder = _Decoder(pool, view, size, view_is_quick)
        current: _PendingGroup | None = None
        for group in groups:
            # Only this thread indexes `images`, which may be a caller's data set that is not thread-safe.
            upcoming = {index: decoder.submit(images[index], index) for index in group}
            if current is not None:
                yield _wait_for(current)
            current = upcoming
        if current is not None:
            yield _wait_for(current)


def _wait_for(group: _PendingGroup) -> DecodedGroup:
    arrays = {}
    errors = {}
    for index, future in group.items():
        result = future.result()
        if isinstance(result, ImageError):
            errors[index] = result
        else:
            arrays[index] = result
    return arrays, errors


class _Decoder:
    """Decodes images on a thread pool. Consecutive regions of one photo share a single decoding of that photo.

    Each task runs in a copy of the caller's context, so that its warnings reach the caller's `collect_warnings`.
    """

    def __init__(self, pool: ThreadPoolExecutor, view: View, size: int, view_is_quick: bool) -> None:
        self._pool = pool
        self._view = view
        self._size = size
        self._view_is_quick = view_is_quick
        self._last_photo: tuple[Region, Future[Image.Image]] | None = None

    def submit(self, source: ImageSource, index: int) -> Future[NDArray[np.uint8] | ImageError]:
        if isinstance(source, Region):
            load = partial(self._crop, self._photo_of(source, index), source)
        else:
            load = partial(decode, source, index, self._size)
        if self._view_is_quick and _is_tiny(source):
            finished: Future[NDArray[np.uint8] | ImageError] = Future()
            finished.set_result(self._pixels(load, index))
            return finished
        return self._pool.submit(copy_context().run, self._pixels, load, index)

    def _photo_of(self, region: Region, index: int) -> Future[Image.Image]:
        """Start decoding a region's photo, unless the previous region has started that already."""
        if self._last_photo:
            previous, photo = self._last_photo
            if previous.photo is region.photo and previous.smallest_side == region.smallest_side:
                return photo
        photo = self._pool.submit(copy_context().run, decode_photo_of, region, index, self._size)
        self._last_photo = (region, photo)
        return photo

    def _crop(self, photo: Future[Image.Image], region: Region) -> Image.Image:
        return crop_region(photo.result(), region, self._size)

    def _pixels(self, load: Callable[[], Image.Image], index: int) -> NDArray[np.uint8] | ImageError:
        try:
            return np.asarray(self._view(load(), index))
        except ImageError as error:
            return ImageError(error.source, error.reason)  # drops the traceback, which would keep the image in memory


def _is_tiny(source: ImageSource) -> bool:
    if isinstance(source, ImageBytes):
        return len(source.content) <= MAX_TINY_BYTES
    return isinstance(source, np.ndarray) and source.nbytes <= MAX_TINY_BYTES


def blank_pictures(pixels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return, for each image in a (batch, 3, height, width) array, whether it is one flat colour."""
    channel_ranges = np.ptp(pixels, axis=(2, 3))
    return np.asarray(channel_ranges.max(axis=1) <= MAX_BLANK_RANGE)


def refuse_unreadable(errors: Iterable[ImageError]) -> None:
    """Raise one DataError that lists every unreadable image. Do nothing if there are none."""
    lines = list(dict.fromkeys(f"  {error.source}: {error.reason}" for error in errors))
    if not lines:
        return
    title = f"{counted(len(lines), 'image')} cannot be read."
    if not any(line.endswith(OUT_OF_MEMORY_REASON) for line in lines):
        pronoun = "it" if len(lines) == 1 else "them"
        title += f" Repair or remove {pronoun}, and try again."
    raise DataError("\n".join([title, *lines]))
