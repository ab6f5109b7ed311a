"""The interface that every backbone has in PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.encoders.weights import Pretraining


class TensorEncoding(NamedTuple):
    """The outputs that `evergrow.encoders.embeddings.Encoding` describes, while they are still on the device."""

    embeddings: Tensor
    patches: Mapping[int, Tensor] = {}


class Backbone(ABC):
    """A frozen network from pixels to embeddings, for one image size, device and precision.

    Whatever a method learns is passed in along with the pixels. So a backbone never changes, is never saved, and can
    serve several models and threads at once.

    Attributes:
        width: The width of `features`.
        norms: The weights and biases of its normalisation layers, in float32. A method may tune a copy of them.
        size_step: Training may shrink its images in steps of this many pixels.
        activations: Roughly the number of values per image between two layers. It sets the size of a micro-batch.
    """

    width: int
    norms: Tensor
    size_step: int
    activations: int

    def __init__(self, pretraining: Pretraining, device: torch.device, dtype: torch.dtype) -> None:
        self.pretraining = pretraining
        self.device = device
        self.dtype = dtype

    @abstractmethod
    def features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        """Turn normalised pixels, (batch, 3, size, size), into the backbone's own float32 embeddings, (batch, width).

        `norms` replace `self.norms`.
        """

    def encode(
        self,
        pixels: Tensor,
        options: EmbeddingOptions,
        norms: Tensor | None = None,
        patch_blocks: Sequence[int] = (),
    ) -> TensorEncoding:
        """Return the same outputs as the backbone's ONNX encoder. Options that a backbone lacks have no effect.

        `LoadedBackbone.encoder` describes `patch_blocks`, and checks that the backbone has them.
        """
        return TensorEncoding(self.features(pixels, norms))

    def embedding_width(self, options: EmbeddingOptions) -> int:
        """Return the width of the embeddings from `encode`."""
        return self.width

    def for_training(self, image_size: int | None = None) -> Self:
        """Return a backbone that shares these weights and is set up to train fast, optionally at another image size."""
        return self
