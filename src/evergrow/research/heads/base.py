"""The interface between a head that is a PyTorch module and the rest of evergrow.

evergrow calls a `Head` in three situations:

- After the method has learned a task, it calls `add_task`.
- To predict, it calls `judge` once and applies the returned function to every batch. By default, `judge` uses `scorer`.
- To load a saved model, it constructs the head, calls `restore` once and `restore_task` for each task, and loads the
  state dict.

docs/how-to/extend.md has a complete example.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.heads.base import HeadTraits, Sample
from evergrow.heads.drift import Drift

LogitFunction = Callable[[Tensor], Tensor]
"""A function from features, (batch, width), to the logits of all classes so far, (batch, classes)."""


class Readout(nn.Module):
    """A linear layer from features to the logits of one task's classes, from which training computes its loss."""

    def __init__(self, weight: Tensor, norm: bool = False) -> None:
        """Start from `weight`, (classes, width), and a zero bias. With `norm`, a LayerNorm comes first."""
        super().__init__()
        classes, width = weight.shape
        self.norm = nn.LayerNorm(width, eps=1e-5) if norm else nn.Identity()
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.norm(features), self.weight, self.bias)


class LabelledFeatures(NamedTuple):
    """The features and labels of a task's images, on the CPU."""

    features: Tensor
    """The features, (images, width)."""
    labels: Tensor
    """Each image's class, counted from 0 within the task, (images,). Every class of the task occurs at least once."""

    def means(self) -> Tensor:
        """Return each class's mean feature, (classes, width)."""
        sample = Sample(self.features.numpy(), self.labels.numpy())
        return torch.from_numpy(sample.by_class().means).float()


@dataclass(frozen=True)
class FinishedTask:
    """What `Head.add_task` is told about a task of new classes, once the method has learned it."""

    readout: nn.Module | None
    """The task's trained readout if the head sets `keeps_readouts`, and otherwise None."""
    features: Callable[[], LabelledFeatures]
    """Returns the features of all the task's images. The first call costs a pass over them."""
    rng: torch.Generator
    """The only source of random numbers that the head may use."""
    drift: Drift | None = None
    """An affine estimate of how training on this task moved the features, or None if that was not measured."""


class Head(HeadTraits, nn.Module):
    """The base class of heads, which turn a method's features into class scores.

    A subclass must implement `add_task` and `scorer`. Its state dict is what gets saved, so it also needs `restore` or
    `restore_task` if its tensors grow with the classes or tasks.

    A subclass describes itself with class attributes. `HeadTraits` has the full list, and these are the usual ones:

    - `settings_type`: a subclass of `Settings`, whose fields become recipe keys.
    - `keeps_readouts`: whether `add_task` receives each task's trained readout. The default is False.
    """

    def __init__(self, settings: Any, width: int) -> None:
        """Create a head with no classes. `settings` is a `settings_type`, and `width` is the length of a feature."""
        super().__init__()

    def add_task(self, task: FinishedTask) -> None:
        """Add a task's classes after the existing ones. The head is on the CPU during this call."""
        raise NotImplementedError

    def restore(self, classes: int) -> None:
        """Resize a new head's tensors for this total number of classes, so that a saved state dict can be loaded."""

    def restore_task(self, classes: int, readout: Callable[[], nn.Module]) -> None:
        """Add the tensors of one task, so that a saved state dict can be loaded.

        `classes` is the number of classes in the task. Calling `readout` creates an untrained readout for them.
        """

    def scorer(self) -> LogitFunction:
        """Return the function from features, (batch, width), to the logits of all classes, (batch, classes).

        The function is reused for many batches, so do any work that does not depend on the images before returning it.
        """
        raise NotImplementedError

    def judge(self) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """Return a function like the one from `scorer`, which also returns novelty scores from 0 to 1, (batch,).

        The default novelty score is 1 minus the highest class probability, which only measures a lack of confidence.
        """
        compute_logits = self.scorer()

        def logits_and_novelty(features: Tensor) -> tuple[Tensor, Tensor]:
            logits = compute_logits(features)
            confidence = logits.softmax(1).amax(1)
            return logits, 1 - confidence

        return logits_and_novelty

    def tells_unknowns(self) -> bool:
        """Return whether a novelty score above 0.5 from `judge` means that the image belongs to no known class."""
        return False


def frozen_parameter(tensor: Tensor) -> nn.Parameter:
    """Wrap a tensor so that it counts towards the model's parameters but gets no gradient."""
    return nn.Parameter(tensor, requires_grad=False)
