"""The three settings of a benchmark, each of which divides a protocol's images into a sequence of tasks.

- `class`: each task brings new classes. After a task, all tasks so far are scored.
- `domain`: each task brings the same classes in a new domain. After a task, all domains are scored.
- `stream`: the images arrive once, in small batches, and the model is not told where a task ends.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evergrow.data.labelled import LabelledImages
from evergrow.errors import SettingsError, counted
from evergrow.research.bench.class_order import BY_SEED, NATURAL, order_classes
from evergrow.research.bench.metrics import METRIC_NAMES, Matrix, Metrics, compute_metrics
from evergrow.research.bench.protocols import ProtocolImages
from evergrow.research.bench.records import CLASS_SETTING, DOMAIN_SETTING, STREAM_SETTING, task_names
from evergrow.research.training.seeds import numpy_rng

DEFAULT_HIDDEN_TASKS = 5
"""The number of tasks from which a stream's order is built."""
DISJOINT_CLASS_SHARE = 0.5
"""The share of a stream's classes that appear in one task only."""
BLURRED_IMAGE_SHARE = 0.1
"""The share of the other classes' images that are moved to a random task."""
MAX_IMAGES_PER_SPAN = 1000
"""A *span* is the part of a stream between two evaluations. It has at most this number of images."""
MIN_SPANS = 20
"""Even a short stream has this number of spans."""


class Task(NamedTuple):
    """One step of a benchmark. A task is identified by its position, so it may repeat an earlier task's classes."""

    train: LabelledImages
    test: LabelledImages
    """The test images that are scored after this task and after every later one."""
    held_back: LabelledImages
    """Further test images, which are scored only after the last task."""

    @property
    def classes(self) -> list[str]:
        return list(self.train.classes)


@dataclass(frozen=True)
class TaskSequence:
    """The tasks of a class-incremental benchmark. The other two settings are subclasses."""

    images: ProtocolImages
    tasks: list[Task]
    class_order: str
    """The description of the order, as in `ClassOrder`."""
    setting: str = CLASS_SETTING
    first_task: int | None = None
    """The number of classes in the first task, if the user chose it."""

    @property
    def task_count(self) -> int:
        """The number of tasks to report. For a stream, that is not the length of `tasks`."""
        return len(self.tasks)

    @property
    def classes(self) -> list[list[str]]:
        """The classes of each task."""
        return [task.classes for task in self.tasks]

    @property
    def columns(self) -> list[str]:
        """The names of the accuracy matrix's columns. A stream has a single column, which needs no name."""
        return [] if self.setting == STREAM_SETTING else task_names(len(self.tasks))

    def for_seed(self, seed: int) -> "TaskSequence":
        """Return the sequence for one run. It differs from this one only if the order depends on the seed."""
        if self.class_order != BY_SEED:
            return self
        reordered = class_sequence(self.images, len(self.tasks), BY_SEED, seed, self.first_task)
        return replace(self, tasks=reordered.tasks)

    def increments(self, task: Task, batch_size: int) -> list[LabelledImages]:
        """Return a task's training images in the parts that the model learns with one call each."""
        return [task.train]

    def scored_tasks(self, learned_count: int) -> list[Task]:
        """Return the tasks whose test images are scored when `learned_count` tasks have been learned."""
        return self.tasks[:learned_count]

    def metrics(self, matrix: Matrix, interim_last_row: list[float] | None) -> Metrics:
        """Summarise a run's accuracy matrix. `compute_metrics` describes `interim_last_row`."""
        test_counts = [len(task.test) + len(task.held_back) for task in self.scored_tasks(len(self.tasks))]
        return compute_metrics(matrix, test_counts, interim_last_row)


def class_sequence(
    images: ProtocolImages,
    task_count: int | None = None,
    order: str = NATURAL,
    seed: int = 0,
    first_task: int | None = None,
) -> TaskSequence:
    """Divide the classes into tasks of nearly equal size, after an optional first task of `first_task` classes.

    `task_count` includes that first task. Without a count, the other tasks have the protocol's usual size.
    """
    classes, order_description = order_classes(images.train.classes, order, seed)
    if first_task is None:
        groups = []
        remaining = classes
    elif 1 <= first_task < len(classes):
        groups = [classes[:first_task]]
        remaining = classes[first_task:]
    else:
        raise SettingsError(f"--first-task must take some of the {len(classes)} classes, and leave some. Change it.")

    if task_count is None:
        remaining_tasks = max(1, images.default_task_count * len(remaining) // len(classes))
    else:
        remaining_tasks = task_count - len(groups)
    if not 1 <= remaining_tasks <= len(remaining):
        problem = f"{counted(len(classes), 'class')} cannot make {len(groups) + remaining_tasks} tasks"
        if first_task is not None:
            problem += f", of which the first has {first_task}"
        raise SettingsError(f"{problem}. Change --tasks.")

    # If the classes do not divide evenly, the earlier tasks get one more each.
    for indices in np.array_split(np.arange(len(remaining)), remaining_tasks):
        groups.append([remaining[index] for index in indices])
    tasks = [_task_of_classes(images, group) for group in groups]
    return TaskSequence(images, tasks, order_description, first_task=first_task)


def _task_of_classes(images: ProtocolImages, classes: Sequence[str]) -> Task:
    all_test = images.test.select(classes)
    interim_test = images.test.select(classes, images.protocol.interim_test_per_class)
    is_held_back = ~np.isin(all_test.rows, interim_test.rows)
    held_back = all_test.subset(np.flatnonzero(is_held_back))
    return Task(images.train.select(classes), interim_test, held_back)


@dataclass(frozen=True, kw_only=True)
class DomainSequence(TaskSequence):
    """The same classes in one domain after another."""

    domains: dict[str, Task]
    """The domains, which are all scored after every task. They are also the tasks, unless all are learned jointly."""

    @property
    def columns(self) -> list[str]:
        return list(self.domains)

    def for_seed(self, seed: int) -> TaskSequence:
        if self.class_order != BY_SEED:
            return self
        return domain_sequence(self.images, BY_SEED, seed, joint=len(self.tasks) == 1)

    def scored_tasks(self, learned_count: int) -> list[Task]:
        return list(self.domains.values())

    def metrics(self, matrix: Matrix, interim_last_row: list[float] | None) -> Metrics:
        """Compute the metrics without the scores that a domain had before it was learned."""
        *earlier_rows, last_row = matrix
        learned_only = [row[:learned_count] for learned_count, row in enumerate(earlier_rows, 1)]
        return super().metrics([*learned_only, last_row], None)


def domain_sequence(images: ProtocolImages, order: str = NATURAL, seed: int = 0, joint: bool = False) -> DomainSequence:
    """Make each domain a task. With `joint`, all domains are learned as one task, but are still scored separately."""
    if not images.domains:
        raise SettingsError(
            f"--setting domain needs a folder of domains, each with train/ and test/, but {images.protocol.name} "
            "is a single domain. Name the folder that holds them all."
        )
    names, order_description = order_classes(list(images.domains), order, seed, noun="domain")
    no_images = images.test.subset([])
    domains = {name: Task(images.domains[name].train, images.domains[name].test, no_images) for name in names}
    tasks = [_task_of_classes(images, images.train.classes)] if joint else list(domains.values())
    return DomainSequence(images, tasks, order_description, DOMAIN_SETTING, domains=domains)


@dataclass(frozen=True, kw_only=True)
class StreamSequence(TaskSequence):
    """One pass over the images in small batches.

    Each entry of `tasks` is just the span of images between two scores. A span's test images are those of the classes
    that first appear in it.
    """

    hidden_tasks: int
    """The number of tasks from which the order was built. The model is not told about them."""

    @property
    def task_count(self) -> int:
        return self.hidden_tasks

    @property
    def classes(self) -> list[list[str]]:
        return [span.test.filled_classes() for span in self.tasks]

    def for_seed(self, seed: int) -> TaskSequence:
        return stream_sequence(self.images, self.hidden_tasks, seed)

    def increments(self, task: Task, batch_size: int) -> list[LabelledImages]:
        indices = np.arange(len(task.train))
        batches = [task.train.subset(indices[start : start + batch_size]) for start in indices[::batch_size]]
        return [batch.select(batch.filled_classes()) for batch in batches]

    def metrics(self, matrix: Matrix, interim_last_row: list[float] | None) -> Metrics:
        """Compute the accuracies. Forgetting and backward transfer are defined per task, so a stream has neither."""
        final_accuracy = matrix[-1][0]
        comparable_rows = [*matrix[:-1], interim_last_row or matrix[-1]]
        metrics: Metrics = dict.fromkeys(METRIC_NAMES)
        metrics["average_accuracy"] = final_accuracy
        metrics["pooled_accuracy"] = final_accuracy
        metrics["average_incremental_accuracy"] = fmean(row[0] for row in comparable_rows)
        return metrics


def stream_sequence(images: ProtocolImages, hidden_tasks: int | None = None, seed: int = 0) -> StreamSequence:
    """Put the training images in Si-Blurry's order, and cut that order into spans of nearly equal length."""
    train = images.train
    if hidden_tasks is None:
        hidden_tasks = DEFAULT_HIDDEN_TASKS
    if not 1 <= hidden_tasks <= max(DEFAULT_HIDDEN_TASKS, len(train.classes)):
        raise SettingsError(f"{counted(len(train.classes), 'class')} cannot make {hidden_tasks} tasks. Change --tasks.")

    order = np.concatenate(si_blurry(train.labels, hidden_tasks, numpy_rng(seed, 0)))
    span_count = max(MIN_SPANS, math.ceil(len(order) / MAX_IMAGES_PER_SPAN))
    span_count = min(span_count, len(order))
    no_images = images.test.subset([])
    seen_classes = set[str]()
    spans = []
    for indices in np.array_split(order, span_count):
        span_train = train.subset(indices)
        if new_classes := [name for name in span_train.filled_classes() if name not in seen_classes]:
            seen_classes.update(new_classes)
            spans.append(_task_of_classes(images, new_classes)._replace(train=span_train))
        else:
            spans.append(Task(span_train, no_images, no_images))
    return StreamSequence(images, spans, BY_SEED, STREAM_SETTING, hidden_tasks=hidden_tasks)


def si_blurry(labels: NDArray[np.int64], task_count: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
    """Return the indices of each task's images in the order of Si-Blurry (Moon et al., ICCV 2023).

    Every class is assigned to a task. The "disjoint" classes keep all their images there, whereas some images of the
    "blurry" classes move to random tasks. The tasks have random sizes, and one can be empty.
    """

    def assign_tasks(count: int) -> NDArray[np.int64]:
        """Return a task for each of `count` items, by cutting the items at random points."""
        cuts = np.sort(rng.integers(max(1, count), size=task_count - 1))
        return np.searchsorted(cuts, np.arange(count), side="right")

    classes = rng.permutation(labels.max() + 1)
    disjoint_classes, blurry_classes = np.split(classes, [int(DISJOINT_CLASS_SHARE * len(classes))])
    class_tasks = np.empty_like(classes)
    class_tasks[disjoint_classes] = assign_tasks(len(disjoint_classes))
    class_tasks[blurry_classes] = assign_tasks(len(blurry_classes))

    image_tasks = class_tasks[labels]
    movable_images = np.flatnonzero(np.isin(labels, blurry_classes))
    moved_images = rng.permutation(movable_images)[: int(BLURRED_IMAGE_SHARE * len(movable_images))]
    image_tasks[moved_images] = assign_tasks(len(moved_images))
    return [rng.permutation(np.flatnonzero(image_tasks == task)) for task in range(task_count)]
