"""The anomaly detector's result for one photo: its score, its heat map, and the regions around the map's peaks."""

import math
from typing import NamedTuple

import numpy as np

from evergrow.heads.arrays import Mask, Rows, sigmoid
from evergrow.locate.overlap import Detections, suppress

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
        peak_embedding: The mean embedding of the most unusual patches, which the detector can learn to look for.
    """

    local_excess: float
    whole_excess: float
    patch_excess: Rows
    peak_embedding: Rows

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
        is_unclaimed = np.ones(values.shape, bool)
        boxes: list[Rows] = []
        scores = []
        while is_unclaimed.any() and len(boxes) < MAX_REGIONS:
            peak = np.unravel_index(np.where(is_unclaimed, values, -np.inf).argmax(), values.shape)
            if boxes and heat[peak] < MIN_REGION_SCORE:
                break
            region = _connected(values >= region_level(values, values[peak]), peak)
            # If this region touches one that is outlined already, its peak belongs to the same anomaly.
            if is_unclaimed[region].all():
                boxes.append(_box_around(region))
                scores.append(heat[peak])
            is_unclaimed &= ~_dilated(region)
        found = Detections(np.array(boxes, np.float32), np.array(scores, np.float32))
        kept = suppress(found.boxes, found.scores, MAX_REGION_IOU)
        return Detections(found.boxes[kept], found.scores[kept])


def region_level(values: Rows, peak: float) -> float:
    """Return the value from which a patch can belong to the region of a peak."""
    median = float(np.median(values))
    return min(peak, median + REGION_LEVEL * (peak - median))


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
