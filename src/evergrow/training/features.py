"""The frozen backbone on its device, with the preprocessing that it expects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evergrow.backbones.base import Backbone
from evergrow.data.images.batches import BATCH, Batch, Images, batches, in_groups, refuse_unreadable
from evergrow.data.images.synthetic import synthetic_pictures
from evergrow.data.images.transforms import centred
from evergrow.errors import ImageError
from evergrow.methods.base import Encoder
from evergrow.storage.records import Preprocessing
from evergrow.training.micro_batches import PASS_SHARE, MicroBatches
from evergrow.training.ranks import Ranks
from evergrow.training.settings import TrainingSettings
from evergrow.training.side_by_side import SideBySide
from evergrow.utils.progress import Progress

GPU_BATCH = 128
INT8_SAMPLES = range(4)


class FeatureExtractor:
    def __init__(self, backbone: Backbone, preprocessing: Preprocessing, ranks: Ranks) -> None:
        self.backbone, self.preprocessing, self.ranks = backbone, preprocessing, ranks
        self.device = backbone.device
        self.image_size = preprocessing.image_size
        self.batch_size = GPU_BATCH if self.device.type == "cuda" else BATCH
        statistics = torch.tensor([preprocessing.mean, preprocessing.std], device=self.device)
        self._mean, self._std = 255 * statistics[:, :, None, None]
        self._map = SideBySide().map if backbone.is_int8 else map

    def own_precision(self) -> torch.autocast:
        """Keeps a caller's autocast from changing the precision that was chosen."""
        return torch.autocast(self.device.type, enabled=False)

    def send(self, values: Tensor | NDArray[np.int64]) -> Tensor:
        """Copy values to the device. From pinned memory, the copy does not wait for a GPU's earlier work."""
        tensor = torch.as_tensor(values)
        if self.device.type == "cuda" and tensor.is_cpu:
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def normalise(self, pixels: Tensor) -> Tensor:
        return (self.send(pixels) - self._mean) / self._std

    def quantised(self) -> "FeatureExtractor":
        """Give the same in int8. That depends on the backbone alone, and on no photo."""
        samples = self.normalise(torch.from_numpy(synthetic_pictures(INT8_SAMPLES, self.image_size)))
        return FeatureExtractor(self.backbone.quantised(samples), self.preprocessing, self.ranks)

    def features(
        self,
        encode: Encoder,
        images: Images,
        progress: Progress,
        title: str,
        whole_batches: bool = False,
        start: int = 0,
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Give each batch without its pixels, and the features of the centre views of its images that could be read.

        It begins at the image `start`. The ranks share the work, and each gets every batch, so all that follows is as
        in one process.
        """
        view = centred(**self.preprocessing.framing())
        size = BATCH if whole_batches else self.batch_size
        micro_batches = MicroBatches.of(self.backbone, size, not whole_batches, PASS_SHARE)

        def encoded_part(pixels: Tensor) -> Tensor:
            with torch.no_grad(), self.own_precision():  # both hold for one thread
                return encode(self.normalise(pixels))

        def encoded(pixels: Tensor, parts: list[slice]) -> Tensor:
            rows = list(self._map(encoded_part, [pixels[part] for part in parts]))
            return torch.cat(rows) if rows else torch.empty(0, self.backbone.width, device=self.device)

        def work(groups: Sequence[Sequence[int]]) -> Iterator[tuple[Batch, Tensor]]:
            for batch in batches(images, view, groups, self.image_size):
                features = micro_batches.run(len(batch.indices), partial(encoded, torch.from_numpy(batch.pixels)))
                yield replace(batch, pixels=np.empty(0, np.uint8)), features.cpu() if self.ranks.size > 1 else features

        with progress.stage(title, len(images) - start) as advance:
            for batch, features in self.ranks.spread(in_groups(range(start, len(images)), size), work):
                advance(len(batch))
                yield batch, self.send(features)

    def view_size(self, settings: TrainingSettings) -> int:
        """Give the side of a training view."""
        return settings.view_size(self.image_size, self.backbone.size_step)


def check_readable(sets: Sequence[Images], ranks: Ranks, progress: Progress, title: str) -> None:
    """Decode every image, so that a damaged one stops long work before it starts."""
    errors: list[ImageError] = []
    with progress.stage(title, sum(map(len, sets))) as advance:
        for images in sets:
            work = partial(batches, images, lambda image, _: image.crop((0, 0, 1, 1)), size=1)
            for batch in ranks.spread(in_groups(range(len(images)), 2 * BATCH), work):
                errors += batch.errors.values()
                advance(len(batch))
    refuse_unreadable(errors)
