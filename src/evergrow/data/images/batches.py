"""Batches of pixels, decoded in threads one batch ahead of their use. No more than that is ever in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evergrow.data.images.colours import FAINT
from evergrow.data.images.decode import NO_MEMORY, ImageSource, cut_out, decode, decode_for
from evergrow.data.images.parts import Part
from evergrow.errors import DataError, ImageError, counted

DECODERS = min(8, os.cpu_count() or 1)
BATCH = 16
"""On a CPU, every pass but training takes so many images at a time."""

View = Callable[[Image.Image, int], Image.Image]
"""Makes the model's input from an image and its index."""


class Images(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> ImageSource: ...


@dataclass(frozen=True)
class Batch:
    indices: list[int]
    """These images could be read."""
    pixels: NDArray[np.uint8]
    """These are their pixels, (batch, 3, height, width)."""
    errors: dict[int, ImageError]
    """These images could not be read."""

    def __len__(self) -> int:
        return len(self.indices) + len(self.errors)


def in_groups(indices: Sequence[int], size: int) -> list[Sequence[int]]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def batches(images: Images, view: View, groups: Iterable[Sequence[int]], size: int) -> Iterator[Batch]:
    """Give a batch for each group of indices. `view` must give `size` by `size` pixels."""
    for read, errors in arrays(images, view, groups, size):
        stacked = np.stack(list(read.values())) if read else np.empty((0, size, size, 3), np.uint8)
        # Over interleaved colours, NumPy reduces many times more slowly.
        yield Batch(list(read), np.ascontiguousarray(stacked.transpose(0, 3, 1, 2)), errors)


def arrays(
    images: Images, view: View, groups: Iterable[Sequence[int]], size: int
) -> Iterator[tuple[dict[int, NDArray[np.uint8]], dict[int, ImageError]]]:
    """Give, for each group of indices, the views of the images that could be read and the errors of the others."""

    def pixels(index: int, decoded: Callable[[], Image.Image]) -> NDArray[np.uint8] | ImageError:
        try:
            return np.asarray(view(decoded(), index))
        except ImageError as error:
            return ImageError(error.source, error.reason)  # without the traceback, which holds the image

    shared: list[tuple[Part, Future[Image.Image]]] = []
    """This is the last part that had its photo decoded. The parts that follow it wait for that."""

    def decoder(source: ImageSource, index: int) -> Callable[[], Image.Image]:
        if not isinstance(source, Part):
            return partial(decode, source, index, size)
        if not (shared and shared[0][0].photo is source.photo and shared[0][0].least_side == source.least_side):
            shared[:] = [(source, pool.submit(copy_context().run, decode_for, source, index, size))]
        photo = shared[0][1]
        return lambda: cut_out(photo.result(), source, size)

    with ThreadPoolExecutor(DECODERS) as pool:
        # `images` may be the caller's data set, so only this thread indexes it. The context carries warnings back.
        started = (
            {index: pool.submit(copy_context().run, pixels, index, decoder(images[index], index)) for index in group}
            for group in groups
        )
        for futures, _next in pairwise(chain(started, [{}])):
            results = {index: future.result() for index, future in futures.items()}
            yield (
                {index: result for index, result in results.items() if not isinstance(result, ImageError)},
                {index: result for index, result in results.items() if isinstance(result, ImageError)},
            )


def blank_pictures(pixels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Say which of a batch's pictures, (batch, 3, height, width), are one flat colour."""
    return np.asarray(np.ptp(pixels, axis=(2, 3)).max(1) <= FAINT)


def refuse_unreadable(errors: Iterable[ImageError]) -> None:
    """Raise one error that names every unreadable image, if there is any."""
    if lines := list(dict.fromkeys(f"  {error.source}: {error.reason}" for error in errors)):
        title = f"{counted(len(lines), 'image')} cannot be read."
        if not any(line.endswith(NO_MEMORY) for line in lines):
            title += f" Repair or remove {'it' if len(lines) == 1 else 'them'}, and try again."
        raise DataError("\n".join([title, *lines]))
