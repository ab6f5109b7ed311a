"""One run of a benchmark: learn the tasks in order, and after each one, score the model on all tasks so far."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from evergrow.data.labelled import LabelledImages
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.passes import Passes
from evergrow.encoders.views import KeptViews, ViewSource, make_views
from evergrow.heads.arrays import Indices
from evergrow.model.loaded import LoadedModel
from evergrow.model.task import Task
from evergrow.research.bench.folder import Journal
from evergrow.research.bench.records import STREAM_SETTING, pack_flags
from evergrow.research.bench.sequences import TaskSequence
from evergrow.research.methods.prompting import SelectionSettings
from evergrow.research.models import TrainedModel
from evergrow.research.training.loop import Curves
from evergrow.results import Confusion
from evergrow.storage.checkpoints import Checkpoint, seconds_kept
from evergrow.utils.reporting import Progress

MAX_CONFUSIONS = 100


def run_tasks(
    model: LoadedModel, sequence: TaskSequence, journal: Journal, progress: Progress, on_scored: Callable[[], None]
) -> LoadedModel:
    """Learn and score the remaining tasks, and return the final model. The results go into `journal.scores`.

    A resumed run skips the tasks that `model` has already learned and those that `journal` has already scored.
    `on_scored` is called after each new row of the accuracy matrix.
    """
    # A test image is scored again after every later task, so a GPU would wait for it to be decoded each time.
    # On a CPU, encoding takes far longer than decoding, so keeping the views is not worth the memory.
    test_views = make_views if model.backbone.hardware.device == "cpu" else KeptViews()
    # The model counts each increment as a task of its own. Only a stream has several increments per task.
    increments_before = 0
    for index, task in enumerate(sequence.tasks):
        increments = sequence.increments(task, model.recipe.training.batch_size)
        if len(model.model.tasks) == increments_before:
            model = _learn_task(model, index, increments, sequence.images.train.classes, journal, progress)
        if len(journal.scores.matrix) == index:
            _score_tasks(model, sequence, journal, progress, test_views)
            on_scored()
        increments_before += len(increments)
    return model


def accuracies_by_vote(
    model: LoadedModel, sequence: TaskSequence, journal: Journal, progress: Progress
) -> dict[bool, float]:
    """Return the final accuracy for each value of `batch_vote`, or nothing if the method has no such setting.

    `run_tasks` has measured the accuracy with the recipe's own value. This scores the same model with the other one.
    """
    settings = model.recipe.method
    if not isinstance(settings, SelectionSettings):
        return {}
    assert isinstance(model, TrainedModel)
    other_value = not settings.batch_vote
    encoder = model.copy_of_learner(batch_vote=other_value).choosing_encoder()
    passes = Passes(progress, Checkpoint(journal.features_folder))
    title = "Scoring with the vote, task" if other_value else "Scoring without the vote, task"

    tasks = sequence.scored_tasks(len(sequence.tasks))
    test_sets = [[task.test for task in tasks], [task.held_back for task in tasks]]
    predictions = Predictions.join([_predict(model, encoder, sets, passes, title) for sets in test_sets if any(sets)])
    accuracies = predictions.accuracies(pooled=sequence.setting == STREAM_SETTING)
    return {settings.batch_vote: fmean(journal.scores.matrix[-1]), other_value: fmean(accuracies)}


def _learn_task(
    model: LoadedModel,
    index: int,
    increments: Sequence[LabelledImages],
    all_classes: Sequence[str],
    journal: Journal,
    progress: Progress,
) -> LoadedModel:
    # A checkpoint covers only one increment, so an interrupted stream resumes from its last score instead.
    checkpoints = journal.checkpoint_folder(index + 1) if len(increments) == 1 else None
    started = time.perf_counter() - seconds_kept(checkpoints)
    losses: Curves = {}
    for images in increments:
        model.recipe.check_task(images, model.classes.indices)
        # Unlike `learn`, this does not record the photos, so a benchmark's model keeps neither examples nor hashes.
        task = Task(model, images, model.recipe, progress, checkpoints, is_verified=True, planned_classes=all_classes)
        task.fit()
        model = task.finish()
        for term, curve in task.report.losses.items():
            losses.setdefault(term, []).extend(curve)

    # If the process was killed while saving the model, this task has an entry already, which is replaced.
    journal.scores.training_seconds[index:] = [time.perf_counter() - started]
    journal.scores.details[index] = {"losses": losses}
    journal.save_learned(model)
    return model


def _score_tasks(
    model: LoadedModel, sequence: TaskSequence, journal: Journal, progress: Progress, views: ViewSource
) -> None:
    """Add a row to the accuracy matrix. Only the last row includes the test images that the protocol holds back."""
    scores = journal.scores
    learned_count = len(scores.matrix) + 1
    stage = str(learned_count)
    started = time.perf_counter() - seconds_kept(journal.features_folder, stage)
    passes = Passes(progress, Checkpoint(journal.features_folder, stage=stage), views)
    pooled = sequence.setting == STREAM_SETTING

    tasks = sequence.scored_tasks(learned_count)
    encoder = model.choosing_encoder() if isinstance(model, TrainedModel) else None
    predictions = _predict(model, encoder, [task.test for task in tasks], passes)
    held_back = [task.held_back for task in tasks]
    if learned_count == len(sequence.tasks) and any(held_back):
        scores.interim_last_row = predictions.accuracies(pooled)
        predictions = Predictions.join([predictions, _predict(model, encoder, held_back, passes)])
    passes.checkpoint.save()

    scores.prediction_seconds.append(time.perf_counter() - started)
    scores.matrix.append(predictions.accuracies(pooled))
    scores.confusions = predictions.confusions(model.classes.names)
    scores.right_images = pack_flags(predictions.is_right[np.argsort(predictions.rows)])
    if right_prompts := _right_prompt_shares(model, predictions):
        scores.details.setdefault(learned_count - 1, {})["right_prompts"] = right_prompts
    journal.save_scored()


@dataclass(frozen=True)
class Predictions:
    """A model's answers on test images. Each array has the shape (images,), and tasks and classes count from 0."""

    tasks: Indices
    rows: Indices
    """Each image's position in the test split, which does not depend on the order of the classes."""
    true_classes: Indices
    predicted_classes: Indices
    prompts: Indices
    """The prompt that each image relied on most. The array is empty if the method does not choose among prompts."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.tasks for part in parts]),
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.true_classes for part in parts]),
            np.concatenate([part.predicted_classes for part in parts]),
            np.concatenate([part.prompts for part in parts]),
        )

    @property
    def is_right(self) -> NDArray[np.bool_]:
        return self.predicted_classes == self.true_classes

    def accuracies(self, pooled: bool) -> list[float]:
        """Return the accuracy on each task, or if `pooled`, a single accuracy on all the images."""
        return [float(self.is_right.mean())] if pooled else self.mean_per_task(self.is_right)

    def mean_per_task(self, values: NDArray[np.bool_]) -> list[float]:
        return (np.bincount(self.tasks, weights=values) / np.bincount(self.tasks)).tolist()

    def confusions(self, class_names: Sequence[str]) -> list[Confusion]:
        """Return the most common mistakes, the most frequent first."""
        pairs = zip(self.true_classes.tolist(), self.predicted_classes.tolist(), strict=True)
        mistakes = Counter((true, predicted) for true, predicted in pairs if true != predicted)
        return [
            Confusion(class_names[true], class_names[predicted], count)
            for (true, predicted), count in mistakes.most_common(MAX_CONFUSIONS)
        ]


def _predict(
    model: LoadedModel,
    choosing_encoder: Encoder | None,
    test_sets: Sequence[LabelledImages],
    passes: Passes,
    title: str = "Scoring task",
) -> Predictions:
    """Classify each task's test images, with `choosing_encoder` if the method has one.

    As in the papers' code, a batch never mixes two tasks, and a task's images keep their order in the test split
    instead of being grouped by class. Both matter only to the batch vote.
    """
    parts = []
    for task_index, test_set in enumerate(test_sets):
        if not len(test_set):
            continue
        images = test_set.in_source_order()
        embeddings = passes.embeddings(choosing_encoder or model.encoder, images, f"{title} {task_index + 1}")
        prompts = np.empty(0, np.int64)
        if choosing_encoder:
            prompts = embeddings[:, -1].astype(np.int64)
            embeddings = embeddings[:, :-1]
        logits, _ = model.scorer(embeddings)
        true_classes = np.array(model.classes.indices_of(images.classes))[images.labels]
        tasks = np.full(len(images), task_index)
        parts.append(Predictions(tasks, images.rows, true_classes, logits.argmax(1), prompts))
    return Predictions.join(parts)


def _right_prompt_shares(model: LoadedModel, predictions: Predictions) -> list[float] | None:
    """Return, for each task, the share of its images that relied most on one of that task's own prompts."""
    if not len(predictions.prompts):
        return None
    assert isinstance(model, TrainedModel)
    true_tasks = torch.from_numpy(predictions.tasks)
    prompt_tasks = model.learner.method.prompt_tasks(torch.from_numpy(predictions.prompts), true_tasks)
    return predictions.mean_per_task((prompt_tasks == true_tasks).numpy())
