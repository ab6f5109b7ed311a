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

References:
    Rippel et al., "Modeling the distribution of normal data in pre-trained deep features for anomaly detection", 2020.
    Roth et al., "Towards total recall in industrial anomaly detection", 2022.
    Damm et al., "AnomalyDINO: boosting patch-based few-shot anomaly detection with DINOv2", 2025.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from evergrow.heads.arrays import Mask, Rows, normalised, sigmoid, squared_lengths
from evergrow.locate.overlap import Detections, suppress
from evergrow.storage.scenes import PatchSample

BLOCKS = (8, 9)
"""The Gaussian uses the patch embeddings after block 8, and the search those after block 9. In this module, an
embedding is those two concatenated."""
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
SCORE_STEEPNESS = 2
"""A score is the logistic function of this multiple of the excess. A typical normal photo then scores below 0.1."""

REGION_LEVEL = 0.6
"""On a scale where the photo's median patch is 0 and a peak is 1, its region has the patches above this level."""
MIN_REGION_PATCHES = 6
"""A region's box is at least this many patches wide and high, so that the classifier sees some of its surroundings."""
MAX_REGION_IOU = 0.3
MIN_REGION_SCORE = 0.05
"""Only the best region is ever reported with a lower score. Outlining the others would just take time."""
MAX_REGIONS = 20
WHOLE_PHOTO = np.array([[0, 0, 1, 1]], np.float32)


class AnomalyMap(NamedTuple):
    """How unusual a photo is. An excess counts standard deviations beyond a threshold, so it is 0 at the threshold.

    Attributes:
        local_excess: That of the photo's worst patches.
        whole_excess: That of its median patch.
        patch_excess: That of each patch, (side, side).
    """

    local_excess: float
    whole_excess: float
    patch_excess: Rows

    def as_wholly_anomalous(self) -> "AnomalyMap":
        """Return a map with the highest anomaly score, whose one region is the whole photo."""
        return self._replace(local_excess=-math.inf, whole_excess=math.inf)

    @property
    def anomaly(self) -> float:
        """The photo's score from 0 to 1. It is 0.5 at the threshold."""
        return float(self.heat.max())

    @property
    def heat(self) -> Rows:
        """Each patch's score from 0 to 1, (side, side). The worst patch has the score of the whole photo."""
        excess = max(self.local_excess, self.whole_excess)
        return sigmoid(SCORE_STEEPNESS * (self.patch_excess - self.patch_excess.max() + excess))

    def regions(self) -> Detections:
        """Return a box around each peak, the most unusual first. There is always one, however low its score is."""
        if self.local_excess < 0 <= self.whole_excess:
            return Detections(WHOLE_PHOTO, np.array([self.anomaly], np.float32))
        values = self.patch_excess
        heat = self.heat
        median = np.median(values)
        is_unclaimed = np.ones(values.shape, bool)
        boxes: list[Rows] = []
        scores = []
        while is_unclaimed.any() and len(boxes) < MAX_REGIONS:
            peak = np.unravel_index(np.where(is_unclaimed, values, -np.inf).argmax(), values.shape)
            if boxes and heat[peak] < MIN_REGION_SCORE:
                break
            level = min(values[peak], median + REGION_LEVEL * (values[peak] - median))
            region = _connected(values >= level, peak)
            # If this region touches one that is outlined already, its peak belongs to the same anomaly.
            if is_unclaimed[region].all():
                boxes.append(_box_around(region))
                scores.append(heat[peak])
            is_unclaimed &= ~_dilated(region)
        found = Detections(np.array(boxes, np.float32), np.array(scores, np.float32))
        kept = suppress(found.boxes, found.scores, MAX_REGION_IOU)
        return Detections(found.boxes[kept], found.scores[kept])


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
        per_photo = MAX_BANK_PATCHES // len(photos)
        for_gaussian, for_search = np.hsplit(np.vstack([patches[:per_photo] for patches in photos]), 2)
        mean = for_gaussian.mean(0)
        centred = for_gaussian - mean
        covariance = (centred.T @ centred).astype(np.float64) / len(centred)
        covariance += (SHRINKAGE * covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance))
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

    def inspect(self, grid: Rows) -> AnomalyMap:
        """Score a photo, whose embeddings are (side, side, width)."""
        scale = self.scale
        distances = self.normal.log_distances(grid.reshape(-1, grid.shape[-1]))
        # Validation had only a sample of each normal photo, so this photo is judged by the same kind of sample.
        sample = sample_patches(grid)
        worst, median = _worst_and_median(distances[sample.positions], sample.weights)
        threshold = scale.local_threshold + _discount(median, scale.usual_median)
        local_excess = (worst - threshold) / scale.local_spread
        whole_excess = (median - scale.whole_threshold) / scale.whole_spread
        patch_excess = (distances - threshold) / scale.local_spread
        return AnomalyMap(local_excess.max(), whole_excess.max(), patch_excess.max(1).reshape(grid.shape[:2]))


def validate_scale(photos: Sequence[PatchSample]) -> DistanceScale:
    """Measure each normal photo's distances from the others.

    `photos` are in the order in which they were taken. Consecutive photos are left out together, because they may come
    from one burst. If there is only one photo, each half of its patches is measured against the other half.
    """
    patches = [photo.embeddings for photo in photos]
    weights = [photo.weights for photo in photos]
    if len(photos) == 1:
        patches = [patches[0][::2], patches[0][1::2]]
        weights = [weights[0][::2], weights[0][1::2]]
    step = math.ceil(len(patches) / MAX_VALIDATED_PHOTOS)
    held_out = []
    for fold in np.array_split(np.arange(len(patches)), min(FOLDS, len(patches))):
        others = NormalPatches.of([*patches[: fold[0]], *patches[fold[-1] + 1 :]])
        held_out += [_worst_and_median(others.log_distances(patches[index]), weights[index]) for index in fold[::step]]

    worst, medians = np.array(held_out).swapaxes(0, 1)
    usual_median = np.median(medians, axis=0)
    margin = BURST_DEVIATIONS * _neighbour_correlation(patches)
    local = _threshold_and_spread(worst - _discount(medians, usual_median), LOCAL_DEVIATIONS + margin)
    return DistanceScale(usual_median, *local, *_threshold_and_spread(worst, WHOLE_DEVIATIONS + margin))


def _neighbour_correlation(photos: Sequence[Rows]) -> float:
    """Return about 0 if consecutive photos are no more alike than others, and up to 1 if they come in bursts."""
    means = np.array([patches.mean(0) for patches in photos])
    directions = normalised(means - means.mean(0))
    return max(0.0, float((directions[1:] * directions[:-1]).sum(1).mean()))


def _threshold_and_spread(values: Rows, deviations: float) -> tuple[Rows, Rows]:
    """`values` has one row per photo."""
    squares = len(values) * values.var(0) + PRIOR_PHOTOS * PRIOR_SPREAD**2
    spread = np.sqrt(squares / (len(values) - 1 + PRIOR_PHOTOS))
    return values.mean(0) + deviations * spread, spread


def _discount(median: Rows, usual_median: Rows) -> Rows:
    return MEDIAN_DISCOUNT * (median - usual_median).clip(min=0)


def _worst_and_median(distances: Rows, weights: Rows) -> tuple[Rows, Rows]:
    """Summarise the distances of a photo's sampled patches. Among the worst, each counts as often as its weight."""
    repeated = np.repeat(distances, weights.astype(np.int64), axis=0)
    return np.sort(repeated, axis=0)[-WORST_PATCHES:].mean(0), np.median(distances, axis=0)


def _dilated(mask: Mask) -> Mask:
    """Add the eight neighbours of each patch to a mask."""
    padded = np.pad(mask, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]


def _connected(mask: Mask, start: tuple[np.intp, ...]) -> Mask:
    """Return the part of a mask that can be reached from one of its patches."""
    region = np.zeros_like(mask)
    region[start] = True
    while (grown := _dilated(region) & mask).sum() > region.sum():
        region = grown
    return region


def _box_around(region: Mask) -> Rows:
    """Return the box around a region, enlarged to the minimum size and shifted to lie inside the photo."""
    side = len(region)
    patches = np.argwhere(region)[:, ::-1]
    starts = patches.min(0)
    ends = patches.max(0) + 1
    sizes = np.maximum(ends - starts, MIN_REGION_PATCHES)
    corner = ((starts + ends - sizes) / 2).clip(0, side - sizes)
    return np.concatenate([corner, corner + sizes]) / side
