"""How well a task's photos are classified when each alone is left out, in the forms that are stored and shown."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evergrow.data.labelled import LabelledImages
from evergrow.heads.base import LeftOut
from evergrow.model.classes import ClassTable
from evergrow.results import Answer, Review, mistakes_among

WANTED_ACCURACY = 0.95
LEAST_LABELS = 20
"""Fewer labels than this cannot show that all but one in twenty are right."""


class Check(NamedTuple):
    images: LabelledImages
    left_out: LeftOut

    def mistakes(self) -> int:
        return int((self.left_out.classes != self.left_out.predicted).sum())

    def tallied(self, classes: ClassTable) -> ClassTable:
        """Add these answers to each class's count of checked and right photos."""
        own, predicted = self.left_out.classes, self.left_out.predicted
        checked, right = Counter(own.tolist()), Counter(own[own == predicted].tolist())
        rows = {index: classes.rows[index] for index in checked}
        return classes.changed(
            {row.name: {"checked": row.checked + checked[i], "right": row.right + right[i]} for i, row in rows.items()}
        )

    def answers(self, names: Sequence[str]) -> list[Answer]:
        """Only a wrong one has its path."""
        return [
            Answer(names[own], names[predicted], confidence, self.images.path(index) if own != predicted else None)
            for index, own, predicted, confidence in zip(*(part.tolist() for part in self.left_out), strict=True)
        ]


def review(images: int, already_learned: int, moved: int, answers: Sequence[Answer]) -> Review:
    suspects = mistakes_among(answers)
    accuracy = 1 - len(suspects) / len(answers) if answers else None
    return Review(images, already_learned, moved, len(answers), accuracy, suspects, _min_confidence(answers))


def _min_confidence(answers: Sequence[Answer]) -> float | None:
    """Give the lowest confidence, in steps of a twentieth, from which the labels are right often enough."""
    for least in [step / 20 for step in range(20)] + [0.99]:
        labelled = [answer.label == answer.predicted for answer in answers if answer.confidence >= least]
        if len(labelled) >= LEAST_LABELS and sum(labelled) >= WANTED_ACCURACY * len(labelled):
            return least
    return None
