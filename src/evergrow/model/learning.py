"""What `Classifier.learn` does around a task: finding what is new in the data, and reporting on it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evergrow.data.images.decode import path_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.regions import RegionSpec
from evergrow.data.sources.opening import open_task
from evergrow.data.sources.unlabelled import all_of
from evergrow.errors import SettingsError, option
from evergrow.model import advice
from evergrow.model.intake import intake
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import Model
from evergrow.model.review import review
from evergrow.model.teaching import Outcome, teach
from evergrow.recipes.recipe import Recipe
from evergrow.results import Review
from evergrow.storage.records import name_hash
from evergrow.utils.progress import Progress


def opened_task(
    model: Model,
    data: Any,
    labels: Any,
    label: object,
    classes: object,
    per_class: int | None,
    columns: Sequence[str] | None,
    box: object,
) -> tuple[LabelledImages, Path | None]:
    """Also give the folder, archive or table that holds the task. A single photo, or any in memory, has none."""
    if label is not None and not (labels is None and classes is None and columns is None):
        raise SettingsError(f"{option('label')} gives all the images one class, so leave other labels and columns out.")
    if box is not None and label is None:
        raise SettingsError(f"{option('box')} is for photos of one class. Name it with {option('label')}.")
    known, given = model.classes.indices, data if label is None else RegionSpec.asked(box).of(all_of(data, label))
    task = open_task(given, labels, known, classes, per_class, columns)
    former = {name for row in model.classes.rows for name in row.former_names if model.recipe.grows()}
    model.recipe.check_task(task, {*known, *(name for name in task.classes if name_hash(name) in former)})
    source = Path(path) if (path := path_of(data)) else None
    return task, source if source and (label is None or source.is_dir()) else None


def learn(
    loaded: LoadedModel,
    task: LabelledImages,
    source: Path | None,
    again: bool,
    recipe: Recipe,
    progress: Progress,
    checkpoints: Path | None = None,
    earlier: LoadedModel | None = None,
) -> tuple[LoadedModel, Review]:
    """The examples of an `earlier` model serve in place of their photos, if the features are the same."""
    advice.tell_of_unused_settings(recipe)
    taken, outcome = intake(task, loaded.model, source, again), Outcome()
    if earlier:
        found = zip(taken.images.rows.tolist(), map(earlier.recalled, taken.hashes or ()), strict=True)
        taken = replace(taken, measured={row: each for row, each in found if each})
    if fresh := taken.images:
        recipe.check_classes(fresh.classes, loaded.classes.indices)
        advice.warn_of_former_names(taken.former_names)
        advice.warn_of_labels(fresh, taken.hashes or (), loaded.classes.indices)
        if source:
            advice.warn_of_unrecorded(loaded.model, fresh.classes)
        loaded, outcome = teach(loaded, taken, recipe, progress, checkpoints)
        advice.warn_of_classes(loaded, fresh, outcome)
    counts = {"already_learned": taken.already_learned, "corrected": taken.corrected, "moved": outcome.moved}
    return loaded, review(outcome.check, outcome.checked or fresh, loaded.classes.names, images=len(fresh), **counts)
