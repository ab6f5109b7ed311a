"""Batches of pixels, decoded in threads one batch ahead of their use. No more than that is ever in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from evergrow.data.decode import ImageSource, decode
from evergrow.errors import DataError, ImageError, counted
from evergrow.progress import Progress

DECODERS = min(8, os.cpu_count() or 1)

View = Callable[[Image.Image, int], Image.Image]
"""Makes the model's input from an image and its index."""


class Images(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> ImageSource: ...


@dataclass(frozen=True)
class Batch:
    indices: list[int]
    """The images that could be read."""
    pixels: Tensor
    """Those images, as uint8 (batch, 3, height, width)."""
    errors: dict[int, ImageError]
    """The others."""

    def __len__(self) -> int:
        return len(self.indices) + len(self.errors)


def batches(images: Images, view: View, size: int, order: Sequence[int] | None = None) -> Iterator[Batch]:
    indices = range(len(images)) if order is None else order

    def pixels(source: ImageSource, index: int) -> NDArray[np.uint8] | ImageError:
        try:
            return np.asarray(view(decode(source, index), index))
        except ImageError as error:
            return ImageError(error.source, error.reason)  # without the traceback, which holds the image

    with ThreadPoolExecutor(DECODERS) as pool:
        # `images` may be the caller's data set, so only this thread indexes it.
        started = (
            {index: pool.submit(pixels, images[index], index) for index in indices[start : start + size]}
            for start in range(0, len(indices), size)
        )
        for futures, _next in pairwise(chain(started, [{}])):
            yield _collect(futures)


def _collect(futures: dict[int, Future[NDArray[np.uint8] | ImageError]]) -> Batch:
    results = {index: future.result() for index, future in futures.items()}
    errors = {index: result for index, result in results.items() if isinstance(result, ImageError)}
    arrays = {index: result for index, result in results.items() if not isinstance(result, ImageError)}
    stacked = np.stack(list(arrays.values())) if arrays else np.empty((0, 0, 0, 3), np.uint8)
    return Batch(list(arrays), torch.from_numpy(stacked).permute(0, 3, 1, 2), errors)


def check_readable(images: Images, progress: Progress, title: str) -> None:
    """Decode every image, so that a damaged one stops long work before it starts."""
    errors: list[ImageError] = []
    with progress.stage(title, len(images)) as advance:
        for batch in batches(images, lambda image, _: image.crop((0, 0, 1, 1)), 4 * DECODERS):
            errors += batch.errors.values()
            advance(len(batch))
    refuse_unreadable(errors)


def refuse_unreadable(errors: Iterable[ImageError]) -> None:
    """Raise one error that names every unreadable image, if there is any."""
    if lines := [f"  {error.source}: {error.reason}" for error in errors]:
        pronoun = "it" if len(lines) == 1 else "them"
        title = f"{counted(len(lines), 'image')} cannot be read. Repair or remove {pronoun}, and try again."
        raise DataError("\n".join([title, *lines]))
