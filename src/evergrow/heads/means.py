"""What the heads that keep each class's mean feature share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.heads.base import FinishedTask, Head, LabelledFeatures, frozen_parameter

ALIKE_WITHIN = 0.2
"""A class looks like another if the squared distance of their means is below this share of its own images' variance."""


class MeansHead(Head):
    counts: Tensor

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.means = frozen_parameter(torch.empty(0, width))
        self.register_buffer("counts", torch.empty(0, dtype=torch.int64))

    def add_task(self, task: FinishedTask) -> None:
        class_indices, sample = list(task.class_indices), task.features()
        self.means = frozen_parameter(self._known_means(task))
        self._pad(max(0, max(class_indices) + 1 - len(self.means)))
        self.counts[class_indices] += sample.counts()
        self.means[class_indices] += (sample.counts() / self.counts[class_indices])[:, None] * (
            sample.means() - self.means[class_indices]
        )

    def restore(self, classes: int) -> None:
        self._pad(classes)

    def keep(self, class_indices: Sequence[int]) -> None:
        self.means, self.counts = frozen_parameter(self.means[list(class_indices)]), self.counts[list(class_indices)]

    def forget(self, sample: LabelledFeatures, class_indices: Sequence[int]) -> None:
        indices = list(class_indices)
        self.counts[indices] -= sample.counts()
        left = self.counts[indices, None]
        moved = self.means[indices] + sample.counts()[:, None] / left * (self.means[indices] - sample.means())
        self.means[indices] = moved.where(left > 0, 0)

    def merge(self, index: int, into: int) -> None:
        self.counts[into] += self.counts[index]
        self.means[into] += self.counts[index] / self.counts[into].clamp(min=1) * (self.means[index] - self.means[into])

    def lookalikes(self, task: FinishedTask) -> dict[int, int]:
        known, sample, found = self._known_means(task), task.features(), {}
        for label, index in enumerate(task.class_indices):
            own = sample.features[sample.labels == label]
            if self.counts.any() and not self.counts[index : index + 1].any() and len(own) > 1:
                # Means of few images lie apart by chance, by the spread over their numbers.
                gaps = (known - own.mean(0)).square().sum(1) / own.var(0).sum() - 1 / self.counts - 1 / len(own)
                gaps[self.counts == 0] = torch.inf
                if gaps.min() < ALIKE_WITHIN:
                    found[index] = int(gaps.argmin())
        return found

    def nearest(self, class_indices: Sequence[int]) -> list[int]:
        """Give the other class with photos whose mean is the closest to each of these."""
        means = self.means.cpu()
        distances = torch.cdist(means[list(class_indices)], means).masked_fill(self.counts.cpu() == 0, torch.inf)
        distances[range(len(class_indices)), list(class_indices)] = torch.inf
        return distances.argmin(1).tolist()

    def _known_means(self, task: FinishedTask) -> Tensor:
        return task.drift.of_points(self.means) if task.drift else self.means.data

    def _pad(self, classes: int) -> None:
        self.means, self.counts = (
            frozen_parameter(F.pad(self.means, (0, 0, 0, classes))),
            F.pad(self.counts, (0, classes)),
        )
