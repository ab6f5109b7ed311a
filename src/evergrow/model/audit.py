"""What is likely wrong with a model's examples: mislabelled photos, copies, and classes that are taken for others."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from evergrow.errors import ModelError, SettingsError, option
from evergrow.model import pages
from evergrow.model.examples import Examples
from evergrow.model.finding import photos_in
from evergrow.model.model import Model
from evergrow.results import Audit, Confusion, Suspect
from evergrow.storage.examples import PHOTO


def audit(model: Model, data: Any, columns: Sequence[str] | None, report: str | os.PathLike[str] | None) -> Audit:
    """Do what `Classifier.audit` describes."""
    _ = model.state  # a model that has learned nothing says that first
    if not model.classes.images:
        raise ModelError("The model has been taught no photos yet, so there is nothing to check.")
    if not (checker := model.checker()):
        raise ModelError(
            "The model has no examples that it can check. Models of the recipes default and fast have, but not their "
            "snapshots, nor those from before format 3. Use rebuild to learn it anew from its photos."
        )
    if data is not None and report is None:
        raise SettingsError(f"The photos are needed only to show them. Give {option('report')}, or leave them out.")
    page = None if report is None else pages.destination(report)
    found = None if data is None else photos_in(model, data, columns)
    examples, classes, names = model.examples, model.classes, model.classes.names
    suspects, confusions, checked = [], [], 0
    if (check := checker.audited(np.arange(len(examples)))) and (check := check.of_classes(names)):
        wrong, checked = check.where(check.is_suspect), len(check.rows)
        for at in np.argsort(-wrong.confidences, kind="stable"):
            own = examples.example(wrong.rows[at], classes)
            suspects.append(
                Suspect(own.example, own.name, own.label, names[wrong.predicted[at]], wrong.confidences[at].item())
            )
        confusions = [Confusion(names[own], names[other], count) for (own, other), count in check.confusions()]
    duplicates = [[examples.example(row, classes) for row in group] for group in _copies(examples)]
    duplicates.sort(key=lambda group: len({each.label for each in group}) == 1)
    result = Audit(checked, classes.images - len(examples), suspects, duplicates, confusions)
    if page:
        pages.write_audit(page, result, found)
    return result


def _copies(examples: Examples) -> list[list[int]]:
    """Give the rows of each photo that is there several times."""
    firsts: dict[int, int] = {}
    groups: dict[int, list[int]] = defaultdict(list)
    alike = examples.near_duplicates(examples.sketches)
    for row, photo in enumerate(examples.keys[: len(examples), PHOTO].tolist()):
        earliest = int(examples.keys[min([row, *alike.get(row, ())]), PHOTO])
        groups[firsts.setdefault(photo, firsts.get(earliest, row))].append(row)
    return [rows for rows in groups.values() if len(rows) > 1]
