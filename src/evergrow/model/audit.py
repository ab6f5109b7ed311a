"""What is likely wrong with a model's examples: wrong labels, near-duplicates, and classes that are confused."""

import os
from collections import defaultdict
from typing import Any

import numpy as np

from evergrow.data.formats.document import Choices
from evergrow.errors import ModelError, SettingsError, as_option
from evergrow.heads.leave_one_out import LeaveOneOutResult
from evergrow.model import reports
from evergrow.model.model import Model
from evergrow.model.photo_search import find_photos
from evergrow.results import Audit, Confusion, Example, Suspect
from evergrow.storage.example_chunks import PHOTO


def audit(model: Model, data: Any, choices: Choices, report: str | os.PathLike[str] | None) -> Audit:
    """Implement `Classifier.audit`, which describes the arguments. It needs no backbone."""
    model.require_learned()
    if not model.classes.images:
        raise ModelError("The model has been taught no photos yet, so there is nothing to check.")
    leave_one_out = model.leave_one_out()
    if not leave_one_out:
        raise ModelError(
            "The model has no examples that it can check. Only models of recipes such as default and fast have them, "
            "and snapshots and models from before format 3 do not. Use rebuild to learn it again from its photos."
        )
    if data is not None and report is None:
        raise SettingsError(f"The photos are used only for the report. Add {as_option('report')}, or leave them out.")
    report_file = None if report is None else reports.checked_destination(report)
    photos = None if data is None else find_photos(model, data, choices)

    validation = leave_one_out.audited(np.arange(len(model.examples)))
    if validation:
        validation = validation.without_unknowns(model.classes.names)
    result = Audit(
        checked=len(validation.rows) if validation else 0,
        without_example=model.classes.images - len(model.examples),
        suspects=_suspects(model, validation) if validation else [],
        duplicates=_duplicate_groups(model),
        confusions=_confusions(model, validation) if validation else [],
    )
    if report_file:
        reports.write_audit(report_file, result, photos)
    return result


def _suspects(model: Model, validation: LeaveOneOutResult) -> list[Suspect]:
    """Return the examples that are likely mislabelled, the most confident first."""
    names = model.classes.names
    wrong = validation.where(validation.is_suspect)
    suspects = []
    for position in np.argsort(-wrong.confidences, kind="stable"):
        example = model.examples.example(wrong.rows[position], model.classes)
        predicted = names[wrong.predicted[position]]
        confidence = wrong.confidences[position].item()
        suspects.append(Suspect(example.example, example.name, example.label, predicted, confidence))
    return suspects


def _confusions(model: Model, validation: LeaveOneOutResult) -> list[Confusion]:
    names = model.classes.names
    return [Confusion(names[label], names[predicted], count) for (label, predicted), count in validation.confusions()]


def _duplicate_groups(model: Model) -> list[list[Example]]:
    """Group the examples that are the same photo or near-duplicates. Groups with several labels come first."""
    examples = model.examples
    photos = examples.keys[:, PHOTO].tolist()
    similar_rows = examples.near_duplicates(examples.sketches)
    group_by_photo: dict[int, int] = {}  # a group is known by its first row
    rows_by_group = defaultdict(list)
    for row, photo in enumerate(photos):
        earliest_similar = photos[min([row, *similar_rows.get(row, ())])]
        group = group_by_photo.setdefault(photo, group_by_photo.get(earliest_similar, row))
        rows_by_group[group].append(row)
    groups = [
        [examples.example(row, model.classes) for row in rows] for rows in rows_by_group.values() if len(rows) > 1
    ]
    return sorted(groups, key=lambda group: len({example.label for example in group}) == 1)
