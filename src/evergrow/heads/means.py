"""What the heads that keep each class's mean feature share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.heads.base import FinishedTask, Head, fixed

ALIKE_FROM = 0.25
"""A class looks like another if this share of its images is nearer to that one's mean than to the rest of its own."""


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
                to_rest = (own - own.mean(0)).norm(dim=1) * len(own) / (len(own) - 1)
                to_known, nearest = torch.cdist(own, known).min(1)
                votes = nearest[to_known < to_rest].bincount(minlength=1)
                if votes.max() >= max(2, ALIKE_FROM * len(own)):
                    found[place] = int(votes.argmax())
        return found

    def _known_means(self, task: FinishedTask) -> Tensor:
        return task.drift.of_points(self.means) if task.drift else self.means.data

    def _pad(self, classes: int) -> None:
        self.means, self.counts = fixed(F.pad(self.means, (0, 0, 0, classes))), F.pad(self.counts, (0, classes))
