"""One run: learn the tasks in order, and after each, score all tasks so far."""

import time
from collections.abc import Callable
from pathlib import Path

from evergrow.lab.metrics import Matrix, Metrics, metrics
from evergrow.lab.protocols import Split
from evergrow.lab.records import Scores
from evergrow.lab.scoring import Answers
from evergrow.model import Model
from evergrow.progress import Progress
from evergrow.training.checkpoints import Checkpoint, seconds_kept
from evergrow.training.passes import Passes

Observer = Callable[[Split, Matrix], None]
"""Called after each task, with the matrix so far."""

CONFUSIONS_KEPT = 100


class Journal:
    """Where a run stands. This one keeps nothing."""

    features: Path | None = None
    """The folder for the test images' features, which serve again while the method's weights stay as they are."""

    def __init__(self) -> None:
        self.scores = Scores()

    def checkpoints(self, task: int) -> Path | None:
        return None

    def learned(self, model: Model) -> None:
        pass

    def scored(self) -> None:
        pass


def run(model: Model, split: Split, observe: Observer, journal: Journal, progress: Progress) -> tuple[Model, Metrics]:
    """Goes on from the tasks that `model` has learned and `journal` has scored."""
    scores = journal.scores
    for number, classes in enumerate(split.tasks):
        if len(model.tasks) == number:
            task, checkpoints = split.images.train.select(classes), journal.checkpoints(number)
            model.recipe.check_task(task, model.classes)
            started = time.perf_counter() - seconds_kept(checkpoints)
            model = model.with_task(task, model.recipe, progress, checkpoints)
            scores.training_seconds[number:] = [time.perf_counter() - started]
            scores.details[number] = {"losses": model.losses}
            journal.learned(model)
        if len(scores.matrix) == number:
            _score(model, split, journal, progress)
            journal.scored()
            observe(split, scores.matrix)
    test_images = [len(split.images.test.select(classes)) for classes in split.tasks]
    return model, metrics(scores.matrix, test_images, scores.interim_last_row)


def _score(model: Model, split: Split, journal: Journal, progress: Progress) -> None:
    """Adds a row to the matrix. Only the last rests on the test images that the protocol holds back until then."""
    scores, tasks = journal.scores, len(model.tasks)
    started = time.perf_counter() - seconds_kept(journal.features, str(tasks))
    passes = Passes(model.vision, progress, Checkpoint(journal.features, stage=str(tasks)))
    interim, held_back = zip(*map(split.images.tests, split.tasks[:tasks]), strict=True)
    answers = Answers.of(model, interim, passes)
    if tasks == len(split.tasks) and any(held_back):
        scores.interim_last_row = answers.accuracies()
        answers += Answers.of(model, held_back, passes)
    passes.checkpoint.save()
    scores.prediction_seconds.append(time.perf_counter() - started)
    scores.matrix.append(answers.accuracies())
    scores.confusions = answers.confusions(CONFUSIONS_KEPT)
    if right := answers.right_prompts():
        scores.details.setdefault(tasks - 1, {})["right_prompts"] = right
