"""Arithmetic on boxes: their overlap, non-maximum suppression, and scoring found boxes against true ones."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from evergrow.heads.arrays import Indices, Rows
from evergrow.storage.scenes import PatchSample

MIN_MATCH_IOU = 0.5
"""A found box is right if its intersection over union with a true box is at least this."""


class Detections(NamedTuple):
    """The regions that a locator has found in one photo, the best first.

    Attributes:
        boxes: The left, top, right and bottom of each, as fractions of the photo's sides, (regions, 4).
        scores: (regions,).
    """

    boxes: Rows
    scores: Rows

    def best_first(self) -> Self:
        order = np.argsort(-self.scores, kind="stable")
        return type(self)(self.boxes[order], self.scores[order])

    def at_least(self, min_score: float) -> Self:
        is_kept = self.scores >= min_score
        return type(self)(self.boxes[is_kept], self.scores[is_kept])


def areas(boxes: Rows) -> Rows:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def iou(first: Rows, second: Rows) -> Rows:
    """Return the intersection over union of each pair of boxes, (len(first), len(second))."""
    widths = np.minimum(first[:, None, 2], second[:, 2]) - np.maximum(first[:, None, 0], second[:, 0])
    heights = np.minimum(first[:, None, 3], second[:, 3]) - np.maximum(first[:, None, 1], second[:, 1])
    intersections = widths.clip(min=0) * heights.clip(min=0)
    unions = areas(first)[:, None] + areas(second) - intersections
    return intersections / np.maximum(unions, 1e-12)


def patch_centres(side: int) -> Rows:
    """Return the x and y of each patch of a square grid, row by row and as fractions, (side * side, 2)."""
    steps = (np.arange(side, dtype=np.float32) + 0.5) / side
    return np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)


def sample_centres(sample: PatchSample) -> Rows:
    """Return the x and y of each sampled patch, (patches, 2)."""
    return patch_centres(sample.side)[sample.positions]


def edge_distances(points: Rows, boxes: Rows) -> Rows:
    """Return how far each point is inside each box's left, top, right and bottom edge, (points, boxes, 4)."""
    return np.concatenate([points[:, None] - boxes[:, :2], boxes[:, 2:] - points[:, None]], axis=-1)


def suppress(boxes: Rows, scores: Rows, max_iou: float) -> Indices:
    """Return the indices of the boxes that no better box overlaps by more than `max_iou`, the best first."""
    is_too_close = iou(boxes, boxes) > max_iou
    is_suppressed = np.zeros(len(boxes), bool)
    kept = []
    for index in np.argsort(-scores, kind="stable").tolist():
        if not is_suppressed[index]:
            kept.append(index)
            is_suppressed |= is_too_close[index]
    return np.array(kept, np.int64)


def match(found: Rows, true: Rows) -> Indices:
    """Return the index of each found box's true box, or -1. As in COCO's evaluation, the earlier boxes choose first."""
    matches = np.full(len(found), -1)
    overlaps = iou(found, true)
    for index, row in enumerate(overlaps):
        if row.max(initial=0) >= MIN_MATCH_IOU:
            matches[index] = row.argmax()
            overlaps[:, matches[index]] = 0
    return matches


class Ranking(NamedTuple):
    """The boxes that were found in many photos, in the order of falling scores.

    Attributes:
        hits: The number of right boxes up to and including each one.
        true_count: The number of true boxes in the photos.
    """

    scores: Rows
    hits: Indices
    true_count: int

    @classmethod
    def of(cls, photos: Iterable[tuple[Detections, Rows]]) -> Self:
        """Rank the detections of each photo, which come together with the photo's true boxes."""
        scores: list[float] = []
        is_right: list[bool] = []
        true_count = 0
        for detections, true in photos:
            scores += detections.scores.tolist()
            is_right += (match(detections.boxes, true) >= 0).tolist()
            true_count += len(true)
        order = np.argsort(-np.array(scores), kind="stable")
        return cls(np.array(scores, np.float32)[order], np.array(is_right, np.int64)[order].cumsum(), true_count)

    def average_precision(self) -> float:
        """Return the area under the curve of interpolated precision over recall."""
        precisions = self.hits / np.arange(1, len(self.hits) + 1)
        interpolated = np.maximum.accumulate(precisions[::-1])[::-1]
        is_right = np.diff(self.hits, prepend=0)
        return float(interpolated @ is_right / self.true_count)

    def counts(self, min_score: float) -> tuple[int, int]:
        """Return the number of boxes with at least this score, and the number of those that are right."""
        found = int((self.scores >= min_score).sum())
        return found, int(self.hits[found - 1]) if found else 0

    def f1_score(self, min_score: float) -> float:
        """Return the harmonic mean of precision and recall."""
        found, right = self.counts(min_score)
        return 2 * right / (found + self.true_count)
