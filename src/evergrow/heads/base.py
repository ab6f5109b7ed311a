"""What the rest of evergrow asks of a head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.heads.drift import Drift
from evergrow.settings import Settings
from evergrow.weights import truncated_normal

Scorer = Callable[[Tensor], Tensor]
"""From features, (batch, width), to logits for all classes so far."""


class Readout(nn.Module):
    """A linear layer over one task's classes. Training gets its loss through one, with any head."""

    def __init__(self, width: int, classes: int, norm: bool, spread: float, rng: torch.Generator) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, eps=1e-5) if norm else nn.Identity()
        shape = classes, width
        self.weight = truncated_normal(*shape, std=spread, rng=rng) if spread else nn.Parameter(torch.zeros(shape))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.norm(features), self.weight, self.bias)


class CosineReadout(nn.Module):
    """Scaled cosines to a direction for each class. Started from class means, it teaches from the first step."""

    SCALE, RATE = 16, 0.1

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(classes, width))

    def start_from(self, means: Tensor) -> None:
        # Adam's steps have a fixed size, so longer rows turn more slowly.
        self.weight.data = F.normalize(means, dim=1) / self.RATE

    def forward(self, features: Tensor) -> Tensor:
        return self.SCALE * F.normalize(features, dim=1) @ F.normalize(self.weight, dim=1).T


class Sample(NamedTuple):
    """A task's images, on the CPU, where sums are deterministic and may be float64."""

    features: Tensor
    labels: Tensor
    """Within the task. Each of its classes is among them."""

    def counts(self) -> Tensor:
        return self.labels.bincount()

    def means(self) -> Tensor:
        """(classes, width)"""
        counts = self.counts()
        sums = torch.zeros(len(counts), self.features.shape[1], dtype=torch.float64)
        return (sums.index_add_(0, self.labels, self.features.double()) / counts[:, None]).float()


@dataclass(frozen=True)
class FinishedTask:
    places: Sequence[int]
    """For each of the task's classes, its index among all. Only a head that revises gets any that it has already."""
    readout: nn.Module
    sample: Callable[[], Sample]
    """The features of all the task's images. The first call costs a pass over them."""
    rng: torch.Generator
    drift: Drift | None = None
    """How training has moved the features, where the method measures that."""


class Head(nn.Module):
    """It learns on the CPU, and the caller then moves it to the device."""

    settings_type: ClassVar[type[Settings]] = Settings
    keeps_readout: ClassVar[bool] = False
    """Whether the readout must be trained even where the method has nothing to train."""
    keeps_means: ClassVar[bool] = False
    """Whether it can find look-alike classes."""
    revises: ClassVar[bool] = False
    """Whether it takes more images of a known class, and can drop a class."""
    calibrated: ClassVar[bool] = False

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__()

    def add_task(self, task: FinishedTask) -> None:
        raise NotImplementedError

    def restore_task(self, classes: int, readout: nn.Module) -> None:
        """Add tensors of the shapes that `add_task` added for so many new classes, for a saved state to fill."""
        raise NotImplementedError

    def scorer(self) -> Scorer:
        """Do the work that depends on no image, once for all the batches that follow."""
        raise NotImplementedError

    def keep(self, places: Sequence[int]) -> None:
        """Drop all other classes."""
        raise NotImplementedError

    def lookalikes(self, task: FinishedTask) -> dict[int, int]:
        """Before `add_task`: the places of new classes that look like a known one, each with that one's."""
        return {}


def fixed(tensor: Tensor) -> nn.Parameter:
    """Counted as learned, and never trained."""
    return nn.Parameter(tensor, requires_grad=False)
