"""What the rest of evergrow asks of a head."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.settings import Settings


class Readout(nn.Module):
    """A linear layer over one task's classes. Training gets its loss through one, with any head."""

    def __init__(self, width: int, classes: int, norm: bool, spread: float, rng: torch.Generator) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, eps=1e-5) if norm else nn.Identity()
        self.weight = nn.Parameter(torch.zeros(classes, width))
        if spread:
            nn.init.trunc_normal_(self.weight, std=spread, generator=rng)
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.norm(features), self.weight, self.bias)


@dataclass(frozen=True)
class FinishedTask:
    classes: int
    readout: Readout
    features: Iterable[tuple[Tensor, Tensor]]
    """Batches of features with their labels within the task. Iterating costs a pass over the images."""

    def class_means(self) -> Tensor:
        return class_means(self.features, self.classes)


class Head(nn.Module):
    """Called with features, (batch, width), it gives logits for all classes so far."""

    settings_type: ClassVar[type[Settings]] = Settings
    keeps_readout: ClassVar[bool] = False
    """Whether the readout must be trained even where the method has nothing to train."""

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__()

    def add_task(self, task: FinishedTask) -> None:
        raise NotImplementedError

    def restore_task(self, readout: Readout) -> None:
        """Add tensors of the shapes that `add_task` added for such a readout, for a saved state to fill."""
        raise NotImplementedError


def class_means(batches: Iterable[tuple[Tensor, Tensor]], classes: int) -> Tensor:
    """Each class's mean feature, (classes, width). It sums by a product, which is deterministic on any device."""
    sums, counts = torch.zeros(()), torch.zeros(())
    for features, labels in batches:
        members = F.one_hot(labels, classes).T.float()
        sums, counts = sums + members @ features, counts + members.sum(1, keepdim=True)
    return sums / counts
