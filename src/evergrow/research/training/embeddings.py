"""A backbone on its device in PyTorch, and the encoders that run on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evergrow.data.images.batches import CPU_BATCH_SIZE
from evergrow.encoders.embeddings import EmbeddingOptions, Encoding, Floats
from evergrow.encoders.encoder import Encoder, Pixels
from evergrow.encoders.graph import Graph
from evergrow.encoders.image_tower import EMBEDDING_OUTPUT
from evergrow.encoders.pretrained import Pretrained
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.backbones.base import Backbone, TensorEncoding
from evergrow.research.backbones.build import build_backbone
from evergrow.research.training.hardware import dtype_of, explain_out_of_memory, lock_device
from evergrow.research.training.micro_batches import INFERENCE_MEMORY_SHARE, MicroBatches
from evergrow.research.training.tracing import trace_to_onnx
from evergrow.storage.schema import Preprocessing
from evergrow.utils.hardware import Hardware, Ranks

GPU_BATCH_SIZE = 128
"""The number of images after which the results are copied back from a GPU, which means waiting for it."""
GPU_MICRO_BATCH_SIZE = 32
"""The number of images that go through the backbone on a GPU at once."""

Forward = Callable[[Tensor], Tensor]
"""Turns normalised pixels, (batch, 3, size, size), into embeddings, (batch, width)."""
Network = Callable[[Tensor], TensorEncoding]
"""Turns normalised pixels into all of an encoder's outputs."""


class EmbeddingExtractor:
    """A frozen backbone on its device, with the preprocessing that it expects."""

    def __init__(self, backbone: Backbone, preprocessing: Preprocessing, ranks: Ranks) -> None:
        self.backbone = backbone
        self.preprocessing = preprocessing
        self.ranks = ranks
        self.device = backbone.device
        self.image_size = preprocessing.image_size
        self._mean = 255 * torch.tensor(preprocessing.mean, device=self.device)[:, None, None]
        self._std = 255 * torch.tensor(preprocessing.std, device=self.device)[:, None, None]

    @classmethod
    def load(cls, pretrained: Pretrained, preprocessing: Preprocessing, hardware: Hardware) -> Self:
        device = torch.device(hardware.device)
        with lock_device(device), torch.inference_mode(False), explain_out_of_memory("the backbone"):
            backbone = build_backbone(pretrained, preprocessing.image_size, device, dtype_of(hardware))
            return cls(backbone, preprocessing, hardware.ranks)

    @contextmanager
    def working(self, on: str) -> Iterator[None]:
        """The context for all work on the device. `on` names that work in the error if memory runs out.

        It turns off a caller's autocast, which would change the precision, and a caller's inference mode, whose tensors
        cannot be trained.
        """
        without_autocast = torch.autocast(self.device.type, enabled=False)
        with lock_device(self.device), torch.inference_mode(False), without_autocast, explain_out_of_memory(on):
            yield

    def send(self, values: Tensor | NDArray[np.generic]) -> Tensor:
        """Copy values to the device. They go through pinned memory, so the copy need not wait for a busy GPU."""
        tensor = torch.as_tensor(values)
        if self.device.type == "cuda" and tensor.is_cpu:
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Send pixels from 0 to 255 to the device, and normalise them there."""
        return (self.send(pixels) - self._mean) / self._std

    def view_size(self, settings: TrainingSettings) -> int:
        """Return the side of a training view, in pixels."""
        return settings.view_size(self.image_size, self.backbone.size_step)

    def pretrained_norms(self) -> Floats:
        with self.working("the backbone"):
            return self.backbone.norms.cpu().numpy()

    def encoder(self, name: str, forward: Forward, whole_batch_size: int | None = None) -> Encoder:
        """Return an encoder for a method's forward pass.

        Args:
            whole_batch_size: Set if an image's embedding depends on its batch. Batches then have this size, and are
                neither split nor padded.
        """

        def network(pixels: Tensor) -> TensorEncoding:
            return TensorEncoding(forward(pixels))

        if not whole_batch_size:
            return self._per_image_encoder(name, network)
        micro_batches = self._micro_batches(whole_batch_size, divisible=False)
        return self._encoder(f"{name}, in whole batches", network, micro_batches, whole_batch_size)

    def plain_encoder(
        self, name: str, options: EmbeddingOptions, norms: Floats | None, patch_blocks: Sequence[int], text_width: int
    ) -> Encoder:
        """Return an encoder for the backbone alone. `LoadedBackbone.encoder` describes the arguments."""
        with self.working("the model"):
            network = self._plain_network(options, norms, patch_blocks)
            return self._per_image_encoder(name, network, text_width=text_width)

    def plain_graph(self, options: EmbeddingOptions, norms: Floats | None) -> Graph:
        """Trace the backbone alone into an ONNX graph."""
        with self.working("the export"):
            network = self._plain_network(options, norms)
            return trace_to_onnx(lambda pixels: network(pixels).embeddings, self.image_size, [EMBEDDING_OUTPUT])

    def summing_encoder(self, name: str, statistic: Forward) -> Encoder:
        """Return an encoder for `Passes.total`. It returns one row per micro-batch: the `statistic` of its images."""
        size = CPU_BATCH_SIZE if self.device.type == "cpu" else GPU_BATCH_SIZE
        micro_batches = self._micro_batches(size)
        return self._encoder(name, lambda pixels: TensorEncoding(statistic(pixels)[None]), micro_batches, size)

    def _plain_network(
        self, options: EmbeddingOptions, norms: Floats | None, patch_blocks: Sequence[int] = ()
    ) -> Network:
        tuned_norms = None if norms is None else self.send(torch.tensor(norms))
        return partial(self.backbone.encode, options=options, norms=tuned_norms, patch_blocks=patch_blocks)

    def _per_image_encoder(self, name: str, network: Network, text_width: int = 0) -> Encoder:
        if self.device.type == "cpu":
            micro_batches = self._micro_batches(CPU_BATCH_SIZE)
            return self._encoder(name, network, micro_batches, CPU_BATCH_SIZE, text_width)

        # A GPU chooses its kernels, and so its rounding, by a tensor's shape. So micro-batches are padded to one size.
        micro_batches = self._micro_batches(GPU_MICRO_BATCH_SIZE)

        def run_padded(pixels: Tensor) -> TensorEncoding:
            count = len(pixels)
            padding = pixels.new_zeros(micro_batches.max_size - count, *pixels.shape[1:])
            embeddings, patches = network(torch.cat([pixels, padding]))
            return TensorEncoding(embeddings[:count], {block: grid[:count] for block, grid in patches.items()})

        return self._encoder(name, run_padded, micro_batches, GPU_BATCH_SIZE, text_width)

    def _micro_batches(self, size: int, divisible: bool = True) -> MicroBatches:
        return MicroBatches.for_backbone(self.backbone, size, divisible, INFERENCE_MEMORY_SHARE)

    def _encoder(
        self, name: str, network: Network, micro_batches: MicroBatches, batch_size: int, text_width: int = 0
    ) -> Encoder:
        def encode(pixels: Pixels) -> Encoding:
            def run_parts(parts: list[slice]) -> Encoding:
                results = [network(self.normalise(torch.from_numpy(pixels[part]))) for part in parts]
                embeddings = _to_array([result.embeddings for result in results])
                patches = {}
                for block in results[0].patches:
                    patches[block] = _to_array([result.patches[block] for result in results])
                return Encoding(embeddings, text_width, patches)

            with self.working("a batch"), torch.no_grad():
                return micro_batches.run(len(pixels), run_parts)

        return Encoder(name, encode, self.preprocessing, self.ranks, batch_size, text_width)


def _to_array(parts: list[Tensor]) -> Floats:
    return torch.cat(parts).float().cpu().numpy()
