"""RanPAC's head (McDonnell et al., NeurIPS 2023): ridge regression on the ReLU of a wide, fixed, random projection.

All it keeps are sums over images. With fixed features, only its penalty depends on how they were split into tasks.
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from evergrow.heads.base import FinishedTask, LabelledFeatures, RevisableHead, Scorer, frozen_parameter
from evergrow.utils.settings import Settings

PENALTIES = [10.0**power for power in range(-8, 9)]
HELD_OUT = 5
"""One in so many of a task's images is held out to choose the penalty."""
LEAST_IMAGES = 50
"""A task with fewer cannot tell penalties apart, and leaves the one that there is."""
FIRST_PENALTY = 0.01
"""Until a task has chosen one, the penalty is this share of the mean squared length of h."""
LOGIT_SCALE = 10
"""The regression aims at 0 and 1. This turns its outputs into logits, and moves no label."""
ROWS = 1000
"""The Gram matrix grows by so many images at a time, which bounds the memory."""


class ProjectedSettings(Settings):
    projected_width: int = Field(10_000, ge=1, le=20_000)
    """There are so many random features. The model's size grows with the square of it."""


class ProjectedHead(RevisableHead):
    settings_type = ProjectedSettings
    projection: Tensor
    penalty: Tensor

    def __init__(self, settings: ProjectedSettings, width: int) -> None:
        super().__init__(settings, width)
        self.size = size = settings.projected_width
        self.register_buffer("projection", torch.zeros(width, size))
        self.register_buffer("penalty", torch.ones(1))
        self.gram = frozen_parameter(torch.zeros(size * (size + 1) // 2))
        """This is the lower triangle of the sum of h hᵀ over all images."""
        self.sums = frozen_parameter(torch.empty(0, size))
        """Each class has the sum of its images' h."""

    def add_task(self, task: FinishedTask) -> None:
        sample = task.features()
        if not len(self.sums):
            self.projection.normal_(generator=task.rng)
            self.penalty.fill_(FIRST_PENALTY * self._hidden(sample.features[:ROWS]).square().sum(1).mean())
        if len(sample.labels) >= LEAST_IMAGES:
            order = torch.randperm(len(sample.labels), generator=task.rng)
            self.penalty.fill_(best_penalty(self._hidden(sample.features[order]), F.one_hot(sample.labels[order])))
        self._pad(max(task.class_indices) + 1)
        self._add(sample, task.class_indices, 1)

    def restore(self, classes: int) -> None:
        self._pad(classes)

    def keep(self, class_indices: Sequence[int]) -> None:
        self.sums = frozen_parameter(self.sums[list(class_indices)])

    def forget(self, sample: LabelledFeatures, class_indices: Sequence[int]) -> None:
        self._add(sample, class_indices, -1)

    def merge(self, index: int, into: int) -> None:
        self.sums[into] += self.sums[index]

    def scorer(self) -> Scorer:
        gram = self.gram.cpu().double()
        lower = torch.ones(self.size, self.size, dtype=torch.bool).tril_()
        square = gram.new_zeros(lower.shape).masked_scatter_(lower, gram)
        # Below this, the penalty would be smaller than what storing the sums in float32 has changed.
        least = 2 * torch.finfo(torch.float32).eps * float(gram.norm())
        square.diagonal().add_(max(float(self.penalty), least))
        sums = self.sums.cpu().double().T
        # It fails where photos were forgotten whose features had moved since they were learned.
        factor, failed = torch.linalg.cholesky_ex(square)
        weights = torch.linalg.solve(square + square.tril(-1).T, sums) if failed else torch.cholesky_solve(sums, factor)
        weights, projection = (LOGIT_SCALE * weights).float().to(self.sums.device), self.projection
        return lambda features: (features @ projection).relu() @ weights

    def _hidden(self, features: Tensor) -> Tensor:
        return (features @ self.projection).relu().double()

    def _add(self, sample: LabelledFeatures, class_indices: Sequence[int], sign: int) -> None:
        gram, classes = torch.zeros(self.size, self.size, dtype=torch.float64), torch.tensor(class_indices)
        for features, labels in zip(sample.features.split(ROWS), sample.labels.split(ROWS), strict=True):
            hidden = self._hidden(features)
            gram.addmm_(hidden.T, hidden, alpha=sign)
            self.sums.index_add_(0, classes[labels], hidden.float(), alpha=sign)
        self.gram.add_(torch.cat([row[: index + 1] for index, row in enumerate(gram)]))

    def _pad(self, classes: int) -> None:
        self.sums = frozen_parameter(F.pad(self.sums, (0, 0, 0, max(0, classes - len(self.sums)))))


def best_penalty(hidden: Tensor, targets: Tensor) -> float:
    """Give the penalty with the least squared error on the last fifth of the rows, after a fit to the others.

    One eigendecomposition, of the smaller of the two Gram matrices, serves all penalties.
    """
    fitted = len(hidden) * (HELD_OUT - 1) // HELD_OUT
    (own, held), (own_targets, held_targets) = hidden.tensor_split([fitted]), targets.double().tensor_split([fitted])
    if fitted <= own.shape[1]:
        gram, reading, aim = own @ own.T, held @ own.T, own_targets
    else:
        gram, reading, aim = own.T @ own, held, own.T @ own_targets
    values, vectors = torch.linalg.eigh(gram)
    values, reading, aim = values.clamp(min=0)[:, None], reading @ vectors, vectors.T @ aim
    return min(PENALTIES, key=lambda penalty: float(F.mse_loss(reading @ (aim / (values + penalty)), held_targets)))
