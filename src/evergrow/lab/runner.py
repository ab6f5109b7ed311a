"""One run: learn the tasks in order, and after each, score all tasks so far."""

import time
from collections.abc import Callable
from pathlib import Path

from evergrow.classifier import Classifier
from evergrow.lab.metrics import Matrix, Metrics, metrics
from evergrow.lab.protocols import Split
from evergrow.lab.records import Scores
from evergrow.training.checkpoints import seconds_kept

Observer = Callable[[Split, Matrix], None]
"""Called after each task, with the matrix so far."""

CONFUSIONS_KEPT = 100


class Journal:
    """Where a run stands. This one keeps nothing."""

    def __init__(self) -> None:
        self.scores = Scores()

    def checkpoints(self, task: int) -> Path | None:
        return None

    def learned(self, model: Classifier) -> None:
        pass

    def scored(self) -> None:
        pass


def run(model: Classifier, split: Split, observe: Observer, journal: Journal) -> Metrics:
    """Goes on from the tasks that `model` has learned and `journal` has scored."""
    scores, tests = journal.scores, [split.images.test.select(classes) for classes in split.tasks]
    for number, classes in enumerate(split.tasks):
        if classes[0] not in model.classes:
            checkpoints = journal.checkpoints(number)
            started = time.perf_counter() - (seconds_kept(checkpoints) if checkpoints else 0)
            model.learn(split.images.train, classes=classes, checkpoints=checkpoints)
            scores.training_seconds[number:] = [time.perf_counter() - started]
            journal.learned(model)
        if len(scores.matrix) == number:
            started = time.perf_counter()
            # Task by task, as the papers' code does. Only a setting that leaks can tell.
            results = [model.evaluate(test) for test in tests[: number + 1]]
            scores.prediction_seconds.append(time.perf_counter() - started)
            scores.matrix.append([result.accuracy for result in results])
            confusions = (confusion for result in results for confusion in result.confusions)
            scores.confusions = sorted(confusions, key=lambda confusion: -confusion.images)[:CONFUSIONS_KEPT]
            journal.scored()
            observe(split, scores.matrix)
    return metrics(scores.matrix, list(map(len, tests)))
