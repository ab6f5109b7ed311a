"""What the heads that keep each class's mean feature share."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.heads.arrays import Indices, squared_lengths
from evergrow.heads.base import Sample, StatisticsHead, Tensors, padded
from evergrow.heads.drift import Drift

ALIKE_WITHIN = 0.2
"""A class looks like another if the squared distance of their means is below this share of its own images' variance."""


class MeansHead(StatisticsHead):
    learned: ClassVar[tuple[str, ...]] = ("means",)
    counters: ClassVar[tuple[str, ...]] = ("counts",)

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.means, self.counts = np.empty((0, width), np.float32), np.empty(0, np.int64)

    @classmethod
    def width_of(cls, tensors: Tensors) -> int:
        return tensors["means"].shape[-1]

    def grow(self, classes: int) -> None:
        self.means, self.counts = padded(self.means, classes), padded(self.counts, classes)

    def add(self, sample: Sample) -> None:
        classes, _, counts, means = sample.by_class()
        self._join(classes, counts, means)

    def forget(self, sample: Sample) -> None:
        classes, _, counts, means = sample.by_class()
        self._join(classes, -counts, means)

    def merge(self, index: int, into: int) -> None:
        self._join(np.array([into]), self.counts[[index]], self.means[[index]])

    def absorb(self, other: Self, class_indices: Sequence[int]) -> None:
        self._join(np.array(class_indices), other.counts, other.means)

    def keep(self, class_indices: Sequence[int]) -> None:
        self.means, self.counts = self.means[list(class_indices)], self.counts[list(class_indices)]

    def follow(self, drift: Drift) -> None:
        self.means[self.counts > 0] = drift.of_points(self.means[self.counts > 0])

    def lookalikes(self, sample: Sample) -> dict[int, int]:
        known, found = np.flatnonzero(self.counts), {}
        for index in np.setdiff1d(sample.classes, known) if len(known) else ():
            own = sample.embeddings[sample.classes == index]
            if len(own) > 1 and (variance := own.var(0, ddof=1).sum()):
                # Means of few images lie apart by chance, by the spread over their numbers.
                chance = 1 / self.counts[known] + 1 / len(own)
                gaps = squared_lengths(self.means[known] - own.mean(0))[:, 0] / variance - chance
                if gaps.min() < ALIKE_WITHIN:
                    found[int(index)] = int(known[gaps.argmin()])
        return found

    def _join(self, classes: Indices, counts: Indices, means: NDArray[Any]) -> None:
        """Add a group of photos to each of these classes. A group with a negative count leaves its class."""
        totals = self.counts[classes] + counts
        moved = self.means[classes] + (counts / np.maximum(totals, 1))[:, None] * (means - self.means[classes])
        self.means[classes], self.counts[classes] = moved * (totals > 0)[:, None], totals
