"""What the rest of evergrow asks of a head that is a PyTorch module."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.heads.base import HeadTraits, Sample
from evergrow.heads.drift import Drift

Logits = Callable[[Tensor], Tensor]
"""Takes features, (batch, width), and gives logits for all classes so far."""


class Readout(nn.Module):
    """A linear layer over one task's classes, through which training gets its loss. `norm` adds a LayerNorm."""

    def __init__(self, weight: Tensor, norm: bool = False) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(weight.shape[1], eps=1e-5) if norm else nn.Identity()
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(len(weight)))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.norm(features), self.weight, self.bias)


class LabelledFeatures(NamedTuple):
    """The features of a task's images, on the CPU."""

    features: Tensor
    labels: Tensor
    """These count within the task, and each of its classes is among them."""

    def means(self) -> Tensor:
        """Give each class's mean feature, (classes, width)."""
        return torch.from_numpy(Sample(self.features.numpy(), self.labels.numpy()).by_class()[3]).float()


@dataclass(frozen=True)
class FinishedTask:
    """A task of new classes that the method has learned, as a head gets it."""

    readout: nn.Module | None
    """Only a head that keeps readouts gets the trained one."""
    features: Callable[[], LabelledFeatures]
    """Gives the features of all the task's images. The first call costs a pass over them."""
    rng: torch.Generator
    drift: Drift | None = None
    """Training has moved the features so, where that is measured."""


class Head(HeadTraits, nn.Module):
    """Turns a feature into a class. It learns on the CPU, and the caller then moves it to the device."""

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__()

    def add_task(self, task: FinishedTask) -> None:
        raise NotImplementedError

    def restore(self, classes: int) -> None:
        """Give a new head's tensors the shapes that they have with so many classes, for a saved state to fill."""

    def restore_task(self, classes: int, readout: Callable[[], nn.Module]) -> None:
        """Add the tensors of one task of so many classes, for a saved state to fill."""

    def scorer(self) -> Logits:
        """Do the work that depends on no image, once for all the batches that follow."""
        raise NotImplementedError

    def judge(self) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """Do as `scorer` does, with a novelty from 0 to 1, which here is only a lack of confidence."""
        score = self.scorer()

        def with_novelty(features: Tensor) -> tuple[Tensor, Tensor]:
            logits = score(features)
            return logits, 1 - logits.softmax(1).amax(1)

        return with_novelty

    def tells_unknowns(self) -> bool:
        """Say whether a novelty above a half means that a photo is like nothing learned."""
        return False


def frozen_parameter(tensor: Tensor) -> nn.Parameter:
    """Wrap a tensor that counts as learned, and is never trained."""
    return nn.Parameter(tensor, requires_grad=False)
