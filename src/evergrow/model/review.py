"""What leaving out a task's photos has shown, as `learn` reports it."""

from collections.abc import Sequence

import numpy as np

from evergrow.data.labelled import LabelledImages
from evergrow.model.leave_one_out import Check
from evergrow.results import Answer, Review, mistakes_among

WANTED_ACCURACY = 0.95
LEAST_LABELS = 20
"""Fewer labels than this cannot show that all but one in twenty are right."""


def review(check: Check | None, checked: LabelledImages, names: Sequence[str], **counts: int) -> Review:
    """The check's rows are those of `checked`. `counts` are the review's numbers of photos."""
    if not (check := check and check.of_classes(names)):
        return Review(**counts)  # type: ignore[arg-type]
    suspects = mistakes_among(
        Answer(names[own], names[predicted], confidence, checked.path(row))
        for row, own, predicted, confidence in zip(
            *(column.tolist() for column in check.where(check.is_suspect)[:4]), strict=True
        )
    )
    places = np.unique(check.classes, return_inverse=True)[1]
    accuracy, least = float((np.bincount(places, check.is_right) / np.bincount(places)).mean()), _min_confidence(check)
    return Review(
        **counts, checked=len(check.rows), estimated_accuracy=accuracy, suspects=suspects, min_confidence=least
    )


def _min_confidence(check: Check) -> float | None:
    """Give the lowest confidence, in steps of a twentieth, from which the labels are right often enough."""
    for least in [step / 20 for step in range(20)] + [0.99]:
        labelled = check.is_right[check.confidences >= least]
        if len(labelled) >= LEAST_LABELS and labelled.mean() >= WANTED_ACCURACY:
            return least
    return None
