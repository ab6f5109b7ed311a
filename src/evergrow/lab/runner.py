"""One run: learn the tasks in order, and after each, score all tasks so far."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from evergrow.classifier import Classifier
from evergrow.lab.metrics import Matrix, Metrics, metrics
from evergrow.lab.protocols import Split

Observer = Callable[[Split, Matrix], None]
"""Called after each task, with the matrix so far."""


@dataclass(frozen=True)
class Run:
    matrix: Matrix
    metrics: Metrics
    seconds: float


def run(model: Classifier, split: Split, observe: Observer) -> Run:
    started = time.perf_counter()
    matrix: list[list[float]] = []
    for classes in split.tasks:
        model.learn(split.train, classes=classes)
        scores = model.evaluate(split.test.select(model.classes)).per_task
        matrix.append([score for score in scores if score is not None])
        observe(split, matrix)
    test_images = [len(split.test.select(classes)) for classes in split.tasks]
    return Run(matrix, metrics(matrix, test_images), time.perf_counter() - started)
