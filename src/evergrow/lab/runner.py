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
    tests = [split.test.select(classes) for classes in split.tasks]
    for classes in split.tasks:
        model.learn(split.train, classes=classes)
        # Task by task, as the papers' code does. Only a setting that leaks can tell.
        matrix.append([model.evaluate(test).accuracy for test in tests[: len(matrix) + 1]])
        observe(split, matrix)
    return Run(matrix, metrics(matrix, list(map(len, tests))), time.perf_counter() - started)
