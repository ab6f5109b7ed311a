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
from evergrow.data.labelled import LabelledImages
from evergrow.data.transforms import centre_view
from evergrow.errors import ImageError, TrainingError
from evergrow.heads.base import Sample
from evergrow.methods.base import Encoder, query
from evergrow.progress import Progress
from evergrow.storage.manifest import Preprocessing
from evergrow.training.hardware import Hardware
from evergrow.training.portions import Portions
from evergrow.training.ranks import Ranks

BATCH, GPU_BATCH = 16, 128
"""Images at a time, in every pass but training."""


class Vision:
    def __init__(self, checkpoint: Checkpoint, preprocessing: Preprocessing, hardware: Hardware) -> None:
        self.vit = ViT(checkpoint, preprocessing.image_size, hardware.device, hardware.dtype, hardware.portable)
        self.device, self.ranks = hardware.device, hardware.ranks
        self.preprocessing = preprocessing
        self.image_size = preprocessing.image_size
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
        self, encode: Encoder, images: Images, progress: Progress, title: str, batch_vote: bool = False
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch without its pixels, and the features of the centre views of its images that could be read.

        The ranks share the work, and each gets every batch. So all that follows is as in one process.
        """
        size = GPU_BATCH if self.device.type == "cuda" and not batch_vote else BATCH
        side, short = self.image_size, self.preprocessing.short_side
        portions = Portions.of(self.vit, size, not batch_vote)

        def encoded(pixels: Tensor, parts: list[slice]) -> Tensor:
            with torch.no_grad(), self.own_precision():
                none = torch.empty(0, self.vit.width, device=self.device)
                return torch.cat([none, *(encode(self.normalise(pixels[part])) for part in parts)])

        def work(groups: Sequence[Sequence[int]]) -> Iterator[tuple[Batch, Tensor]]:
            for batch in batches(images, lambda image, _: centre_view(image, side, short), groups, side):
                features = portions.run(len(batch.indices), partial(encoded, batch.pixels))
                yield replace(batch, pixels=torch.empty(0)), features.cpu() if self.ranks.size > 1 else features

        with progress.stage(title, len(images)) as advance:
            for batch, features in self.ranks.spread(in_groups(range(len(images)), size), work):
                advance(len(batch))
                yield batch, self.send(features)

    def sample(
        self, encode: Encoder, data: LabelledImages, progress: Progress, title: str, batch_vote: bool = False
    ) -> Sample:
        """The features of all images, or an error that names every unreadable one."""
        errors: list[ImageError] = []
        features = torch.empty(len(data), self.vit.width)
        for batch, rows in self.features(encode, data, progress, title, batch_vote):
            errors += batch.errors.values()
            features[batch.indices] = rows.cpu()
        refuse_unreadable(errors)
        if not features.isfinite().all():
            raise TrainingError("The features are not finite, and the task was not learned. Try --precision float32.")
        return Sample(features, torch.tensor(data.labels))

    def frozen_means(self, data: LabelledImages, progress: Progress, title: str) -> Tensor:
        """Each class's mean feature from the unprompted backbone."""
        return self.send(self.sample(partial(query, self.vit), data, progress, title).means())


def check_readable(images: Images, ranks: Ranks, progress: Progress, title: str) -> None:
    """Decode every image, so that a damaged one stops long work before it starts."""
    errors: list[ImageError] = []
    work = partial(batches, images, lambda image, _: image.crop((0, 0, 1, 1)), size=1)
    with progress.stage(title, len(images)) as advance:
        for batch in ranks.spread(in_groups(range(len(images)), 2 * BATCH), work):
            errors += batch.errors.values()
            advance(len(batch))
    refuse_unreadable(errors)
