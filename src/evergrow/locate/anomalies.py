"""The anomaly detector: how far is each patch of a photo from the patches of normal photos?

Two distances are measured, because each misses what the other catches:

- The Mahalanobis distance from one Gaussian over all normal patches. It reacts to a small change in a direction in
  which normal patches hardly vary, such as a nick in a sharp edge.
- The cosine distance to the nearest normal patch, as in PatchCore and AnomalyDINO. It reacts to a patch that lies
  between the kinds of normal patch, such as an animal in a varied scene.

Validation puts the logarithms of both distances on one scale, and the larger of the two counts. A photo can then be
anomalous in two ways:

- Locally, if its worst patches are far from normal. Other light or weather moves all patches a little, so most of any
  rise in the photo's median is subtracted.
- As a whole, if even its median patch is farther away than the worst patches of a normal photo are.

Once the user has taught some unusual regions as classes, a third measure looks for more of their kind. It is Fisher's
linear discriminant between those regions and the normal patches. It finds a faint animal that is no farther from normal
than a new plant is.

References:
    Rippel et al., "Modeling the distribution of normal data in pre-trained deep features for anomaly detection", 2020.
    Roth et al., "Towards total recall in industrial anomaly detection", 2022.
    Damm et al., "AnomalyDINO: boosting patch-based few-shot anomaly detection with DINOv2", 2025.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.heads.arrays import Rows, normalised, squared_lengths
from evergrow.locate.anomaly_map import WHOLE_PHOTO, AnomalyMap, region_level
from evergrow.storage.scenes import PatchSample

BLOCKS = (8, 9)
"""The Gaussian uses the patch embeddings after block 8, and the search and the discriminant those after block 9.
In this module, an embedding is those two concatenated."""
SIDE = 24
"""The number of patches along each side of a photo."""

PATCHES_PER_PHOTO = 128
MAX_PHOTOS = 1000
"""A model keeps the patches of at most this many normal photos."""
MAX_BANK_PATCHES = 16_384
"""The search uses at most this many patches, so with many photos it uses fewer of each."""

SHRINKAGE = 0.01
"""This share of the mean variance is added to the Gaussian's variance in every direction."""
WORST_PATCHES = 12
"""A photo is judged by the mean of this many patches, which are 2 % of all."""
MEDIAN_DISCOUNT = 2 / 3
"""The share of a rise in the median that is subtracted from the worst patches."""

FOLDS = 5
MAX_VALIDATED_PHOTOS = 100
PRIOR_SPREAD = 0.12
PRIOR_PHOTOS = 2
"""The spread of the normal photos' log distances is pulled towards `PRIOR_SPREAD`, as if by this many photos."""
LOCAL_DEVIATIONS = 1.4
WHOLE_DEVIATIONS = 1.0
"""The two thresholds lie this many standard deviations above the mean of the normal photos' worst patches."""
BURST_DEVIATIONS = 1.25
"""If the normal photos came in bursts, later photos will differ from them more than they differ from each other. Both
thresholds then rise by up to this many standard deviations."""

MAX_PEAK_PATCHES = 16
"""A taught region is summarised by the mean of at most this many of its most unusual patches."""
DISCRIMINANT_SHRINKAGE = 0.3
DISCRIMINANT_PATCHES = 4
DISCRIMINANT_DEVIATIONS = 3
"""The discriminant's own values for `SHRINKAGE`, `WORST_PATCHES` and `LOCAL_DEVIATIONS`."""


def sample_patches(grid: Rows) -> PatchSample:
    """Choose the patches to keep of a photo, whose embeddings are (side, side, width).

    Each is the one that is farthest from those before it. So any number of the first ones covers the photo evenly, and
    the photo's oddest patches are among them. A patch's weight is the number of patches that are nearest to it.
    """
    embeddings = grid.reshape(-1, grid.shape[-1])
    directions = normalised(embeddings)
    cosines = directions @ directions.T
    nearest = np.full(len(cosines), -np.inf)
    positions = [cosines.mean(1).argmax()]
    while len(positions) < PATCHES_PER_PHOTO:
        nearest = np.maximum(nearest, cosines[positions[-1]])
        positions.append(nearest.argmin())
    weights = np.bincount(cosines[positions].argmax(0), minlength=len(positions)).clip(min=1).astype(np.float32)
    return PatchSample(embeddings[positions], np.array(positions), weights, len(grid), WHOLE_PHOTO)


@dataclass(frozen=True)
class NormalPatches:
    """A summary of normal patches, from which distances are measured.

    Attributes:
        mean, whitener: `(x - mean) @ whitener` has unit covariance under the Gaussian.
        bank: The patches to search, with unit length, (patches, width / 2).
    """

    mean: Rows
    whitener: Rows
    bank: Rows

    @classmethod
    def of(cls, photos: Sequence[Rows]) -> Self:
        """Summarise photos, each of which is given by the embeddings of its `sample_patches`."""
        for_gaussian, for_search = _stacked_by_block(photos)
        mean, covariance = _mean_and_covariance(for_gaussian, SHRINKAGE)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
        return cls(mean, whitener.astype(np.float32), normalised(for_search))

    def log_distances(self, embeddings: Rows) -> Rows:
        """Return the logarithms of both distances of each patch, (patches, 2)."""
        for_gaussian, for_search = np.hsplit(embeddings, 2)
        mahalanobis = squared_lengths((for_gaussian - self.mean) @ self.whitener)[:, 0]
        cosine = 1 - (normalised(for_search) @ self.bank.T).max(1)
        return np.log(np.column_stack([mahalanobis, cosine]).clip(min=1e-4))


class DistanceScale(NamedTuple):
    """What the log distances of normal photos are when they are held out. Each field has a value per distance, (2,).

    Attributes:
        usual_median: The median patch of a typical photo.
        local_threshold, local_spread: The threshold and standard deviation of the worst patches, after the discount.
        whole_threshold, whole_spread: The same before the discount. A new photo's median patch is compared with it.
    """

    usual_median: Rows
    local_threshold: Rows
    local_spread: Rows
    whole_threshold: Rows
    whole_spread: Rows


@dataclass(frozen=True)
class AnomalyDetector:
    normal: NormalPatches
    scale: DistanceScale
    discriminant: Rows | None
    """From `fit_discriminant`, or None if no region has been taught."""

    def inspect(self, grid: Rows) -> AnomalyMap:
        """Score a photo, whose embeddings are (side, side, width)."""
        scale = self.scale
        embeddings = grid.reshape(-1, grid.shape[-1])
        distances = self.normal.log_distances(embeddings)
        # Validation had only a sample of each normal photo, so this photo is judged by the same kind of sample.
        sample = sample_patches(grid)
        worst, median = _worst_and_median(distances[sample.positions], sample.weights)
        threshold = scale.local_threshold + _discount(median, scale.usual_median)
        local_excess = ((worst - threshold) / scale.local_spread).max()
        whole_excess = ((median - scale.whole_threshold) / scale.whole_spread).max()
        patch_excess = ((distances - threshold) / scale.local_spread).max(1)

        _, last_block = np.hsplit(embeddings, 2)
        if self.discriminant is not None:
            projections = last_block @ self.discriminant[:-1]
            worst, median = _worst_and_median(projections[sample.positions], sample.weights, DISCRIMINANT_PATCHES)
            threshold = median + self.discriminant[-1]
            local_excess = max(local_excess, worst - threshold)
            patch_excess = np.maximum(patch_excess, projections - threshold)

        peak = np.argsort(-patch_excess)[:MAX_PEAK_PATCHES]
        peak = peak[patch_excess[peak] >= region_level(patch_excess, patch_excess.max())]
        return AnomalyMap(local_excess, whole_excess, patch_excess.reshape(grid.shape[:2]), last_block[peak].mean(0))


def validate_scale(photos: Sequence[PatchSample]) -> DistanceScale:
    """Measure each normal photo's distances from the others. `photos` are in the order in which they were taken."""
    held_out = []
    for other_patches, fold in _folds(photos):
        others = NormalPatches.of(other_patches)
        held_out += [_worst_and_median(others.log_distances(photo.embeddings), photo.weights) for photo in fold]

    worst, medians = np.array(held_out).swapaxes(0, 1)
    usual_median = np.median(medians, axis=0)
    margin = BURST_DEVIATIONS * _neighbour_correlation([photo.embeddings for photo in photos])
    local = _threshold_and_spread(worst - _discount(medians, usual_median), LOCAL_DEVIATIONS + margin)
    return DistanceScale(usual_median, *local, *_threshold_and_spread(worst, WHOLE_DEVIATIONS + margin))


def fit_discriminant(photos: Sequence[PatchSample], peak_embeddings: Rows) -> Rows:
    """Return the direction from normal patches towards taught regions, followed by its threshold, (width / 2 + 1,).

    The threshold is for a photo's highest projections minus its median one. The direction is scaled so that this figure
    has a standard deviation of 1 over held-out normal photos.

    Args:
        photos: The normal photos, in the order in which they were taken.
        peak_embeddings: The `AnomalyMap.peak_embedding` of each taught region.
    """
    taught_mean = peak_embeddings.mean(0, np.float32)

    def direction_from(normal_patches: Sequence[Rows]) -> Rows:
        """The mean of the taught regions projects 1 above the mean of the normal patches."""
        _, last_block = _stacked_by_block(normal_patches)
        mean, covariance = _mean_and_covariance(last_block, DISCRIMINANT_SHRINKAGE)
        direction = np.linalg.solve(covariance, taught_mean - mean)
        return (direction / max(direction @ (taught_mean - mean), 1e-12)).astype(np.float32)

    rises = []
    for other_patches, fold in _folds(photos):
        direction = direction_from(other_patches)
        for photo in fold:
            _, last_block = np.hsplit(photo.embeddings, 2)
            worst, median = _worst_and_median(last_block @ direction, photo.weights, DISCRIMINANT_PATCHES)
            rises.append(worst - median)
    threshold, spread = _threshold_and_spread(np.array(rises), DISCRIMINANT_DEVIATIONS)
    direction = direction_from([photo.embeddings for photo in photos])
    return (np.append(direction, threshold) / spread).astype(np.float32)


def _folds(photos: Sequence[PatchSample]) -> Iterator[tuple[list[Rows], list[PatchSample]]]:
    """Yield the embeddings of the photos to fit to, and the held-out photos to measure.

    Consecutive photos are left out together, because they may come from one burst. If there is only one photo, each
    half of its patches is measured against the other half.
    """
    if len(photos) == 1:
        (photo,) = photos
        halves = [slice(0, None, 2), slice(1, None, 2)]
        photos = [photo._replace(embeddings=photo.embeddings[half], weights=photo.weights[half]) for half in halves]
    step = math.ceil(len(photos) / MAX_VALIDATED_PHOTOS)
    for fold in np.array_split(np.arange(len(photos)), min(FOLDS, len(photos))):
        others = [*photos[: fold[0]], *photos[fold[-1] + 1 :]]
        yield [photo.embeddings for photo in others], [photos[index] for index in fold[::step]]


def _stacked_by_block(photos: Sequence[Rows]) -> list[Rows]:
    """Return at most `MAX_BANK_PATCHES` of the photos' patches, as one array for each of `BLOCKS`."""
    per_photo = MAX_BANK_PATCHES // len(photos)
    return np.hsplit(np.vstack([patches[:per_photo] for patches in photos]), 2)


def _mean_and_covariance(patches: Rows, shrinkage: float) -> tuple[Rows, NDArray[np.float64]]:
    mean = patches.mean(0)
    centred = patches - mean
    covariance = (centred.T @ centred).astype(np.float64) / len(centred)
    covariance += (shrinkage * covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance))
    return mean, covariance


def _neighbour_correlation(photos: Sequence[Rows]) -> float:
    """Return about 0 if consecutive photos are no more alike than others, and up to 1 if they come in bursts."""
    means = np.array([patches.mean(0) for patches in photos])
    directions = normalised(means - means.mean(0))
    cosines = (directions[1:] * directions[:-1]).sum(1)
    return max(0.0, float(cosines.mean())) if len(cosines) else 0.0


def _threshold_and_spread(values: Rows, deviations: float) -> tuple[Rows, Rows]:
    """`values` has one row per photo."""
    squares = len(values) * values.var(0) + PRIOR_PHOTOS * PRIOR_SPREAD**2
    spread = np.sqrt(squares / (len(values) - 1 + PRIOR_PHOTOS))
    return values.mean(0) + deviations * spread, spread


def _discount(median: Rows, usual_median: Rows) -> Rows:
    return MEDIAN_DISCOUNT * (median - usual_median).clip(min=0)


def _worst_and_median(distances: Rows, weights: Rows, count: int = WORST_PATCHES) -> tuple[Rows, Rows]:
    """Summarise the distances of a photo's sampled patches. Among the worst, each counts as often as its weight."""
    repeated = np.repeat(distances, weights.astype(np.int64), axis=0)
    return np.sort(repeated, axis=0)[-count:].mean(0), np.median(distances, axis=0)
