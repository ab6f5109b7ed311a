"""The batches for training: shuffled, randomly cropped, divided among the ranks, and sent to the device.

Normally Pillow decodes and crops each image again in every epoch. On a GPU, a small task is instead decoded once and
kept on the device as `DeviceImages`, where the same crops are made with matrix products.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from evergrow.data.images.batches import CPU_BATCH_SIZE, Images, batches, decode_groups, in_groups, refuse_unreadable
from evergrow.data.images.transforms import Crop, centred, cropped, random_crop
from evergrow.data.labelled import LabelledImages
from evergrow.errors import is_out_of_memory
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.training.embeddings import EmbeddingExtractor
from evergrow.research.training.seeds import numpy_rng
from evergrow.utils.reporting import Progress

log = logging.getLogger(__name__)

MAX_DEVICE_BYTES = {"cuda": 2**30, "mps": 2**28}
"""The size up to which a task's decoded images are kept on each type of device. On a CPU, Pillow crops faster."""


@dataclass(frozen=True)
class TrainingBatch:
    """The part of a batch that one rank trains on, or a micro-batch of that part. The tensors are on the device."""

    pixels: Tensor
    """The normalised pixels, (images, 3, size, size)."""
    labels: Tensor
    """Each image's class, counted within the task, (images,)."""
    draws: Tensor
    """Two large random integers per image, (images, 2), from which the guidance picks its negatives.

    An image gets the same integers whichever rank or micro-batch it is in.
    """
    full_size: int
    """The number of images in the whole batch, over all ranks."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.pixels[part], self.labels[part], self.draws[part], self.full_size)

    def clone(self) -> Self:
        return type(self)(self.pixels.clone(), self.labels.clone(), self.draws.clone(), self.full_size)

    def copy_from(self, other: Self) -> None:
        """Overwrite this batch's tensors in place with those of a batch of the same shape."""
        self.pixels.copy_(other.pixels)
        self.labels.copy_(other.labels)
        self.draws.copy_(other.draws)


def training_batches(
    extractor: EmbeddingExtractor, images: LabelledImages, settings: TrainingSettings, task: int, first_step: int = 0
) -> Iterator[TrainingBatch]:
    """Yield this rank's part of each batch of a task, over all epochs. A resumed task starts at `first_step`."""
    ranks = extractor.ranks
    views = _RandomViews(extractor, images, settings, task)
    first_epoch, steps_done = divmod(first_step, settings.steps_per_epoch(len(images)))
    for epoch in range(first_epoch, settings.epochs):
        rng = numpy_rng(settings.seed, task, epoch)
        order = rng.permutation(len(images)).tolist()
        draws = rng.integers(2**62, size=(len(images), 2))
        full_batches = in_groups(order, settings.batch_size)
        if epoch == first_epoch:
            full_batches = full_batches[steps_done:]
        own_parts = [list(indices[ranks.rank :: ranks.size]) for indices in full_batches]
        for pixels, indices, full_batch in zip(views.batches(own_parts, epoch), own_parts, full_batches, strict=True):
            yield TrainingBatch(
                pixels=extractor.normalise(pixels),
                labels=extractor.send(images.labels[indices]),
                draws=extractor.send(draws[indices]),
                full_size=len(full_batch),
            )


def prediction_batches(
    extractor: EmbeddingExtractor, images: LabelledImages, progress: Progress, title: str
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the normalised pixels and the labels of all images in order, without augmentation. Every rank gets all."""
    view = centred(**extractor.preprocessing.framing())
    groups = in_groups(range(len(images)), CPU_BATCH_SIZE)
    with progress.stage(title, len(images)) as advance:
        for batch in batches(images, view, groups, extractor.image_size):
            refuse_unreadable(batch.errors.values())
            yield extractor.normalise(torch.from_numpy(batch.pixels)), extractor.send(images.labels[batch.indices])
            advance(len(batch))


class _RandomViews:
    """Makes the training views of a task's images: random crops, some of them mirrored, scaled to one size."""

    def __init__(
        self, extractor: EmbeddingExtractor, images: LabelledImages, settings: TrainingSettings, task: int
    ) -> None:
        self._extractor = extractor
        self._images = images
        self._settings = settings
        self._task = task
        self._size = extractor.view_size(settings)
        self._device_images = _upload_if_small(images, self._size, extractor.device)

    def batches(self, groups: Sequence[Sequence[int]], epoch: int) -> Iterator[Tensor]:
        """Yield the views for each group of image indices, (images, 3, size, size), with values from 0 to 255."""
        if self._device_images:
            return self._crop_on_device(self._device_images, groups, epoch)
        return self._crop_with_pillow(groups, epoch)

    def _crop_on_device(self, images: "DeviceImages", groups: Sequence[Sequence[int]], epoch: int) -> Iterator[Tensor]:
        for group in groups:
            rows = [(index, *self._choose_crop(index, images.sizes[index], epoch)) for index in group]
            crops = np.array(rows, np.int64).reshape(-1, 6)  # an empty group needs the six columns too
            yield images.views(self._extractor.send(crops), self._size)

    def _crop_with_pillow(self, groups: Sequence[Sequence[int]], epoch: int) -> Iterator[Tensor]:
        def view(image: Image.Image, index: int) -> Image.Image:
            return cropped(image, self._choose_crop(index, image.size, epoch), self._size)

        for batch in batches(self._images, view, groups, self._size):
            refuse_unreadable(batch.errors.values())
            yield torch.from_numpy(batch.pixels)

    def _choose_crop(self, index: int, image_size: tuple[int, int], epoch: int) -> Crop:
        width, height = image_size
        rng = numpy_rng(self._settings.seed, self._task, epoch, index)
        return random_crop(width, height, self._settings.min_crop_area, rng)


def _upload_if_small(images: Images, view_size: int, device: torch.device) -> "DeviceImages | None":
    max_bytes = MAX_DEVICE_BYTES.get(device.type)
    if not max_bytes:
        return None
    try:
        return DeviceImages.upload(images, view_size, device, max_bytes)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    log.info("The task's images do not fit in the device's memory, so each epoch reads them again.")
    return None


@dataclass(frozen=True)
class DeviceImages:
    """Decoded images that are kept in a GPU's memory."""

    pixels: Tensor
    """The uint8 pixels, (images, 3, height, width). A smaller image is in the top left corner, padded with zeros."""
    sizes: list[tuple[int, int]]
    """Each image's own width and height."""

    @classmethod
    def upload(cls, images: Images, view_size: int, device: torch.device, max_bytes: int) -> Self | None:
        """Decode the images and copy them to the device. Return None if they would need more than `max_bytes`.

        The decoder uses `view_size` to decide how far it may shrink a large photo.
        """
        arrays = []
        max_height = 0
        max_width = 0
        groups = in_groups(range(len(images)), CPU_BATCH_SIZE)
        for decoded, errors in decode_groups(images, lambda image, _: image, groups, view_size, view_is_quick=True):
            refuse_unreadable(errors.values())
            for array in decoded.values():
                max_height = max(max_height, array.shape[0])
                max_width = max(max_width, array.shape[1])
                arrays.append(array)
            if len(images) * 3 * max_height * max_width > max_bytes:
                return None

        padded = np.zeros((len(images), 3, max_height, max_width), np.uint8)
        sizes = []
        for index, array in enumerate(arrays):
            height, width, _ = array.shape
            padded[index, :, :height, :width] = array.transpose(2, 0, 1)
            sizes.append((width, height))
        return cls(torch.from_numpy(padded).to(device), sizes)

    def views(self, crops: Tensor, size: int) -> Tensor:
        """Crop and scale images as `cropped` does, but without rounding. Return float32, (batch, 3, size, size).

        Each row of `crops`, (batch, 6), is an image's index followed by the five fields of its `Crop`.
        """
        index, left, top, right, bottom, mirrored = crops.unbind(1)
        vertical = _bilinear_weights(top, bottom, self.pixels.shape[2], size)  # (batch, size, height)
        horizontal = _bilinear_weights(left, right, self.pixels.shape[3], size)  # (batch, size, width)
        horizontal = torch.where(mirrored[:, None, None] > 0, horizontal.flip(1), horizontal)
        return vertical[:, None] @ self.pixels[index].float() @ horizontal.mT[:, None]


def _bilinear_weights(start: Tensor, end: Tensor, source_size: int, target_size: int) -> Tensor:
    """Return matrices, (batch, target_size, source_size), that scale the pixels from `start` to `end` along one axis.

    As in Pillow, the filter is a triangle, which is widened when shrinking so that the result is antialiased.
    """
    start = start[:, None, None]
    end = end[:, None, None]
    scale = (end - start) / target_size
    source_centres = torch.arange(source_size, device=start.device) + 0.5
    target_centres = start + (torch.arange(target_size, device=start.device)[:, None] + 0.5) * scale
    triangle = (1 - (source_centres - target_centres).abs() / scale.clamp(min=1)).clamp(min=0)
    is_inside_crop = (start < source_centres) & (source_centres < end)
    weights = triangle * is_inside_crop
    return weights / weights.sum(2, keepdim=True)
