"""The frozen backbone on its device, with the preprocessing that it expects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evergrow.backbone.checkpoint import Checkpoint
from evergrow.backbone.vit import ViT
from evergrow.data.batches import Batch, Images, batches, in_groups, refuse_unreadable
from evergrow.data.transforms import centre_view
from evergrow.errors import ImageError
from evergrow.methods.base import Encoder
from evergrow.progress import Progress
from evergrow.storage.manifest import Preprocessing
from evergrow.training.hardware import Hardware
from evergrow.training.portions import Portions
from evergrow.training.ranks import Ranks

BATCH, GPU_BATCH = 16, 128
"""Images at a time, in every pass but training."""


class Vision:
    def __init__(self, weights: Checkpoint, preprocessing: Preprocessing, hardware: Hardware, resample: str) -> None:
        self.vit = ViT(weights, preprocessing.image_size, hardware.device, hardware.dtype, hardware.portable)
        self.device, self.ranks = hardware.device, hardware.ranks
        self.preprocessing, self.resample = preprocessing, resample
        self.image_size = preprocessing.image_size
        self.batch_size = GPU_BATCH if self.device.type == "cuda" else BATCH
        statistics = torch.tensor([preprocessing.mean, preprocessing.std], device=self.device)
        self._mean, self._std = 255 * statistics[:, :, None, None]

    def own_precision(self) -> torch.autocast:
        """Keeps a caller's autocast from changing the precision that was chosen."""
        return torch.autocast(self.device.type, enabled=False)

    def send(self, values: Tensor | NDArray[np.int64]) -> Tensor:
        """To the device. From pinned memory, the copy does not wait for a GPU's earlier work."""
        tensor = torch.as_tensor(values)
        if self.device.type == "cuda" and tensor.is_cpu:
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def normalise(self, pixels: Tensor) -> Tensor:
        return (self.send(pixels) - self._mean) / self._std

    def features(
        self, encode: Encoder, images: Images, progress: Progress, title: str, batch_vote: bool = False, start: int = 0
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch without its pixels, and the features of the centre views of its images that could be read.

        It begins at the image `start`. The ranks share the work, and each gets every batch, so all that follows is as
        in one process.
        """
        size = BATCH if batch_vote else self.batch_size
        side, short = self.image_size, self.preprocessing.short_side
        portions = Portions.of(self.vit, size, not batch_vote)

        def encoded(pixels: Tensor, parts: list[slice]) -> Tensor:
            with torch.no_grad(), self.own_precision():
                rows = [encode(self.normalise(pixels[part])) for part in parts]
                return torch.cat(rows) if rows else torch.empty(0, self.vit.width, device=self.device)

        def work(groups: Sequence[Sequence[int]]) -> Iterator[tuple[Batch, Tensor]]:
            for batch in batches(images, lambda image, _: centre_view(image, side, short, self.resample), groups, side):
                features = portions.run(len(batch.indices), partial(encoded, batch.pixels))
                yield replace(batch, pixels=torch.empty(0)), features.cpu() if self.ranks.size > 1 else features

        with progress.stage(title, len(images) - start) as advance:
            for batch, features in self.ranks.spread(in_groups(range(start, len(images)), size), work):
                advance(len(batch))
                yield batch, self.send(features)


def check_readable(images: Images, ranks: Ranks, progress: Progress, title: str) -> None:
    """Decode every image, so that a damaged one stops long work before it starts."""
    errors: list[ImageError] = []
    work = partial(batches, images, lambda image, _: image.crop((0, 0, 1, 1)), size=1)
    with progress.stage(title, len(images)) as advance:
        for batch in ranks.spread(in_groups(range(len(images)), 2 * BATCH), work):
            errors += batch.errors.values()
            advance(len(batch))
    refuse_unreadable(errors)
