"""The object finder: a dense detector for objects of any class, which is fitted by ridge regression.

Every patch inside a box has two kinds of target, as in FCOS:

- Its centre-ness, which is 1 in the middle of the box, and falls to 0 at its edges. Outside all boxes it is 0.
- The logarithms of its distances to the four edges, in patches.

One regression predicts the centre-ness from a patch's embedding, and a second one the distances. In a new photo, each
patch then votes for a box. A box scores high if the patches in its middle have a high centre-ness and agree on it.

The normal equations are sums over photos, so a photo can be added and taken out exactly.

References:
    Tian et al., "FCOS: fully convolutional one-stage object detection", 2019.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evergrow.heads.arrays import Indices, Rows
from evergrow.locate.overlap import (
    Detections,
    Ranking,
    areas,
    edge_distances,
    iou,
    patch_centres,
    sample_centres,
    suppress,
)
from evergrow.storage.scenes import PatchSample

BLOCKS = (7, 10)
"""The finder reads the patch embeddings after these blocks, out of twelve."""

SIDES = (24, 36, 48)
"""The possible numbers of patches along each side of a photo. Small objects need a finer grid, which is slower."""
MIN_PATCHES_ACROSS = 2.5
"""A grid is fine enough if the shorter side of a typical box spans this many patches."""

MAX_PHOTOS = 2000
"""The limit on the number of photos with boxes."""
KEPT_SHARE = 4 / 9
"""The share of each photo's patches that is kept, as a random sample. That is 256 patches of the coarsest grid."""
MIN_PATCHES_PER_BOX = 20
"""A crowded photo keeps more. Validation sees only the sample, and with too few patches it chooses a low threshold."""
INSIDE_SHARE = 0.5
"""This share of the sample is drawn from inside the boxes, and the rest from the whole photo."""

CENTRENESS_PENALTY = 10_000
DISTANCE_PENALTY = 30
TARGET_COLUMNS = 5
"""The centre-ness and the four distances."""

MIN_CENTRENESS = 0.15
"""A patch with a lower predicted centre-ness does not vote."""
MIN_VOTE_IOU = 0.6
VOTE_SHARPNESS = 4
"""A vote counts for a box in proportion to their IoU to this power."""
MAX_CANDIDATE_IOU = 0.7
MAX_RESULT_IOU = 0.45
MAX_OBJECTS = 300
"""The limit on the number of objects that are found in one photo."""

FOLDS = 5
DEFAULT_THRESHOLD = 0.17
"""The raw score that an object needs until there are enough photos to validate a threshold."""
THRESHOLDS = np.arange(1, 200) / 200
F1_TOLERANCE = 0.02
"""All `THRESHOLDS` whose F1 score is this close to the best count as good, and validation chooses their median."""
SCORE_STEEPNESS = 3
"""With this exponent, twice the threshold becomes a score of about 0.9, and half of it about 0.1."""


def side_for(boxes: Rows) -> int:
    """Return the coarsest grid that is fine enough for these boxes."""
    short_side = np.median((boxes[:, 2:] - boxes[:, :2]).min(1))
    return next((side for side in SIDES if side * short_side >= MIN_PATCHES_ACROSS), SIDES[-1])


def sample_patches(grid: Rows, boxes: Rows, seed: int) -> PatchSample:
    """Draw the patches to keep of a photo, whose embeddings are (side, side, width). Those in boxes are preferred."""
    side = len(grid)
    targets, size_weights = _targets(patch_centres(side), boxes, side)
    inside = np.sqrt(targets[:, 0]) * size_weights
    shares = (1 - INSIDE_SHARE) / side**2 + INSIDE_SHARE * inside / max(inside.sum(), 1e-12)
    # This is priority sampling (Duffield et al., 2007). Sums over the sample are unbiased with these weights.
    priorities = shares / (1 - np.random.default_rng(seed % 2**64).random(side**2))
    order = np.argsort(-priorities)
    count = max(round(KEPT_SHARE * side**2), MIN_PATCHES_PER_BOX * len(boxes))
    positions = np.sort(order[:count])
    highest_left_out = priorities[order[count:]].max(initial=0)
    weights = np.maximum(1, highest_left_out / shares[positions])
    return PatchSample(grid.reshape(side**2, -1)[positions], positions, weights.astype(np.float32), side, boxes)


@dataclass(frozen=True)
class RidgeSums:
    """The sums over photos from which both regressions are solved.

    Attributes:
        grams: For each regression, the weighted Gram matrix of the rows [embedding, 1, targets], (2, columns, columns).
        photos_per_side: The number of photos that were encoded on each of `SIDES`.
    """

    grams: NDArray[np.float64]
    photos_per_side: Indices

    @classmethod
    def of(cls, photos: Iterable[PatchSample]) -> Self:
        """Sum over one or more photos."""
        grams = [np.zeros(()), np.zeros(())]
        photos_per_side = np.zeros(len(SIDES), np.int64)
        for photo in photos:
            targets, size_weights = _targets(sample_centres(photo), photo.boxes, photo.side)
            rows = np.column_stack([photo.embeddings, np.ones(len(targets)), targets])
            weights = photo.weights * size_weights
            for index, own_weights in enumerate([weights, weights * targets[:, 0]]):
                weighted = (rows * np.sqrt(own_weights)[:, None])[own_weights > 0]
                grams[index] = grams[index] + weighted.T @ weighted
            photos_per_side[SIDES.index(photo.side)] += 1
        return cls(np.array(grams), photos_per_side)

    @classmethod
    def from_triangles(cls, triangles: NDArray[np.float64], photos_per_side: Indices) -> Self:
        size = math.isqrt(2 * triangles.shape[1])
        rows, columns = np.triu_indices(size)
        grams = np.empty((2, size, size))
        grams[:, rows, columns] = triangles
        grams[:, columns, rows] = triangles
        return cls(grams, photos_per_side)

    def triangles(self) -> NDArray[np.float64]:
        """Return the upper triangle of each Gram matrix, which is all that needs to be stored."""
        rows, columns = np.triu_indices(len(self.grams[0]))
        return self.grams[:, rows, columns]

    def __add__(self, other: Self) -> Self:
        return type(self)(self.grams + other.grams, self.photos_per_side + other.photos_per_side)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.grams - other.grams, self.photos_per_side - other.photos_per_side)

    @property
    def width(self) -> int:
        return len(self.grams[0]) - 1 - TARGET_COLUMNS

    @property
    def photos(self) -> int:
        return int(self.photos_per_side.sum())

    @property
    def median_side(self) -> int:
        return SIDES[np.searchsorted(self.photos_per_side.cumsum(), self.photos / 2)]

    def solve(self) -> Rows:
        """Return the coefficients for all targets, (width + 1, 5). The last row is the intercept."""
        inputs = self.width + 1
        solutions = []
        for gram, penalty in zip(self.grams, (CENTRENESS_PENALTY, DISTANCE_PENALTY), strict=True):
            penalties = np.append(np.full(self.width, penalty), 1e-6)
            solutions.append(np.linalg.solve(gram[:inputs, :inputs] + np.diag(penalties), gram[:inputs, inputs:]))
        return np.hstack([solutions[0][:, :1], solutions[1][:, 1:]]).astype(np.float32)


@dataclass(frozen=True)
class ObjectFinder:
    """A fitted finder.

    Attributes:
        coefficients: From `RidgeSums.solve`.
        side: The grid that photos must be encoded on.
        threshold: The validated raw score from which a box counts as an object.
    """

    coefficients: Rows
    side: int
    threshold: float

    def find(self, grid: Rows) -> Detections:
        """Return all candidates in a photo, whose embeddings are (side, side, width).

        The raw scores are mapped to the range from 0 to 1, so that a box at the threshold gets 0.5.
        """
        embeddings = grid.reshape(self.side**2, -1)
        weights = np.ones(len(embeddings), np.float32)
        boxes, raw_scores = _detect(self.coefficients, embeddings, patch_centres(self.side), weights, self.side)
        odds = (raw_scores / self.threshold) ** SCORE_STEEPNESS
        return Detections(boxes, odds / (1 + odds))


def validate_threshold(sums: RidgeSums, photos: Sequence[PatchSample]) -> float:
    """Choose the raw score with the best F1 score on held-out photos, or the default if there are too few for that.

    `photos` are some or all of those in `sums`, in the order in which they were taken. Consecutive photos are left
    out together, because they may come from one burst.
    """
    if sums.photos < 2:
        return DEFAULT_THRESHOLD
    results = []
    for fold in np.array_split(np.arange(len(photos)), min(FOLDS, len(photos))):
        held_out = [photos[index] for index in fold]
        coefficients = (sums - RidgeSums.of(held_out)).solve()
        for photo in held_out:
            detections = _detect(coefficients, photo.embeddings, sample_centres(photo), photo.weights, photo.side)
            results.append((detections, photo.boxes))
    ranking = Ranking.of(results)
    if not ranking.hits.any():
        return DEFAULT_THRESHOLD
    f1_scores = np.array([ranking.f1_score(threshold) for threshold in THRESHOLDS])
    return float(np.median(THRESHOLDS[f1_scores >= f1_scores.max() - F1_TOLERANCE]))


def _centreness(points: Rows, boxes: Rows) -> Rows:
    """Return the centre-ness of each point in each box, (points, boxes)."""
    left, top, right, bottom = np.moveaxis(edge_distances(points, boxes).clip(min=0), -1, 0)
    smaller = np.minimum(left, right) * np.minimum(top, bottom)
    larger = np.maximum(left, right) * np.maximum(top, bottom)
    return np.sqrt(smaller / np.maximum(larger, 1e-12))


def _targets(points: Rows, boxes: Rows, side: int) -> tuple[Rows, Rows]:
    """Return each patch's targets, (patches, 5), and its weight for the size of its box, (patches,).

    A patch belongs to the box in which it is most central. The weights give all boxes of a photo the same total, so
    that large objects do not drown out small ones.
    """
    centreness = _centreness(points, boxes)
    owners = centreness.argmax(1)
    patches = np.arange(len(points))
    own_centreness = centreness[patches, owners]
    distances = edge_distances(points, boxes)[patches, owners].clip(min=0)
    box_areas = np.maximum(areas(boxes), 1 / side**2)
    size_weights = box_areas.mean() / box_areas
    targets = np.column_stack([own_centreness, np.log(side * distances + 0.5)])
    return targets, np.where(own_centreness > 0, size_weights[owners], 1)


def _detect(coefficients: Rows, embeddings: Rows, points: Rows, weights: Rows, side: int) -> Detections:
    """Find boxes with raw scores, from all patches of a photo or from a weighted sample of them."""
    outputs = embeddings @ coefficients[:-1] + coefficients[-1]
    centreness = outputs[:, 0].clip(min=0)
    # This inverts the targets' logarithm. No edge may be closer than a quarter of a patch, so that no box is empty.
    distances = ((np.exp(outputs[:, 1:]) - 0.5) / side).clip(min=0.25 / side)
    votes = np.hstack([points - distances[:, :2], points + distances[:, 2:]]).clip(0, 1)

    is_voter = centreness >= min(MIN_CENTRENESS, centreness.max() / 2)
    voters = votes[is_voter]
    strengths = (weights * centreness)[is_voter] + 1e-6

    def move_to_nearby_votes(boxes: Rows) -> tuple[Rows, Rows]:
        """Take one step of mean shift. Return the new boxes, and the weight of the votes behind each."""
        overlaps = iou(boxes, voters)
        support = strengths * overlaps**VOTE_SHARPNESS * (overlaps >= MIN_VOTE_IOU)
        totals = support.sum(1)
        return (support @ voters + 1e-12 * boxes) / (totals[:, None] + 1e-12), totals

    boxes, support = move_to_nearby_votes(voters)
    boxes, _ = move_to_nearby_votes(boxes[suppress(boxes, support, MAX_CANDIDATE_IOU)])

    # The raw score is near 1 if every patch in a box predicts that very box, with the centre-ness that it has there.
    # The 1 in the denominator lowers the score of a box that rests on very few patches.
    expected = _centreness(points, boxes).T
    agreement = centreness * iou(boxes, votes) ** 2
    scores = (expected * agreement) @ weights / (expected**2 @ weights + 1)
    kept = suppress(boxes, scores, MAX_RESULT_IOU)[:MAX_OBJECTS]
    # A box that partly overlaps a better one may still be a second find of that object, so its score is lowered.
    overlaps = np.tril(iou(boxes[kept], boxes[kept]), -1).max(1)
    return Detections(boxes[kept], scores[kept] * (1 - overlaps**2)).best_first()
