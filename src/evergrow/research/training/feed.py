"""The batches that training is fed: this rank's share of each, augmented and on the device."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from evergrow.data.images.batches import batches, in_groups, refuse_unreadable
from evergrow.data.images.transforms import Crop, cropped, random_crop
from evergrow.data.labelled import LabelledImages
from evergrow.errors import is_out_of_memory
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.training.features import FeatureExtractor
from evergrow.research.training.held import HeldImages
from evergrow.research.training.seeds import numpy_rng

log = logging.getLogger(__name__)

HELD_BYTES = {"cuda": 2**30, "mps": 2**28}
"""A task that takes no more is held on the device. On a CPU, Pillow makes the views faster."""


@dataclass(frozen=True)
class Examples:
    pixels: Tensor
    """These are normalised."""
    labels: Tensor
    draws: Tensor
    """These are two random whole numbers for each image, whichever rank or micro-batch it falls to."""
    batch_size: int
    """The whole batch that these are part of has this size."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.pixels[part], self.labels[part], self.draws[part], self.batch_size)

    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.pixels, self.labels, self.draws

    def clone(self) -> Self:
        return type(self)(self.pixels.clone(), self.labels.clone(), self.draws.clone(), self.batch_size)


def feed(
    extractor: FeatureExtractor, data: LabelledImages, settings: TrainingSettings, task: int, first_step: int = 0
) -> Iterator[Examples]:
    size = extractor.view_size(settings)
    held = _held(data, size, extractor.device)
    first_epoch, skipped = divmod(first_step, settings.steps_an_epoch(len(data)))
    for epoch in range(first_epoch, settings.epochs):
        yield from _epoch(extractor, data, held, size, settings, task, epoch, skipped if epoch == first_epoch else 0)


def _held(data: LabelledImages, size: int, device: torch.device) -> HeldImages | None:
    try:
        return HeldImages.of(data, size, device, room) if (room := HELD_BYTES.get(device.type)) else None
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    log.info("The device has no room for the task's images, so each epoch reads them again.")
    return None


def _epoch(
    extractor: FeatureExtractor,
    data: LabelledImages,
    held: HeldImages | None,
    size: int,
    settings: TrainingSettings,
    task: int,
    epoch: int,
    skipped: int,
) -> Iterator[Examples]:
    ranks, rng = extractor.ranks, numpy_rng(settings.seed, task, epoch)
    wholes = in_groups(rng.permutation(len(data)).tolist(), settings.batch_size)[skipped:]
    shares = [list(whole[ranks.rank :: ranks.size]) for whole in wholes]
    draws = rng.integers(2**62, size=(len(data), 2))

    def crop(index: int, sides: tuple[int, int]) -> Crop:
        return random_crop(*sides, settings.min_crop_area, numpy_rng(settings.seed, task, epoch, index))

    def view(image: Image.Image, index: int) -> Image.Image:
        return cropped(image, crop(index, image.size), size)

    def views() -> Iterator[Tensor]:
        if held:
            for share in shares:
                rows = np.array([(index, *crop(index, held.sizes[index])) for index in share], np.int64)
                yield held.views(extractor.send(rows.reshape(-1, 6)), size)
        else:
            for batch in batches(data, view, shares, size):
                refuse_unreadable(batch.errors.values())
                yield torch.from_numpy(batch.pixels)

    for pixels, share, whole in zip(views(), shares, wholes, strict=True):
        yield Examples(
            extractor.normalise(pixels), extractor.send(data.labels[share]), extractor.send(draws[share]), len(whole)
        )
