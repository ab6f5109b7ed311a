"""Calibrating a model after a change. `evergrow.heads.calibration` does the arithmetic."""

import numpy as np

from evergrow.heads.calibration import Calibration, calibrate
from evergrow.heads.photo_prior import PhotoPrior
from evergrow.heads.scatter import ScatterHead
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.model.leave_one_out import example_view, with_results_counted
from evergrow.storage.schema import BackboneRecord

NO_ESTIMATE = {"checked": 0, "right": 0, "rival": None, "accuracy_by_occasion": None}


def calibrate_on_examples(
    head: ScatterHead, examples: Examples, classes: ClassTable, backbone: BackboneRecord
) -> tuple[ClassTable, Calibration]:
    """Calibrate the head in place. Return the class table with new accuracy estimates, and what calibration has found.

    The head must arrive with only those subclusters that have no examples, such as a snapshot's.
    """
    view = example_view(examples, classes)
    calibration = calibrate(head, view, classes.names, PhotoPrior.packaged(backbone.fingerprint, head.width))

    # A class keeps its earlier estimate only if it has photos without examples, and too few examples for a new one.
    example_counts = np.bincount(view.classes, minlength=len(head.counts))
    has_new_estimate = example_counts > 1
    is_outdated = has_new_estimate | (example_counts == head.counts)
    classes = classes.with_changes({classes.rows[index].name: NO_ESTIMATE for index in np.flatnonzero(is_outdated)})
    if by_photo := calibration.by_photo:
        classes = with_results_counted(classes, by_photo.where(has_new_estimate[by_photo.classes]))
    if calibration.by_occasion:
        accuracies = calibration.by_occasion.accuracy_per_class()
        changes = {classes.rows[index].name: {"accuracy_by_occasion": value} for index, value in accuracies.items()}
        classes = classes.with_changes(changes)
    return classes, calibration
