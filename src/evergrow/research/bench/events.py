"""A run's losses and accuracies as TensorBoard's event files. A step there is the number of images learned so far."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from evergrow.research.bench.metrics import Matrix
from evergrow.research.bench.protocols import TaskSequence
from evergrow.research.training.loop import Curves
from evergrow.utils.files import writing


class EventLog:
    """It starts from the first task, also for a run that goes on, and tells readers to drop what was logged before."""

    def __init__(self, folder: Path, sequence: TaskSequence) -> None:
        from tensorboardX import SummaryWriter

        with writing(folder):
            self._writer = SummaryWriter(str(folder.absolute()), purge_step=0)
        self._sequence, self._tasks, self._images = sequence, 0, 0

    def update(self, matrix: Matrix, details: Mapping[int, Mapping[str, Curves]]) -> None:
        """Add the tasks that have been scored since the last call. `details` have their losses, by number from 0."""
        for number, row in enumerate(matrix[self._tasks :], self._tasks):
            images = len(self._sequence.tasks[number].train)
            for term, curve in details.get(number, {}).get("losses", {}).items():
                for point, loss in enumerate(curve, 1):
                    self._writer.add_scalar(f"loss/{term}", loss, self._images + images * point // len(curve))
            self._tasks, self._images = number + 1, self._images + images
            self._add_accuracies(row)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _add_accuracies(self, row: Sequence[float]) -> None:
        self._writer.add_scalar("accuracy/average", fmean(row), self._images)
        for name, accuracy in zip(self._sequence.columns, row, strict=False):
            self._writer.add_scalar(f"accuracy_on/{name}", accuracy, self._images)
