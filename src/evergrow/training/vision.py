"""The frozen backbone on its device, with the preprocessing that it expects."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from evergrow.backbone.checkpoint import Checkpoint
from evergrow.backbone.vit import ViT
from evergrow.data.batches import Batch, Images, batches, refuse_unreadable
from evergrow.data.labelled import LabelledImages
from evergrow.data.transforms import centre_view
from evergrow.errors import ImageError
from evergrow.heads.base import class_means
from evergrow.methods.base import Encoder, query
from evergrow.progress import Progress
from evergrow.storage.manifest import Preprocessing
from evergrow.training.hardware import Hardware

BATCH = 16
"""Images at a time, in every pass but training."""


class Vision:
    def __init__(self, checkpoint: Checkpoint, preprocessing: Preprocessing, hardware: Hardware) -> None:
        self.vit = ViT(checkpoint, preprocessing.image_size, hardware.device, hardware.dtype)
        self.device = hardware.device
        self.preprocessing = preprocessing
        self.image_size = preprocessing.image_size
        statistics = torch.tensor([preprocessing.mean, preprocessing.std], device=self.device)
        self._mean, self._std = 255 * statistics[:, :, None, None]

    def own_precision(self) -> torch.autocast:
        """Keeps a caller's autocast from changing the precision that was chosen."""
        return torch.autocast(self.device.type, enabled=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels.to(self.device) - self._mean) / self._std

    def labels(self, data: LabelledImages, batch: Batch) -> Tensor:
        return torch.from_numpy(data.labels[batch.indices]).to(self.device)

    def features(
        self, encode: Encoder, images: Images, progress: Progress, title: str
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch of centre views, with the features of those of its images that could be read."""
        with progress.stage(title, len(images)) as advance:
            for batch in batches(images, lambda image, _: centre_view(image, self.image_size), BATCH):
                features = torch.empty(0, self.vit.width, device=self.device)
                if batch.indices:
                    with torch.no_grad(), self.own_precision():
                        features = encode(self.normalise(batch.pixels))
                advance(len(batch))
                yield batch, features

    def labelled_features(
        self, encode: Encoder, data: LabelledImages, progress: Progress, title: str
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of features with their labels. Ends in an error that names every unreadable image."""
        errors: list[ImageError] = []
        for batch, features in self.features(encode, data, progress, title):
            errors += batch.errors.values()
            yield features, self.labels(data, batch)
        refuse_unreadable(errors)

    def frozen_means(self, data: LabelledImages, progress: Progress, title: str) -> Tensor:
        """Each class's mean feature from the unprompted backbone."""
        return class_means(self.labelled_features(partial(query, self.vit), data, progress, title), len(data.classes))
