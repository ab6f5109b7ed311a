"""RanPAC's head (McDonnell et al., NeurIPS 2023): ridge regression on the ReLU of a wide, fixed, random projection.

All it keeps are sums over images. With fixed features, only its penalty depends on how they were split into tasks.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from evergrow.heads.arrays import Indices, Rows, in_parts
from evergrow.heads.base import Sample, Scorer, StatisticsHead, Tensors, padded, with_doubt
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


class ProjectedSettings(Settings):
    projected_width: int = Field(10_000, ge=1, le=20_000)
    """There are so many random features. The model's size grows with the square of it."""


class ProjectedHead(StatisticsHead):
    settings_type = ProjectedSettings
    learned, counters = ("gram", "sums"), ("projection", "penalty")

    def __init__(self, settings: ProjectedSettings, width: int) -> None:
        super().__init__(settings, width)
        self.size = size = settings.projected_width
        self.projection, self.penalty = np.zeros((width, size), np.float32), np.ones(1, np.float32)
        self.gram = np.zeros(size * (size + 1) // 2, np.float32)
        """This is the lower triangle of the sum of h hᵀ over all images."""
        self.sums = np.empty((0, size), np.float32)
        """Each class has the sum of its images' h."""

    @classmethod
    def width_of(cls, tensors: Tensors) -> int:
        return len(tensors["projection"])

    def grow(self, classes: int) -> None:
        self.sums = padded(self.sums, classes)

    def start_task(self, sample: Sample, rng: np.random.Generator) -> None:
        if not self.projection.any():
            self.projection = rng.standard_normal(self.projection.shape, np.float32)
            self.penalty[0] = FIRST_PENALTY * np.square(self._hidden(sample.embeddings[:1000])).sum(1).mean()
        if len(sample.classes) >= LEAST_IMAGES:
            order = rng.permutation(len(sample.classes))
            self.penalty[0] = best_penalty(self._hidden(sample.embeddings[order]), sample.classes[order])

    def add(self, sample: Sample) -> None:
        self._add(sample, 1)

    def forget(self, sample: Sample) -> None:
        self._add(sample, -1)

    def merge(self, index: int, into: int) -> None:
        self.sums[into] += self.sums[index]

    def keep(self, class_indices: Sequence[int]) -> None:
        self.sums = self.sums[list(class_indices)]

    def scorer(self) -> Scorer:
        square, lower = np.empty((self.size, self.size)), np.tri(self.size, dtype=bool)
        square[lower] = square.T[lower] = self.gram
        # Below this, the penalty would be smaller than what storing the sums in float32 has changed.
        least = 2 * float(np.finfo(np.float32).eps) * float(np.linalg.norm(self.gram.astype(np.float64)))
        square[np.diag_indices(self.size)] += max(self.penalty.item(), least)
        weights, projection = (LOGIT_SCALE * np.linalg.solve(square, self.sums.T)).astype(np.float32), self.projection
        return lambda embeddings: with_doubt(np.maximum(embeddings @ projection, 0) @ weights)

    def _hidden(self, embeddings: Rows) -> NDArray[np.float64]:
        return np.maximum(embeddings @ self.projection, 0).astype(np.float64)

    def _add(self, sample: Sample, sign: int) -> None:
        gram = np.zeros((self.size, self.size))
        for part in in_parts(len(sample.classes), 5000):
            hidden = self._hidden(sample.embeddings[part])
            gram += hidden.T @ hidden
            classes, _, counts, means = Sample(hidden.astype(np.float32), sample.classes[part]).by_class()
            self.sums[classes] += sign * counts[:, None] * means
        self.gram += sign * gram[np.tri(self.size, dtype=bool)]


def best_penalty(hidden: NDArray[np.float64], classes: Indices) -> float:
    """Give the penalty with the least squared error on the last fifth of the rows, after a fit to the others.

    One eigendecomposition, of the smaller of the two Gram matrices, serves all penalties.
    """
    fitted, targets = len(hidden) * (HELD_OUT - 1) // HELD_OUT, 1.0 * (classes[:, None] == np.unique(classes))
    (own, held), (own_targets, held_targets) = np.split(hidden, [fitted]), np.split(targets, [fitted])
    if fitted <= own.shape[1]:
        gram, reading, aim = own @ own.T, held @ own.T, own_targets
    else:
        gram, reading, aim = own.T @ own, held, own.T @ own_targets
    values, vectors = np.linalg.eigh(gram)
    values, reading, aim = values.clip(min=0)[:, None], reading @ vectors, vectors.T @ aim
    return min(PENALTIES, key=lambda penalty: np.square(reading @ (aim / (values + penalty)) - held_targets).mean())
