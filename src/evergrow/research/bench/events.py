"""A run's losses and accuracies as TensorBoard event files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from evergrow.research.bench.metrics import Matrix
from evergrow.research.bench.sequences import TaskSequence
from evergrow.research.training.loop import Curves
from evergrow.utils.files import explain_write_errors


class EventLog:
    """The TensorBoard log of one run. A TensorBoard step is the number of images learned so far.

    The log always starts from the first task, even for a resumed run, and tells TensorBoard to discard earlier events.
    """

    def __init__(self, folder: Path, sequence: TaskSequence) -> None:
        from tensorboardX import SummaryWriter

        with explain_write_errors(folder):
            self._writer = SummaryWriter(str(folder.absolute()), purge_step=0)
        self._sequence = sequence
        self._tasks_logged = 0
        self._images_logged = 0

    def update(self, matrix: Matrix, details: Mapping[int, Mapping[str, Curves]]) -> None:
        """Log the tasks that have been scored since the last call. `details` has each task's losses, by task index."""
        for index in range(self._tasks_logged, len(matrix)):
            image_count = len(self._sequence.tasks[index].train)
            self._add_losses(details.get(index, {}).get("losses", {}), image_count)
            self._tasks_logged += 1
            self._images_logged += image_count
            self._add_accuracies(matrix[index])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _add_losses(self, losses: Curves, image_count: int) -> None:
        """Spread the points of each loss curve evenly over the images of the task."""
        for term, curve in losses.items():
            for point, loss in enumerate(curve, 1):
                step = self._images_logged + image_count * point // len(curve)
                self._writer.add_scalar(f"loss/{term}", loss, step)

    def _add_accuracies(self, row: Sequence[float]) -> None:
        self._writer.add_scalar("accuracy/average", fmean(row), self._images_logged)
        for name, accuracy in zip(self._sequence.columns, row, strict=False):
            self._writer.add_scalar(f"accuracy_on/{name}", accuracy, self._images_logged)
