"""What the heads that keep class means and one shared scatter have in common."""

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from evergrow.heads.arrays import Indices, Rows, in_parts
from evergrow.heads.base import Sample, Scorer
from evergrow.heads.discriminant import Discriminant, inverse_cholesky
from evergrow.heads.drift import Drift
from evergrow.heads.means import MeansHead

LEAST_SHRINKAGE = 0.1


class ScatterScorer(Protocol):
    def __call__(self, features: Rows, /) -> tuple[Rows, Rows]: ...
    def left_out(self, features: Rows, classes: Indices) -> Rows: ...


class ScatterHead(MeansHead):
    measures_spread = True
    learned: ClassVar[tuple[str, ...]] = (*MeansHead.learned, "scatter")
    counters: ClassVar[tuple[str, ...]] = (*MeansHead.counters, "degrees_of_freedom")

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.scatter = np.zeros(width * (width + 1) // 2, np.float32)
        """This is the scatter of all photos about their classes' means. Only the lower triangle is kept."""
        self.degrees_of_freedom = np.zeros(1, np.int64)
        """The scatter has one for each photo, less one for each class."""

    def add(self, sample: Sample) -> None:
        self._add_within(sample, 1)
        super().add(sample)

    def forget(self, sample: Sample) -> None:
        self._add_within(sample, -1)
        super().forget(sample)
        if not self.degrees_of_freedom:
            self.scatter[:] = 0  # all that it still holds is rounding
            return
        # Rounding, or a photo that was encoded again in another precision, can take out more than was put in.
        shape = self.square()
        shape[np.diag_indices(self.width)] += LEAST_SHRINKAGE / 10 * shape.diagonal().mean()
        try:
            inverse_cholesky(shape)
        except np.linalg.LinAlgError:
            variances, directions = np.linalg.eigh(self.square())
            self.scatter = (directions * variances.clip(min=0) @ directions.T)[_lower(self.width)]

    def absorb(self, other: Self, class_indices: Sequence[int]) -> None:
        self.scatter += other.scatter
        self.degrees_of_freedom += other.degrees_of_freedom
        super().absorb(other, class_indices)

    def follow(self, drift: Drift) -> None:
        self.scatter = drift.of_scatter(self.square())[_lower(self.width)]
        super().follow(drift)

    def left_out(self, scorer: Scorer, sample: Sample) -> Rows:
        return cast(ScatterScorer, scorer).left_out(*sample)

    def discriminant(self, images_a_direction: float) -> Discriminant:
        """Take the classes that have photos. The covariance is half trusted at so many images for each direction."""
        degrees, filled = self.degrees_of_freedom.item(), self.counts > 0
        shrinkage = LEAST_SHRINKAGE + images_a_direction * self.width / max(1, degrees)
        return Discriminant(self.means[filled], self.counts[filled], self.square(), degrees, shrinkage)

    def square(self) -> Rows:
        square = np.empty((self.width, self.width), np.float32)
        square[_lower(self.width)] = square.T[_lower(self.width)] = self.scatter
        return square

    def _join(self, classes: Indices, counts: Indices, means: NDArray[Any]) -> None:
        """Two groups of one class's photos also scatter by as much as their means lie apart."""
        before = self.counts[classes]
        both = (before > 0) & (counts != 0) & (before + counts > 0)
        weights = (before * counts)[both] / (before + counts)[both]
        self._add_rows((means - self.means[classes])[both], weights)
        self.degrees_of_freedom += np.sign(counts[both]).sum()
        super()._join(classes, counts, means)

    def _add_within(self, sample: Sample, sign: int) -> None:
        """Add or take out the photos' scatter about their own means."""
        _, places, counts, means = sample.by_class()
        spread = np.flatnonzero(counts[places] > 1)
        for part in (spread[part] for part in in_parts(len(spread), 10_000)):
            self._add_rows(sample.features[part] - means[places[part]], np.full(len(part), sign))
        self.degrees_of_freedom += sign * (len(places) - len(counts))

    def _add_rows(self, rows: NDArray[Any], weights: NDArray[Any]) -> None:
        if len(rows):
            self.scatter += (rows.T * weights @ rows)[_lower(self.width)]


@cache
def _lower(width: int) -> NDArray[np.bool_]:
    return np.tri(width, dtype=bool)
