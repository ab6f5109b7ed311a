"""The frozen backbone on its device in PyTorch, with the preprocessing that it expects."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evergrow.data.images.batches import CPU_BATCH_SIZE
from evergrow.encoders.encoder import Encoder, Pixels
from evergrow.encoders.graph import Graph
from evergrow.encoders.layout import EmbeddingOptions
from evergrow.encoders.pretrained import Pretrained
from evergrow.encoders.pretraining import Floats
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.backbones.base import Backbone
from evergrow.research.backbones.build import build_backbone
from evergrow.research.training.hardware import dtype_of, needing_memory, turn_on
from evergrow.research.training.micro_batches import PASS_SHARE, MicroBatches
from evergrow.research.training.tracing import traced
from evergrow.storage.records import Preprocessing
from evergrow.utils.hardware import Hardware, Ranks

GPU_BATCH, GPU_PASS = 128, 32
"""A GPU is waited for after the first number of images, and takes the second at once."""

Forward = Callable[[Tensor], Tensor]
"""Takes normalised pixels."""


class FeatureExtractor:
    def __init__(self, backbone: Backbone, preprocessing: Preprocessing, ranks: Ranks) -> None:
        self.backbone, self.preprocessing, self.ranks = backbone, preprocessing, ranks
        self.device = backbone.device
        self.image_size = preprocessing.image_size
        statistics = torch.tensor([preprocessing.mean, preprocessing.std], device=self.device)
        self._mean, self._std = 255 * statistics[:, :, None, None]

    @classmethod
    def of(cls, pretrained: Pretrained, preprocessing: Preprocessing, hardware: Hardware) -> Self:
        device = torch.device(hardware.device)
        with turn_on(device), torch.inference_mode(False), needing_memory("the backbone"):
            backbone = build_backbone(pretrained, preprocessing.image_size, device, dtype_of(hardware))
            return cls(backbone, preprocessing, hardware.ranks)

    @contextmanager
    def working(self, on: str) -> Iterator[None]:
        """All work on the device happens within this.

        A caller's autocast would change the precision, and tensors made in its inference mode could not be trained.
        """
        own_precision = torch.autocast(self.device.type, enabled=False)
        with turn_on(self.device), torch.inference_mode(False), own_precision, needing_memory(on):
            yield

    def send(self, values: Tensor | NDArray[np.generic]) -> Tensor:
        """Copy values to the device. From pinned memory, the copy does not wait for a GPU's earlier work."""
        tensor = torch.as_tensor(values)
        if self.device.type == "cuda" and tensor.is_cpu:
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def normalise(self, pixels: Tensor) -> Tensor:
        return (self.send(pixels) - self._mean) / self._std

    def encoder(self, name: str, forward: Forward, whole_batches: bool = False) -> Encoder:
        """A GPU chooses its kernels, and so its rounding, by a tensor's shape. So all passes there have one size."""
        if self.device.type == "cpu" or whole_batches:
            return self._encoder(name, forward, self._micro_batches(CPU_BATCH_SIZE, not whole_batches), CPU_BATCH_SIZE)
        micro_batches = self._micro_batches(GPU_PASS)

        def padded(pixels: Tensor) -> Tensor:
            blank = pixels.new_zeros(micro_batches.most - len(pixels), *pixels.shape[1:])
            return forward(torch.cat([pixels, blank]))[: len(pixels)]

        return self._encoder(name, padded, micro_batches, GPU_BATCH)

    def plain_width(self, options: EmbeddingOptions) -> int:
        return self.backbone.detailed_width if options.details else self.backbone.width

    def plain_encoder(self, name: str, options: EmbeddingOptions, norms: Floats | None) -> Encoder:
        """Return an encoder for the backbone alone. `LoadedBackbone` describes the arguments."""
        with self.working("the model"):
            return self.encoder(name, self._plain_forward(options, norms))

    def plain_graph(self, options: EmbeddingOptions, norms: Floats | None) -> Graph:
        with self.working("the export"):
            return traced(self._plain_forward(options, norms), self.image_size, ["features"])

    def _plain_forward(self, options: EmbeddingOptions, norms: Floats | None) -> Forward:
        backbone = self.backbone.merging(options.merged_share)
        forward = backbone.detailed_features if options.details else backbone.features
        return forward if norms is None else partial(forward, norms=self.send(torch.tensor(norms)))

    def summing_encoder(self, name: str, statistic: Forward) -> Encoder:
        """Give one whose rows are not the images'. Each is what `statistic` makes of several."""
        size = CPU_BATCH_SIZE if self.device.type == "cpu" else GPU_BATCH
        return self._encoder(name, lambda pixels: statistic(pixels)[None], self._micro_batches(size), size)

    def own_norms(self) -> Floats:
        with self.working("the backbone"):
            return self.backbone.norms.cpu().numpy()

    def view_size(self, settings: TrainingSettings) -> int:
        """Give the side of a training view."""
        return settings.view_size(self.image_size, self.backbone.size_step)

    def _micro_batches(self, size: int, divisible: bool = True) -> MicroBatches:
        return MicroBatches.of(self.backbone, size, divisible, PASS_SHARE)

    def _encoder(self, name: str, forward: Forward, micro_batches: MicroBatches, batch_size: int) -> Encoder:
        def encode(pixels: Pixels) -> Floats:
            def in_parts(parts: list[slice]) -> Tensor:
                return torch.cat([forward(self.normalise(torch.from_numpy(pixels[part]))) for part in parts])

            with self.working("a batch"), torch.no_grad():
                return micro_batches.run(len(pixels), in_parts).float().cpu().numpy()

        return Encoder(name, encode, self.preprocessing, self.ranks, batch_size)
