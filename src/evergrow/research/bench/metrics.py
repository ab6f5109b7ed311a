"""The standard metrics of continual learning, computed from a run's accuracy matrix."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

Matrix = Sequence[Sequence[float]]
"""`matrix[t][j]` is the accuracy on task j after learning task t, for j <= t."""

Metrics = dict[str, float | None]
"""Metrics by name. An undefined metric is None, such as forgetting after a single task."""

METRIC_NAMES = (
    "average_accuracy",
    "forgetting",
    "pooled_accuracy",
    "average_incremental_accuracy",
    "backward_transfer",
)


def forgetting(matrix: Matrix) -> float | None:
    """Return the mean drop of the earlier tasks, from their best accuracy before the last task to their final one.

    The result is negative if the earlier tasks improved.
    """
    *earlier_rows, last_row = matrix
    drops = []
    for task in range(len(earlier_rows)):
        best = max(row[task] for row in earlier_rows[task:])
        drops.append(best - last_row[task])
    return fmean(drops) if drops else None


def backward_transfer(matrix: Matrix) -> float | None:
    """Return the mean change of the earlier tasks' accuracy, from just after each was learned to the end."""
    *earlier_rows, last_row = matrix
    changes = [last_row[task] - row[task] for task, row in enumerate(earlier_rows)]
    return fmean(changes) if changes else None


def compute_metrics(
    matrix: Matrix, test_counts: Sequence[int], interim_last_row: Sequence[float] | None = None
) -> Metrics:
    """Return all metrics of one run. `test_counts` is the number of test images in each task.

    Some protocols score only a subset of the test images between tasks. `interim_last_row` is then the last row on
    that subset. The metrics that compare rows use it, so that a change of test images does not count as forgetting.
    """
    last_row = matrix[-1]
    comparable_rows = [*matrix[:-1], interim_last_row or last_row]
    return {
        "average_accuracy": fmean(last_row),
        "forgetting": forgetting(comparable_rows),
        "pooled_accuracy": fmean(last_row, weights=test_counts),
        "average_incremental_accuracy": fmean(fmean(row) for row in comparable_rows),
        "backward_transfer": backward_transfer(comparable_rows),
    }


def mean_and_std(runs: Sequence[Mapping[str, float | None]]) -> tuple[Metrics, Metrics]:
    """Return each metric's mean and sample standard deviation over the runs in which it is defined."""
    means: Metrics = {}
    deviations: Metrics = {}
    for name in runs[0]:
        values = [run[name] for run in runs]
        defined = [value for value in values if value is not None]
        means[name] = fmean(defined) if defined else None
        deviations[name] = stdev(defined) if len(defined) > 1 else None
    return means, deviations
