"""What the heads that keep each class's mean feature share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.heads.base import FinishedTask, Head, fixed

ALIKE_WITHIN = 0.2
"""A class looks like another if the squared distance of their means is below this share of its own images' variance."""


class MeansHead(Head):
    keeps_means = True
    counts: Tensor

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.means = fixed(torch.empty(0, width))
        self.register_buffer("counts", torch.empty(0, dtype=torch.int64))

    def add_task(self, task: FinishedTask) -> None:
        places, sample = list(task.places), task.sample()
        self.means = fixed(self._known_means(task))
        self._pad(max(0, max(places) + 1 - len(self.means)))
        self.counts[places] += sample.counts()
        self.means[places] += (sample.counts() / self.counts[places])[:, None] * (sample.means() - self.means[places])

    def restore_task(self, classes: int, readout: nn.Module) -> None:
        self._pad(classes)

    def keep(self, places: Sequence[int]) -> None:
        self.means, self.counts = fixed(self.means[list(places)]), self.counts[list(places)]

    def lookalikes(self, task: FinishedTask) -> dict[int, int]:
        known, sample, found = self._known_means(task), task.sample(), {}
        for label, place in enumerate(task.places):
            own = sample.features[sample.labels == label]
            if 0 < len(known) <= place and len(own) > 1:
                # Means of few images lie apart by chance, by the spread over their numbers.
                gaps = (known - own.mean(0)).square().sum(1) / own.var(0).sum() - 1 / self.counts - 1 / len(own)
                if gaps.min() < ALIKE_WITHIN:
                    found[place] = int(gaps.argmin())
        return found

    def _known_means(self, task: FinishedTask) -> Tensor:
        return task.drift.of_points(self.means) if task.drift else self.means.data

    def _pad(self, classes: int) -> None:
        self.means, self.counts = fixed(F.pad(self.means, (0, 0, 0, classes))), F.pad(self.counts, (0, classes))
