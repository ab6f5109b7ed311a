"""One data set, as the cases of growth.py teach and score it."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evergrow import Classifier
from evergrow.data.labelled import LabelledImages
from evergrow.research.bench.sequences import TaskSequence

DRAWS = 5

Figures = Iterator[tuple[str, float]]
"""These are titles with fractions. A title comes once for each draw."""


class Answer(NamedTuple):
    label: str
    predicted: str
    confidence: float


@dataclass
class Job:
    new: Classifier
    sequence: TaskSequence
    answers: dict[str, list[Answer]] = field(default_factory=lambda: defaultdict(list))
    """These are kept, by title, for the calibration error."""

    @property
    def train(self) -> LabelledImages:
        return self.sequence.images.train

    @property
    def test(self) -> LabelledImages:
        return self.sequence.images.test

    def learned(self, tasks: Sequence[Sequence[str]], images: LabelledImages | None = None) -> Classifier:
        model = copy.copy(self.new)
        for classes in filter(None, tasks):
            model.learn(images or self.train, classes=classes)
        return model

    def drawn(self, per_class: int, draw: int) -> LabelledImages:
        return self.train.subset(np.random.default_rng(draw).permutation(len(self.train))).select(None, per_class)

    def scored(self, title: str, model: Classifier) -> tuple[str, float]:
        labels, predictions = [self.test.classes[label] for label in self.test.labels], model.predict(photos(self.test))
        answers = [Answer(label, best.label, best.confidence) for label, best in zip(labels, predictions, strict=True)]
        self.answers[title] += answers
        return title, fmean(answer.label == answer.predicted for answer in answers)

    def differing(self, title: str, other: str) -> float:
        """Give the share of test labels that differ between two models that were scored once each."""
        pairs = zip(self.answers[title], self.answers[other], strict=True)
        return fmean(first.predicted != second.predicted for first, second in pairs)

    def thirds(self) -> Iterator[tuple[list[str], list[list[str]]]]:
        """Give each third of the classes in turn, with the tasks that are left without it."""
        for start in range(3):
            third = list(self.train.classes[start::3])
            yield third, [[name for name in task if name not in third] for task in self.sequence.classes]


def photos(images: LabelledImages) -> list[object]:
    return [images[row] for row in range(len(images))]
