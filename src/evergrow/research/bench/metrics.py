"""What a run is judged by. `matrix[t][j]` is the accuracy on task j after learning task t, for j <= t."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

Matrix = Sequence[Sequence[float]]
Metrics = dict[str, float | None]
"""A metric is None where it is undefined: forgetting after one task, or the spread of one run."""

NAMES = ("average_accuracy", "forgetting", "pooled_accuracy", "average_incremental_accuracy", "backward_transfer")


def forgetting(matrix: Matrix) -> float | None:
    """Give how far the earlier tasks are below their best before the last task. It can be negative."""
    *earlier, last = matrix
    drops = [max(row[task] for row in earlier[task:]) - last[task] for task in range(len(earlier))]
    return fmean(drops) if drops else None


def backward_transfer(matrix: Matrix) -> float | None:
    """Give how the earlier tasks have changed since each was learned."""
    changes = [matrix[-1][task] - row[task] for task, row in enumerate(matrix[:-1])]
    return fmean(changes) if changes else None


def metrics(matrix: Matrix, test_images: Sequence[int], interim_last_row: Sequence[float] | None = None) -> Metrics:
    """`test_images` counts them for each task.

    Where the earlier rows rest on fewer images, `interim_last_row` is the last row on those. Whatever compares rows
    takes it, so that no change of images counts as forgetting.
    """
    alike = [*matrix[:-1], interim_last_row or matrix[-1]]
    return {
        "average_accuracy": fmean(matrix[-1]),
        "forgetting": forgetting(alike),
        "pooled_accuracy": fmean(matrix[-1], test_images),
        "average_incremental_accuracy": fmean(map(fmean, alike)),
        "backward_transfer": backward_transfer(alike),
    }


def mean_and_std(runs: Sequence[Mapping[str, float | None]]) -> tuple[Metrics, Metrics]:
    """Give each metric's mean and standard deviation over the runs. The standard deviation is the sample's."""
    columns = {name: [value for run in runs if (value := run[name]) is not None] for name in runs[0]}
    return (
        {name: fmean(values) if values else None for name, values in columns.items()},
        {name: stdev(values) if len(values) > 1 else None for name, values in columns.items()},
    )
