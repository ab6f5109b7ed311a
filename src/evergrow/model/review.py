"""How well a task's photos are classified when each alone is left out, in the forms that are stored and shown."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evergrow.data.labelled import LabelledImages
from evergrow.heads.arrays import Indices, Rows, in_parts, softmax
from evergrow.heads.base import Sample, Scorer, StatisticsHead
from evergrow.model.classes import ClassTable
from evergrow.results import Answer, Review, mistakes_among

WANTED_ACCURACY = 0.95
LEAST_LABELS = 20
"""Fewer labels than this cannot show that all but one in twenty are right."""


class Check(NamedTuple):
    images: LabelledImages
    """These could be left out, which a class's only photo cannot."""
    classes: Indices
    predicted: Indices
    confidences: Rows

    def mistakes(self) -> int:
        return int((self.classes != self.predicted).sum())

    def tallied(self, classes: ClassTable) -> ClassTable:
        """Add these answers to each class's count of checked and right photos."""
        own, predicted = self.classes, self.predicted
        checked, right = Counter(own.tolist()), Counter(own[own == predicted].tolist())
        rows = {index: classes.rows[index] for index in checked}
        return classes.changed(
            {row.name: {"checked": row.checked + checked[i], "right": row.right + right[i]} for i, row in rows.items()}
        )

    def answers(self, names: Sequence[str]) -> list[Answer]:
        """Only a wrong one has its path."""
        return [
            Answer(names[own], names[predicted], confidence, self.images.path(index) if own != predicted else None)
            for index, (own, predicted, confidence) in enumerate(
                zip(*(part.tolist() for part in self[1:]), strict=True)
            )
        ]


def left_out(head: StatisticsHead, scorer: Scorer, sample: Sample, images: LabelledImages) -> Check | None:
    """Classify learned photos, each as if it alone were new. `sample` is that of `images`."""
    counts = head.tensors()["counts"]
    if len(counts) < 2 or not len(rows := np.flatnonzero(counts[sample.classes] > 1)):
        return None
    predicted, confidences = [], []
    for part in (rows[part] for part in in_parts(len(rows))):
        shares = softmax(head.left_out(scorer, Sample(sample.features[part], sample.classes[part])))
        predicted.append(shares.argmax(1))
        confidences.append(shares.max(1))
    return Check(images.subset(rows), sample.classes[rows], np.concatenate(predicted), np.concatenate(confidences))


def review(check: Check | None, names: Sequence[str], **counts: int) -> Review:
    """`counts` are the review's numbers of photos."""
    answers = check.answers(names) if check else []
    suspects = mistakes_among(answers)
    accuracy = 1 - len(suspects) / len(answers) if answers else None
    least = _min_confidence(answers)
    return Review(**counts, checked=len(answers), estimated_accuracy=accuracy, suspects=suspects, min_confidence=least)


def _min_confidence(answers: Sequence[Answer]) -> float | None:
    """Give the lowest confidence, in steps of a twentieth, from which the labels are right often enough."""
    for least in [step / 20 for step in range(20)] + [0.99]:
        labelled = [answer.label == answer.predicted for answer in answers if answer.confidence >= least]
        if len(labelled) >= LEAST_LABELS and sum(labelled) >= WANTED_ACCURACY * len(labelled):
            return least
    return None
