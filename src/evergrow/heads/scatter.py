"""What the heads that keep class means and one shared scatter have in common.

These are sums over photos. With frozen features they do not depend on how the photos came, and one can be taken out.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from evergrow.heads.base import FinishedTask, Judge, LabelledFeatures, LeftOut, RevisableHead, Scorer, frozen_parameter
from evergrow.heads.discriminant import Discriminant
from evergrow.heads.means import MeansHead

LEAST_SHRINKAGE = 0.1


class ScatterJudge(Protocol):
    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]: ...

    def left_out(self, features: Tensor, classes: Tensor) -> Tensor:
        """Give the logits of learned images of these classes, each as if it were new."""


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
        if task.drift:
            self._set_scatter(task.drift.of_scatter(self._square().double()).take(_lower(self.width)), 0)
        self._add_rows(*_spread(task.features(), task.class_indices, self._known_means(task), self.counts))
        super().add_task(task)

    def forget(self, sample: LabelledFeatures, class_indices: Sequence[int]) -> None:
        super().forget(sample, class_indices)
        self._add_rows(*_spread(sample, class_indices, self.means, self.counts), sign=-1)
        # After training, a photo's feature is not quite the one that was added, so too much may have been taken out.
        diagonal = (shape := self._square()).diagonal()
        diagonal += LEAST_SHRINKAGE / 10 * diagonal.mean()
        if self.freedom and torch.linalg.cholesky_ex(shape).info:
            variances, directions = torch.linalg.eigh(self._square().double())
            self._set_scatter((directions * variances.clamp(min=0) @ directions.T).take(_lower(self.width)), 0)

    def merge(self, index: int, into: int) -> None:
        if self.counts[index] and self.counts[into]:
            row = _apart(self.means[index], self.counts[index], self.means[into], self.counts[into])
            self._add_rows(row[None].double(), 1)
        super().merge(index, into)

    def scorer(self) -> Scorer:
        judge = self.judge()
        return lambda features: judge(features)[0]

    def left_out(self, judge: Judge, sample: LabelledFeatures, class_indices: Sequence[int]) -> LeftOut | None:
        classes, device = torch.tensor(class_indices)[sample.labels], self.means.device
        images = (self.counts.cpu()[classes] > 1).nonzero()[:, 0]
        if len(self.counts) < 2 or not len(images):
            return None
        score = cast(ScatterJudge, judge).left_out
        parts = [score(sample.features[part].to(device), classes[part].to(device)) for part in images.split(1000)]
        confidences, predicted = map(torch.cat, zip(*(part.softmax(1).cpu().max(1) for part in parts), strict=True))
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

    def _add_rows(self, rows: Tensor, freedom: int, sign: int = 1) -> None:
        self._set_scatter(self.scatter + sign * (rows.T @ rows).take(_lower(self.width)), sign * freedom)

    def _set_scatter(self, lower: Tensor, more_freedom: int) -> None:
        self.freedom += more_freedom
        self.scatter = frozen_parameter(lower.float() if self.freedom else 0 * self.scatter)  # not what rounding left

    def _square(self) -> Tensor:
        lower = torch.zeros(self.width, self.width).put_(_lower(self.width), self.scatter.cpu())
        square = lower + lower.T
        square.diagonal().div_(2)
        return square


@cache
@torch.inference_mode(False)
def _lower(width: int) -> Tensor:
    """Give the places of a square's lower triangle, row by row."""
    rows, columns = torch.tril_indices(width, width)
    return rows * width + columns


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
