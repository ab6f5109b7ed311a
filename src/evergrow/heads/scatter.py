"""What the heads that keep class means and one shared scatter have in common.

These are sums over photos. With frozen features they do not depend on how the photos came, and one can be taken out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from evergrow.heads.base import FinishedTask, LabelledFeatures, LeftOut, RevisableHead, Scorer, frozen_parameter
from evergrow.heads.discriminant import Discriminant
from evergrow.heads.means import MeansHead

LEAST_SHRINKAGE = 0.1

LeftOutScorer = Callable[[Tensor, Tensor], Tensor]
"""Takes the features of learned images and their classes' indices, and gives each one's logits as if it were new."""


class ScatterHead(MeansHead, RevisableHead):
    can_leave_out = True
    freedom: Tensor
    """These are the scatter's degrees of freedom: images less classes, removed ones included."""

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.width = width
        self.scatter = frozen_parameter(torch.zeros(width * (width + 1) // 2))
        """This is the scatter of all images about their classes' means. Only the lower triangle is kept."""
        self.register_buffer("freedom", torch.zeros(1, dtype=torch.int64))

    def add_task(self, task: FinishedTask) -> None:
        sample, scatter, known = task.features(), self._square(), self._known_means(task)
        if task.drift:
            scatter = task.drift.of_scatter(scatter)
        rows, freedom = _spread(sample, task.class_indices, known, self.counts)
        self._set_scatter(scatter.addmm_(rows.T, rows), freedom)
        super().add_task(task)

    def forget(self, sample: LabelledFeatures, class_indices: Sequence[int]) -> None:
        super().forget(sample, class_indices)
        rows, freedom = _spread(sample, class_indices, self.means, self.counts)
        self._set_scatter(_without_negative_variance(self._square().addmm_(rows.T, rows, alpha=-1)), -freedom)

    def merge(self, index: int, into: int) -> None:
        if self.counts[index] and self.counts[into]:
            row = _apart(self.means[index], self.counts[index], self.means[into], self.counts[into]).double()
            self._set_scatter(self._square().addr_(row, row), 1)
        super().merge(index, into)

    def scorer(self) -> Scorer:
        judge = self.judge()
        return lambda features: judge(features)[0]

    def left_out(self, sample: LabelledFeatures, class_indices: Sequence[int]) -> LeftOut | None:
        classes = torch.tensor(class_indices)[sample.labels]
        images = (self.counts[classes] > 1).nonzero()[:, 0]
        if len(self.counts) < 2 or not len(images):
            return None
        score = self._left_out_scorer()
        best = [score(sample.features[part], classes[part]).softmax(1).max(1) for part in images.split(1000)]
        confidences, predicted = map(torch.cat, zip(*best, strict=True))
        return LeftOut(images, classes[images], predicted, confidences)

    def is_calibrated(self) -> bool:
        return True

    def tells_unknowns(self) -> bool:
        return True

    def discriminant(self, images_a_direction: float) -> Discriminant:
        """Take the classes that have photos. The covariance is half trusted at so many images for each direction."""
        freedom, filled = int(self.freedom), self.counts.cpu().nonzero()[:, 0].tolist()
        shrinkage = LEAST_SHRINKAGE + images_a_direction * self.width / max(1, freedom)
        return Discriminant(self.means[filled], self.counts[filled], self._square(), freedom, shrinkage)

    def _left_out_scorer(self) -> LeftOutScorer:
        raise NotImplementedError

    def _set_scatter(self, scatter: Tensor, more_freedom: int) -> None:
        self.freedom += more_freedom
        lower = scatter.masked_select(self._lower()).float()
        self.scatter = frozen_parameter(lower if self.freedom else torch.zeros_like(lower))  # not what rounding left

    def _lower(self) -> Tensor:
        return torch.ones(self.width, self.width, dtype=torch.bool).tril()

    def _square(self) -> Tensor:
        lower = torch.zeros(self.width, self.width).masked_scatter_(self._lower(), self.scatter.cpu())
        return (lower + lower.tril(-1).T).double()


def _spread(
    sample: LabelledFeatures, class_indices: Sequence[int], means: Tensor, counts: Tensor
) -> tuple[Tensor, int]:
    """Give rows whose scatter these photos add to that of classes with these means, and their degrees of freedom."""
    own_means, own_counts = sample.means(), sample.counts()
    apart = [
        _apart(own_means[label], own_counts[label], means[index], counts[index])
        for label, index in enumerate(class_indices)
        if index < len(counts) and counts[index]
    ]
    rows = torch.vstack([sample.features - own_means[sample.labels], *apart]).double()
    return rows, len(rows) - len(own_means)


def _apart(mean: Tensor, count: Tensor, other_mean: Tensor, other_count: Tensor) -> Tensor:
    """Two groups of one class's photos also scatter by as much as their means lie apart."""
    return (mean - other_mean) * (1 / count + 1 / other_count).rsqrt()


def _without_negative_variance(scatter: Tensor) -> Tensor:
    """After training, a photo's feature is not quite the one that was added, so too much may have been taken out."""
    slack = LEAST_SHRINKAGE / 10 * scatter.diagonal().mean()
    if not torch.linalg.cholesky_ex(scatter + slack * torch.eye(len(scatter))).info:
        return scatter
    variances, directions = torch.linalg.eigh(scatter)
    return directions * variances.clamp(min=0) @ directions.T
