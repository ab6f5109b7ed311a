"""What the rest of evergrow asks of a backbone."""

from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor

from evergrow.encoders.pretraining import Pretraining


class Backbone(ABC):
    """A frozen network from pixels to features, for one image size, device and precision.

    Whatever a method learns is passed in with the pixels. So a backbone never changes, is never saved, and can serve
    several models and threads at once.
    """

    width: int
    """This is the length of a feature."""
    norms: Tensor
    """These are the weights and biases of its normalisation layers, in float32. A method may tune a copy."""
    size_step: int
    """Training may shrink its images in steps of this many pixels."""
    activations: int
    """An image takes about so many numbers between two layers, which sets the size of a micro-batch."""

    def __init__(self, pretraining: Pretraining, device: torch.device, dtype: torch.dtype) -> None:
        self.pretraining, self.device, self.dtype = pretraining, device, dtype

    @abstractmethod
    def features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        """Turn normalised pixels, (batch, 3, size, size), into float32 features, (batch, width).

        `norms` stand in for `self.norms`.
        """

    @property
    def detailed_width(self) -> int:
        return self.width

    def detailed_features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        """Give features that start with those of `features`, at any scale, and go on with what those overlook.

        Only SigLIP has any more to give.
        """
        return self.features(pixels, norms)

    def merging(self, share: float) -> Self:
        """Give the same weights, with this share of the tokens merged in each late block. Only SigLIP merges any."""
        return self

    def for_training(self, image_size: int | None = None, compiled: bool = False) -> Self:
        """Give the same weights, set up to train fastest, and for another image size if one is given."""
        return self
