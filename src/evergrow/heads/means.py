"""The base class of the heads that keep a running mean embedding per class."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from evergrow.heads.arrays import Indices, Rows, padded, squared_lengths
from evergrow.heads.base import Sample, StatisticsHead, Tensors
from evergrow.heads.drift import Drift

MAX_LOOKALIKE_DISTANCE = 0.2
"""A new class resembles a known one if the squared distance between their means is below this share of the new class's
variance. This only triggers advice, and does not affect any score."""


class MeansHead(StatisticsHead):
    """Keeps the class means up to date as photos are added, removed and merged. A subclass adds `scorer`.

    Attributes:
        means: The mean embedding per class, or zeros for a class without photos, (classes, width).
        counts: The number of photos per class, (classes,).
    """

    parameter_names: ClassVar[tuple[str, ...]] = ("means",)
    buffer_names: ClassVar[tuple[str, ...]] = ("counts",)

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.means = np.empty((0, width), np.float32)
        self.counts = np.empty(0, np.int64)

    @classmethod
    def width_of(cls, tensors: Tensors) -> int:
        return tensors["means"].shape[-1]

    def grow(self, class_count: int) -> None:
        self.means = padded(self.means, class_count)
        self.counts = padded(self.counts, class_count)

    def add(self, sample: Sample) -> None:
        groups = sample.by_class()
        self._add_groups(groups.classes, groups.counts, groups.means)

    def forget(self, sample: Sample) -> None:
        groups = sample.by_class()
        self._add_groups(groups.classes, -groups.counts, groups.means)

    def merge(self, index: int, into: int) -> None:
        self._add_groups(np.array([into]), self.counts[[index]], self.means[[index]])

    def absorb(self, other: Self, class_indices: Sequence[int]) -> None:
        self._add_groups(np.array(class_indices), other.counts, other.means)

    def keep(self, class_indices: Sequence[int]) -> None:
        self.means = self.means[list(class_indices)]
        self.counts = self.counts[list(class_indices)]

    def follow(self, drift: Drift) -> None:
        has_photos = self.counts > 0
        self.means[has_photos] = drift.of_points(self.means[has_photos])

    def lookalikes(self, sample: Sample) -> dict[int, int]:
        known_classes = np.flatnonzero(self.counts)
        if not len(known_classes):
            return {}
        lookalikes = {}
        for new_class in np.setdiff1d(sample.classes, known_classes):
            embeddings = sample.embeddings[sample.classes == new_class]
            variance = embeddings.var(0, ddof=1).sum() if len(embeddings) > 1 else 0
            if not variance:
                continue
            distances = squared_lengths(self.means[known_classes] - embeddings.mean(0))[:, 0] / variance
            # Two means of the same distribution lie this far apart from sampling error alone.
            distances_by_chance = 1 / self.counts[known_classes] + 1 / len(embeddings)
            gaps = distances - distances_by_chance
            if gaps.min() < MAX_LOOKALIKE_DISTANCE:
                lookalikes[int(new_class)] = int(known_classes[gaps.argmin()])
        return lookalikes

    def _add_groups(self, classes: Indices, counts: Indices, means: Rows) -> None:
        """Add one group of photos to each of `classes`, given its size and mean. A negative size removes the group."""
        totals = self.counts[classes] + counts
        group_shares = counts / np.maximum(totals, 1)
        new_means = self.means[classes] + group_shares[:, None] * (means - self.means[classes])
        self.means[classes] = new_means * (totals > 0)[:, None]
        self.counts[classes] = totals
