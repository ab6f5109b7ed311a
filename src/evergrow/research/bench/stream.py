"""The setting `stream`: one pass in small batches, in the order of Si-Blurry (Moon et al., ICCV 2023).

The order has tasks, but the model is told of none. Here a `Task` is only the span between two scores.
"""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evergrow.data.labelled import LabelledImages
from evergrow.errors import SettingsError, counted
from evergrow.research.bench.metrics import NAMES, Matrix, Metrics
from evergrow.research.bench.order import BY_SEED
from evergrow.research.bench.protocols import ProtocolImages, Task, TaskSequence
from evergrow.research.bench.records import STREAM
from evergrow.research.training.seeds import numpy_rng

HIDDEN_TASKS = 5
DISJOINT_SHARE = 0.5
"""This share of the classes comes in one task only."""
BLURRED_SHARE = 0.1
"""This share of the other classes' images comes in any task."""
LONGEST_SPAN, LEAST_SPANS = 1000, 20


def si_blurry(labels: NDArray[np.int64], tasks: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
    """Give the indices of each task's images, in the order in which they come. A task can be empty."""

    def dealt(count: int) -> NDArray[np.int64]:
        """Give each of so many things a task, in runs of random lengths."""
        return np.searchsorted(np.sort(rng.integers(max(1, count), size=tasks - 1)), np.arange(count), "right")

    classes = rng.permutation(labels.max() + 1)
    disjoint, blurry = np.split(classes, [int(DISJOINT_SHARE * len(classes))])
    homes = np.empty_like(classes)
    homes[disjoint], homes[blurry] = dealt(len(disjoint)), dealt(len(blurry))
    places, movable = homes[labels], np.flatnonzero(np.isin(labels, blurry))
    moved = rng.permutation(movable)[: int(BLURRED_SHARE * len(movable))]
    places[moved] = dealt(len(moved))
    return [rng.permutation(np.flatnonzero(places == task)) for task in range(tasks)]


@dataclass(frozen=True, kw_only=True)
class StreamSequence(TaskSequence):
    """A span's test images are those of the classes that first come in it."""

    hidden_tasks: int

    @classmethod
    def of(cls, images: ProtocolImages, hidden_tasks: int | None = None, seed: int = 0) -> Self:
        train, count = images.train, HIDDEN_TASKS if hidden_tasks is None else hidden_tasks
        if not 1 <= count <= max(HIDDEN_TASKS, len(train.classes)):
            raise SettingsError(f"{counted(len(train.classes), 'class')} cannot make {count} tasks. Change --tasks.")
        order = np.concatenate(si_blurry(train.labels, count, numpy_rng(seed, 0)))
        spans, seen = [], set[str]()
        for part in np.array_split(order, min(len(order), max(LEAST_SPANS, math.ceil(len(order) / LONGEST_SPAN)))):
            new = [name for name in train.subset(part).filled_classes() if name not in seen]
            seen.update(new)
            tests = images.task(new)[1:] if new else [images.test.subset([])] * 2
            spans.append(Task(train.subset(part), *tests))
        return cls(images, spans, BY_SEED, STREAM, hidden_tasks=count)

    @property
    def task_count(self) -> int:
        return self.hidden_tasks

    @property
    def classes(self) -> list[list[str]]:
        return [task.test.filled_classes() for task in self.tasks]

    def for_seed(self, seed: int) -> TaskSequence:
        return self.of(self.images, self.hidden_tasks, seed)

    def lessons(self, task: Task, batch_size: int) -> list[LabelledImages]:
        indices = np.arange(len(task.train))
        batches = map(task.train.subset, np.split(indices, indices[batch_size::batch_size]))
        return [batch.select(batch.filled_classes()) for batch in batches]

    def metrics(self, matrix: Matrix, interim_last_row: list[float] | None) -> Metrics:
        """Without tasks there is no forgetting of one."""
        (last,), points = matrix[-1], [point for (point,) in [*matrix[:-1], interim_last_row or matrix[-1]]]
        known = {"average_accuracy": last, "pooled_accuracy": last, "average_incremental_accuracy": fmean(points)}
        return {name: known.get(name) for name in NAMES}
