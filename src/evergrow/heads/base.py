"""What the rest of evergrow asks of a head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.heads.drift import Drift
from evergrow.utils.settings import Settings

Scorer = Callable[[Tensor], Tensor]
"""Takes features, (batch, width), and gives logits for all classes so far."""

Judge = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Takes features, and gives their logits and their novelty, (batch,), which is from 0 to 1."""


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
    """The features of a task's images. They are on the CPU, where sums are deterministic and may be float64."""

    features: Tensor
    labels: Tensor
    """These count within the task, and each of its classes is among them."""

    def counts(self) -> Tensor:
        return self.labels.bincount()

    def means(self) -> Tensor:
        """Give each class's mean feature, (classes, width)."""
        counts = self.counts()
        sums = torch.zeros(len(counts), self.features.shape[1], dtype=torch.float64)
        return (sums.index_add_(0, self.labels, self.features.double()) / counts[:, None]).float()


class LeftOut(NamedTuple):
    """The answers for those images of a sample that could be left out. A class's only image cannot."""

    images: Tensor
    """These are their indices in the sample."""
    classes: Tensor
    predicted: Tensor
    confidences: Tensor


@dataclass(frozen=True)
class FinishedTask:
    """A task that the method has learned, as a head gets it."""

    class_indices: Sequence[int]
    """The task's classes have these indices among all. Only a `RevisableHead` gets any that it has already."""
    readout: nn.Module | None
    """Only a `ReadoutHead` gets the trained readout."""
    features: Callable[[], LabelledFeatures]
    """Gives the features of all the task's images. The first call costs a pass over them."""
    rng: torch.Generator
    drift: Drift | None = None
    """Training has moved the features so, where the method measures that."""


class Head(nn.Module):
    """Turns a feature into a class. It learns on the CPU, and the caller then moves it to the device."""

    settings_type: ClassVar[type[Settings]] = Settings
    can_leave_out: ClassVar[bool] = False
    """It has `left_out`."""

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__()

    def add_task(self, task: FinishedTask) -> None:
        raise NotImplementedError

    def restore(self, classes: int) -> None:
        """Give a new head's tensors the shapes that they have with so many classes, for a saved state to fill."""

    def scorer(self) -> Scorer:
        """Do the work that depends on no image, once for all the batches that follow."""
        raise NotImplementedError

    def judge(self) -> Judge:
        """Do as `scorer` does, with novelty, which here is only a lack of confidence."""
        score = self.scorer()

        def judged(features: Tensor) -> tuple[Tensor, Tensor]:
            logits = score(features)
            return logits, 1 - logits.softmax(1).amax(1)

        return judged

    def tells_unknowns(self) -> bool:
        """Say whether a novelty above a half means that a photo is like nothing learned."""
        return False

    def left_out(self, judge: Judge, sample: LabelledFeatures, class_indices: Sequence[int]) -> LeftOut | None:
        """Classify learned images by what `judge` gave, each as if it alone were new. One class gives None."""
        raise NotImplementedError

    def lookalikes(self, task: FinishedTask) -> dict[int, int] | None:
        """Before `add_task`, give the index of each new class that looks like a known one, with that one's.

        A head that cannot tell gives None.
        """
        return None

    def is_calibrated(self) -> bool:
        """Say whether a confidence is about the chance of being right."""
        return False


class RevisableHead(Head):
    """A head that takes more images of a known class, gives images up again, and can join or drop classes."""

    def keep(self, class_indices: Sequence[int]) -> None:
        """Drop all other classes."""
        raise NotImplementedError

    def forget(self, sample: LabelledFeatures, class_indices: Sequence[int]) -> None:
        """Take images out of the classes with these indices. A class that is left empty keeps its place."""
        raise NotImplementedError

    def merge(self, index: int, into: int) -> None:
        """Add one class's images to another's. The caller then drops the first."""
        raise NotImplementedError


class Texts(NamedTuple):
    """What a backbone's text tower makes of some classes."""

    classes: Tensor
    """Each has a unit vector, or zeros where its name means nothing."""
    scale: float
    blank: Tensor | None
    """This is the vector of a blank frame. It is given with classes that have no photos."""


class TextHead(RevisableHead):
    """A head that reads class names, and so can have a class without images."""

    def set_texts(self, class_indices: Sequence[int], texts: Texts) -> None:
        """An index past the last adds a class."""
        raise NotImplementedError

    def has_texts(self) -> bool:
        """Say whether it has been given any, which it is wherever the backbone has a text tower."""
        raise NotImplementedError


class ReadoutHead(Head):
    """A head that keeps each task's readout, which is trained even where the method has nothing to train."""

    def restore_readout(self, readout: nn.Module) -> None:
        """Add one task's readout, for a saved state to fill."""
        raise NotImplementedError


class WideningHead(Head):
    """A head for a method whose feature gets another `width` numbers with each task."""

    def restore_task(self, classes: int) -> None:
        """Add the tensors of one task of so many classes, for a saved state to fill."""
        raise NotImplementedError


def frozen_parameter(tensor: Tensor) -> nn.Parameter:
    """Wrap a tensor that counts as learned, and is never trained."""
    return nn.Parameter(tensor, requires_grad=False)
