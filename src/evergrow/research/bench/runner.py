"""One run: learn the tasks in order, and after each, score all tasks so far."""

import time
from collections.abc import Callable

from evergrow.encoders.passes import Passes
from evergrow.model.loaded import LoadedModel
from evergrow.model.task import Task
from evergrow.research.bench.folder import Journal
from evergrow.research.bench.metrics import Matrix, Metrics
from evergrow.research.bench.records import STREAM_SETTING
from evergrow.research.bench.scoring import Answers
from evergrow.research.bench.sequences import TaskSequence
from evergrow.research.training.loop import Curves
from evergrow.storage.checkpoints import Checkpoint, seconds_kept
from evergrow.utils.reporting import Progress

Observer = Callable[[TaskSequence, Matrix], None]
"""This is called after each task, with the matrix so far."""

CONFUSIONS_KEPT = 100


def run(
    model: LoadedModel, sequence: TaskSequence, observe: Observer, journal: Journal, progress: Progress
) -> tuple[LoadedModel, Metrics]:
    """Go on from the tasks that `model` has learned and `journal` has scored, which must be of these very images."""
    scores, lessons_before = journal.scores, 0
    for number, task in enumerate(sequence.tasks):
        lessons = sequence.increments(task, model.recipe.training.batch_size)
        if len(model.model.tasks) == lessons_before:
            checkpoints, losses = journal.checkpoints(number) if len(lessons) == 1 else None, Curves()
            started = time.perf_counter() - seconds_kept(checkpoints)
            for lesson in lessons:
                model.recipe.check_task(lesson, model.classes.indices)
                # The images are not put on record, so a benchmark's model keeps neither examples nor hashes.
                work = Task(model, lesson, model.recipe, progress, checkpoints, is_verified=True)
                work.fit()
                model = work.finish()
                losses |= {term: losses.get(term, []) + curve for term, curve in work.report.losses.items()}
            scores.training_seconds[number:] = [time.perf_counter() - started]
            scores.details[number] = {"losses": losses}
            journal.learned(model)
        if len(scores.matrix) == number:
            _score(model, sequence, journal, progress)
            journal.scored()
            observe(sequence, scores.matrix)
        lessons_before += len(lessons)
    return model, sequence.metrics(scores.matrix, scores.interim_last_row)


def _score(model: LoadedModel, sequence: TaskSequence, journal: Journal, progress: Progress) -> None:
    """Adds a row to the matrix. Only the last rests on the test images that the protocol holds back until then."""
    scores, tasks, pooled = journal.scores, len(journal.scores.matrix) + 1, sequence.setting == STREAM_SETTING
    started = time.perf_counter() - seconds_kept(journal.features, str(tasks))
    passes = Passes(progress, Checkpoint(journal.features, stage=str(tasks)))
    interim, held_back = zip(*((task.test, task.held_back) for task in sequence.scored_tasks(tasks)), strict=True)
    answers = Answers.of(model, interim, passes)
    if tasks == len(sequence.tasks) and any(held_back):
        scores.interim_last_row = answers.accuracies(pooled)
        answers += Answers.of(model, held_back, passes)
    passes.checkpoint.save()
    scores.prediction_seconds.append(time.perf_counter() - started)
    scores.matrix.append(answers.accuracies(pooled))
    scores.confusions = answers.confusions(CONFUSIONS_KEPT)
    if right := answers.right_prompts():
        scores.details.setdefault(tasks - 1, {})["right_prompts"] = right
