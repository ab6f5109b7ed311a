"""What the heads that keep class means and one shared scatter have in common."""

import copy
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.heads.arrays import Indices, Rows, in_parts
from evergrow.heads.base import Sample, Scorer
from evergrow.heads.discriminant import Discriminant, inverse_cholesky
from evergrow.heads.drift import Drift
from evergrow.heads.means import MeansHead
from evergrow.heads.subclusters import Parts, pooled

LEAST_SHRINKAGE = 0.1


class ScatterScorer(Protocol):
    def __call__(self, embeddings: Rows, /) -> tuple[Rows, Rows]: ...
    def left_out(self, embeddings: Rows, classes: Indices) -> tuple[Rows, Rows]:
        """Give the logits of learned photos, each as if it alone were new, and their strangeness beyond the limit."""


class ScatterHead(MeansHead):
    measures_spread = True
    learned: ClassVar[tuple[str, ...]] = (*MeansHead.learned, "scatter")
    counters: ClassVar[tuple[str, ...]] = (
        *MeansHead.counters, "degrees_of_freedom", "limit_shift", "sharpness",
        "part_classes", "part_counts", "part_means"
    )  # fmt: skip

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.scatter = np.zeros(width * (width + 1) // 2, np.float32)
        """This is the scatter of all photos about their classes' means. Only the lower triangle is kept."""
        self.degrees_of_freedom = np.zeros(1, np.int64)
        """The scatter has one for each photo, less one for each class."""
        self.limit_shift = np.zeros(1, np.float32)
        """The examples have shown the limit for unknowns to be this much above the expected one."""
        self.sharpness = np.ones(1, np.float32)
        """The logits are multiplied by this, which is below 1 where the examples have shown them to be too sure."""
        self.parts = Parts.none(width)

    @property
    def parts(self) -> Parts:
        """The means and the scatter are those of whole classes, whatever parts there are.

        A part must be dropped before any of its photos is forgotten.
        """
        return Parts(self.part_classes, self.part_counts, self.part_means)

    @parts.setter
    def parts(self, parts: Parts) -> None:
        self.part_classes, self.part_counts, self.part_means = parts

    def scorer(self) -> Scorer:
        whole, owners, classes = self.unfolded().whole_scorer(), self.part_classes, len(self.counts)
        sharpness = self.sharpness.item()

        def score(embeddings: Rows) -> tuple[Rows, Rows]:
            logits, novelty = whole(embeddings)
            return sharpness * pooled(logits, owners, classes), novelty

        return score

    def drop_measured(self) -> None:
        self.parts, self.limit_shift[0], self.sharpness[0] = Parts.none(self.width), 0, 1

    def whole_scorer(self) -> ScatterScorer:
        """Score each class by one centre."""
        raise NotImplementedError

    def unfolded(self) -> Self:
        """Give a head in which each part is a class. It must not be changed."""
        parts, classes, head = self.parts, len(self.counts), copy.copy(self)
        if not len(parts.classes):
            return self
        head.parts, owners = Parts.none(self.width), parts.owners(classes)
        head.keep(owners.tolist())
        offsets = np.vstack([np.zeros_like(self.means), parts.means - self.means[parts.classes]])
        head.counts[classes:] = parts.counts
        np.subtract.at(head.counts, parts.classes, parts.counts)
        np.subtract.at(offsets, parts.classes, offsets[classes:] * (parts.counts / head.counts[parts.classes])[:, None])
        head.means, head.scatter = head.means + offsets, self.scatter.copy()
        head.degrees_of_freedom, split = self.degrees_of_freedom - len(parts.classes), np.isin(owners, parts.classes)
        head._add_rows(offsets[split], -head.counts[split].astype(np.float32))
        head._mend()
        return head

    def set_apart(self, index: int) -> None:
        """Make a part of all that is in a class's first part, so that it stays whole when the class is merged."""
        head = self.unfolded()
        self.parts = self.parts.joined(Parts(np.array([index]), head.counts[[index]], head.means[[index]]))

    def add(self, sample: Sample) -> None:
        self._add_within(sample, 1)
        super().add(sample)

    def forget(self, sample: Sample) -> None:
        self._add_within(sample, -1)
        super().forget(sample)
        self._mend()

    def merge(self, index: int, into: int) -> None:
        super().merge(index, into)
        self.part_classes = np.where(self.part_classes == index, into, self.part_classes)

    def keep(self, class_indices: Sequence[int]) -> None:
        (places := np.full(len(self.counts), -1))[list(class_indices)] = range(len(class_indices))
        super().keep(class_indices)
        self.part_classes = places[self.part_classes]
        self.parts = self.parts.where(self.part_classes >= 0)

    def absorb(self, other: Self, class_indices: Sequence[int]) -> None:
        self.scatter += other.scatter
        self.degrees_of_freedom += other.degrees_of_freedom
        super().absorb(other, class_indices)
        self.parts = self.parts.joined(other.parts._replace(classes=np.array(class_indices)[other.part_classes]))

    def follow(self, drift: Drift) -> None:
        self.scatter = drift.of_scatter(self.square())[_lower(self.width)]
        super().follow(drift)

    def discriminant(self, images_a_direction: float) -> Discriminant:
        """Take the classes that have photos. The covariance is half trusted at so many images for each direction."""
        degrees, filled = self.degrees_of_freedom.item(), self.counts > 0
        shrinkage = LEAST_SHRINKAGE + images_a_direction * self.width / max(1, degrees)
        means, counts = self.means[filled], self.counts[filled]
        return Discriminant(means, counts, self.square(), degrees, shrinkage, self.limit_shift.item())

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

    def _mend(self) -> None:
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

    def _add_within(self, sample: Sample, sign: int) -> None:
        """Add or take out the photos' scatter about their own means."""
        _, places, counts, means = sample.by_class()
        spread = np.flatnonzero(counts[places] > 1)
        for part in (spread[part] for part in in_parts(len(spread), 10_000)):
            self._add_rows(sample.embeddings[part] - means[places[part]], np.full(len(part), sign))
        self.degrees_of_freedom += sign * (len(places) - len(counts))

    def _add_rows(self, rows: NDArray[Any], weights: NDArray[Any]) -> None:
        if len(rows):
            self.scatter += (rows.T * weights @ rows)[_lower(self.width)]


@cache
def _lower(width: int) -> NDArray[np.bool_]:
    return np.tri(width, dtype=bool)
