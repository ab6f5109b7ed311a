"""The base class of the heads `language` and `ridge`: running class means and one shared scatter matrix."""

import copy
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from evergrow.heads.arrays import Indices, Mask, Rows, batch_slices
from evergrow.heads.base import Sample, Scorer
from evergrow.heads.config import HeadConfig
from evergrow.heads.drift import Drift
from evergrow.heads.lda import ShrinkageLDA, inverse_cholesky
from evergrow.heads.means import MeansHead
from evergrow.heads.photo_prior import PhotoPrior
from evergrow.heads.subclusters import Subclusters, pool_logits


class CentreScorer(Protocol):
    """Scores embeddings with one centre per class. It knows nothing of subclusters or of the calibrated logit scale."""

    def __call__(self, embeddings: Rows, /) -> tuple[Rows, Rows]:
        """Return the logits, (batch, classes), and the novelty from 0 to 1, (batch,)."""

    def held_out(self, embeddings: Rows) -> tuple[Rows, Rows]:
        """Score photos that the head has not learned, and return the same as `left_out`."""

    def left_out(self, embeddings: Rows, classes: Indices) -> tuple[Rows, Rows]:
        """Score taught photos, each as if it had not been taught.

        Returns:
            The logits, (batch, classes), and the novelty score's excess over the uncalibrated threshold, (batch,).
        """


class ScatterHead(MeansHead):
    """Keeps the statistics that `ShrinkageLDA` needs, and the results of calibration. A subclass adds `centre_scorer`.

    Only this kind of head has calibrated confidences, calls a photo unknown when its novelty is above 0.5, and supports
    leave-one-out. Other modules test for those abilities with `isinstance(head, ScatterHead)`.

    When a group of b photos with the mean β joins a class of a photos with the mean μ, the scatter grows by the group's
    own scatter plus a b / (a + b) (β - μ)ᵀ (β - μ). A negative b removes the group again. A correction therefore costs
    time only for the photos that it touches.

    Attributes:
        scatter: The lower triangle of the scatter of all photos around their class means, (width * (width + 1) / 2,).
        degrees_of_freedom: The number of photos minus the number of classes that have photos, (1,).
        calibrated_on_examples: Whether `calibrate` has run on this head, (1,). It is False for a trained model, and for
            a snapshot from an earlier release.
        threshold_shift: The amount that calibration has added to the novelty threshold, (1,).
        logit_scale: The factor on all logits, (1,). It is below 1 if calibration found the head overconfident.
        photos_per_sample: The number of photos that is worth one independent sample, (1,). It is above 1 for bursts.

    References:
        Chan, Golub and LeVeque, "Updating formulae and a pairwise algorithm for computing sample variances", 1979.
    """

    parameter_names: ClassVar[tuple[str, ...]] = (*MeansHead.parameter_names, "scatter")
    buffer_names: ClassVar[tuple[str, ...]] = (
        *MeansHead.buffer_names,
        "degrees_of_freedom",
        "calibrated_on_examples",
        "threshold_shift",
        "logit_scale",
        "photos_per_sample",
        "subcluster_classes",
        "subcluster_counts",
        "subcluster_means",
        "prior_centre",
        "prior_directions",
        "prior_variances",
        "prior_probes",
    )
    stored_names: ClassVar[Mapping[str, str]] = {
        "threshold_shift": "limit_shift",
        "logit_scale": "sharpness",
        "subcluster_classes": "part_classes",
        "subcluster_counts": "part_counts",
        "subcluster_means": "part_means",
    }

    def __init__(self, settings: Any, width: int, config: HeadConfig | None = None) -> None:
        super().__init__(settings, width)
        self.config = config or HeadConfig()
        self.scatter = np.zeros(width * (width + 1) // 2, np.float32)
        self.degrees_of_freedom = np.zeros(1, np.int64)
        self.calibrated_on_examples = np.zeros(1, np.bool_)
        self.threshold_shift = np.zeros(1, np.float32)
        self.logit_scale = np.ones(1, np.float32)
        self.photos_per_sample = np.ones(1, np.float32)
        self.subclusters = Subclusters.none(width)
        self.prior = None

    # Scoring

    def scorer(self) -> Scorer:
        score_centres = self.with_subclusters_as_classes().centre_scorer()
        subcluster_classes = self.subcluster_classes
        class_count = len(self.counts)
        logit_scale = self.logit_scale.item()

        def score(embeddings: Rows) -> tuple[Rows, Rows]:
            centre_logits, novelty = score_centres(embeddings)
            logits = pool_logits(centre_logits, subcluster_classes, class_count, self.config)
            return logit_scale * logits, novelty

        return score

    def centre_scorer(self) -> CentreScorer:
        """Return a scorer that represents each class by its mean."""
        raise NotImplementedError

    def fit_lda(self, shrinkage_samples_per_dim: float) -> ShrinkageLDA:
        """Fit LDA to the classes that have photos. The shrinkage falls as photos are added:

        shrinkage = min_shrinkage + shrinkage_samples_per_dim * width * photos_per_sample / degrees_of_freedom
        """
        degrees = self.degrees_of_freedom.item()
        samples = max(1, degrees) / self.photos_per_sample.item()
        shrinkage = self.config.min_shrinkage + shrinkage_samples_per_dim * self.width / samples
        has_photos = self.counts > 0
        means = self.means[has_photos]
        counts = self.counts[has_photos]
        return ShrinkageLDA(means, counts, self.scatter_matrix(), degrees, shrinkage, self.config, self.prior)

    def scatter_matrix(self) -> Rows:
        """Return the scatter as a full symmetric matrix, (width, width)."""
        matrix = np.empty((self.width, self.width), np.float32)
        lower = _lower_triangle(self.width)
        matrix[lower] = self.scatter
        matrix.T[lower] = self.scatter
        return matrix

    def scatter_diagonal(self) -> Rows:
        """Return the diagonal of the scatter matrix, (width,)."""
        row_ends = np.arange(1, self.width + 1).cumsum()
        return self.scatter[row_ends - 1]

    def reset_calibration(self) -> None:
        """Discard the photo prior and everything that calibration has measured, including the subclusters."""
        self.calibrated_on_examples[0] = False
        self.subclusters = Subclusters.none(self.width)
        self.prior = None
        self.threshold_shift[0] = 0
        self.logit_scale[0] = 1
        self.photos_per_sample[0] = 1

    @property
    def prior(self) -> PhotoPrior | None:
        """The photo prior. The head stores its own copy, because its calibration is valid only with that prior."""
        prior = PhotoPrior(self.prior_centre, self.prior_directions, self.prior_variances, self.prior_probes)
        return prior.as_type(np.float32) if prior.centre.size else None

    @prior.setter
    def prior(self, prior: PhotoPrior | None) -> None:
        empty = np.empty(0)
        stored = (prior or PhotoPrior(empty, empty, empty, empty)).as_type(np.float16)
        self.prior_centre, self.prior_directions, self.prior_variances, self.prior_probes = stored

    # Subclusters

    @property
    def subclusters(self) -> Subclusters:
        """The groups of photos that are scored apart from their classes.

        `means` and `scatter` always describe whole classes, whatever subclusters there are. A subcluster must be
        dropped before any of its photos is forgotten.
        """
        return Subclusters(self.subcluster_classes, self.subcluster_counts, self.subcluster_means)

    @subclusters.setter
    def subclusters(self, subclusters: Subclusters) -> None:
        self.subcluster_classes = subclusters.classes
        self.subcluster_counts = subclusters.counts
        self.subcluster_means = subclusters.means

    def with_subclusters_as_classes(self) -> Self:
        """Return the head that would result from teaching each subcluster as a class of its own.

        Each original class keeps its index and its remainder, and the subclusters follow. The result shares arrays with
        this head, so the caller must not change it.
        """
        subclusters = self.subclusters
        if not len(subclusters.classes):
            return self
        class_count = len(self.counts)
        centre_classes = subclusters.centre_classes(class_count)

        # Start each subcluster as a copy of its class, which also gives it that class's text.
        head = copy.copy(self)
        head.subclusters = Subclusters.none(self.width)
        head.keep(centre_classes.tolist())
        head.counts[class_count:] = subclusters.counts
        np.subtract.at(head.counts, subclusters.classes, subclusters.counts)

        # Each remainder moves away from its class's subclusters, so that the mean of the whole class stays the same.
        subcluster_offsets = subclusters.means - self.means[subclusters.classes]
        size_ratios = subclusters.counts / head.counts[subclusters.classes]
        offsets = np.vstack([np.zeros_like(self.means), subcluster_offsets])
        np.subtract.at(offsets, subclusters.classes, subcluster_offsets * size_ratios[:, None])
        head.means = head.means + offsets

        # The spread between the centres of one class no longer counts as scatter within a class.
        is_split = np.isin(centre_classes, subclusters.classes)
        head.scatter = self.scatter.copy()
        head.degrees_of_freedom = self.degrees_of_freedom - len(subclusters.classes)
        head._add_outer_products(offsets[is_split], -head.counts[is_split].astype(np.float32))
        head._repair_scatter()
        return head

    def keep_as_subcluster(self, index: int) -> None:
        """Turn the remainder of class `index` into a subcluster, so that it keeps its own centre after a merge."""
        centres = self.with_subclusters_as_classes()
        remainder = Subclusters(np.array([index]), centres.counts[[index]], centres.means[[index]])
        self.subclusters = self.subclusters.joined(remainder)

    # Running sums

    def add(self, sample: Sample) -> None:
        self._add_scatter_within_groups(sample, sign=1)
        super().add(sample)

    def forget(self, sample: Sample) -> None:
        self._add_scatter_within_groups(sample, sign=-1)
        super().forget(sample)
        self._repair_scatter()

    def merge(self, index: int, into: int) -> None:
        super().merge(index, into)
        self.subcluster_classes = np.where(self.subcluster_classes == index, into, self.subcluster_classes)

    def keep(self, class_indices: Sequence[int]) -> None:
        new_indices = np.full(len(self.counts), -1)
        new_indices[list(class_indices)] = range(len(class_indices))
        super().keep(class_indices)
        self.subcluster_classes = new_indices[self.subcluster_classes]
        self.subclusters = self.subclusters.where(self.subcluster_classes >= 0)

    def absorb(self, other: Self, class_indices: Sequence[int]) -> None:
        self.scatter += other.scatter
        self.degrees_of_freedom += other.degrees_of_freedom
        super().absorb(other, class_indices)
        classes_here = np.array(class_indices)[other.subcluster_classes]
        self.subclusters = self.subclusters.joined(other.subclusters._replace(classes=classes_here))

    def emptied(self, class_indices: Indices) -> Self:
        """Return a copy in which these classes have no photos, and the other classes have only their means."""
        head = copy.copy(self)
        head.keep(range(len(self.counts)))  # this copies the arrays that have a row per class
        head.counts[class_indices] = 0
        head.means[class_indices] = 0
        head.scatter = np.zeros_like(self.scatter)
        head.degrees_of_freedom = np.zeros_like(self.degrees_of_freedom)
        return head

    def follow(self, drift: Drift) -> None:
        self.scatter = drift.of_scatter(self.scatter_matrix())[_lower_triangle(self.width)]
        super().follow(drift)

    def _add_groups(self, classes: Indices, counts: Indices, means: Rows) -> None:
        """Also add the scatter that comes from the gap between each group's mean and its class's mean."""
        old_counts = self.counts[classes]
        new_counts = old_counts + counts
        has_gap = (old_counts > 0) & (counts != 0) & (new_counts > 0)
        gaps = means - self.means[classes]
        weights = (old_counts * counts)[has_gap] / new_counts[has_gap]
        self._add_outer_products(gaps[has_gap], weights)
        self.degrees_of_freedom += np.sign(counts[has_gap]).sum()
        super()._add_groups(classes, counts, means)

    def _add_scatter_within_groups(self, sample: Sample, sign: int) -> None:
        """Add or subtract the scatter of the sample's photos around the sample's own class means."""
        groups = sample.by_class()
        rows_with_residual = np.flatnonzero(groups.counts[groups.group_of_photo] > 1)
        for batch in batch_slices(len(rows_with_residual), 10_000):
            rows = rows_with_residual[batch]
            residuals = sample.embeddings[rows] - groups.means[groups.group_of_photo[rows]]
            self._add_outer_products(residuals, np.full(len(rows), sign))
        self.degrees_of_freedom += sign * (len(sample.classes) - len(groups.classes))

    def _add_outer_products(self, rows: Rows, weights: Rows) -> None:
        """Add weight * rowᵀ row to the scatter, for each row."""
        if len(rows):
            self.scatter += (rows.T * weights @ rows)[_lower_triangle(self.width)]

    def _repair_scatter(self) -> None:
        """Remove negative variances after a subtraction.

        Rounding, or a photo that was encoded again in another precision, can subtract more than was added.
        """
        if not self.degrees_of_freedom:
            self.scatter[:] = 0  # whatever remains is rounding error
            return
        # Negative variances are harmless if they are small compared with the shrinkage.
        matrix = self.scatter_matrix()
        matrix[np.diag_indices(self.width)] += self.config.min_shrinkage / 10 * matrix.diagonal().mean()
        try:
            inverse_cholesky(matrix)
        except np.linalg.LinAlgError:
            variances, directions = np.linalg.eigh(self.scatter_matrix())
            repaired = directions * variances.clip(min=0) @ directions.T
            self.scatter = repaired[_lower_triangle(self.width)]


@cache
def _lower_triangle(width: int) -> Mask:
    return np.tri(width, dtype=bool)
