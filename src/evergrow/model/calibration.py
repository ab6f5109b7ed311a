"""Calibrating a model after a change. `evergrow.heads.calibration` does the arithmetic."""

import numpy as np

from evergrow.heads.arrays import Indices
from evergrow.heads.calibration import calibrate
from evergrow.heads.scatter import ScatterHead
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.model.leave_one_out import example_view, with_results_counted


def calibrate_on_examples(head: ScatterHead, examples: Examples, classes: ClassTable) -> tuple[ClassTable, Indices]:
    """Calibrate the head in place, and renew each class's accuracy estimate.

    The head must arrive with only those subclusters that have no examples, such as a snapshot's.

    Returns:
        The class table with the new estimates. And the pairs (example row, subcluster index) of all examples that are
        in a subcluster, (pairs, 2).
    """
    view = example_view(examples, classes)
    result, members = calibrate(head, view, classes.names)

    # A class keeps its earlier estimate only if it has photos without examples, and too few examples for a new one.
    example_counts = np.bincount(view.classes, minlength=len(head.counts))
    has_new_estimate = example_counts > 1
    is_outdated = has_new_estimate | (example_counts == head.counts)
    no_estimate = {"checked": 0, "right": 0, "rival": None}
    classes = classes.with_changes({classes.rows[index].name: no_estimate for index in np.flatnonzero(is_outdated)})
    if result is not None:
        classes = with_results_counted(classes, result.where(has_new_estimate[result.classes]))
    return classes, members
