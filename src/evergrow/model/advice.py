"""Warnings about a task that is learned all the same."""

import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from evergrow.data.images.decode import name_of
from evergrow.data.labelled import LabelledImages
from evergrow.errors import counted, option, some
from evergrow.model.answers import warn_of_confidences
from evergrow.model.classes import FEW_IMAGES
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import Model
from evergrow.model.teaching import Outcome
from evergrow.recipes.recipe import MOST_CLASSES, Recipe
from evergrow.results import NONE_OF_THESE
from evergrow.storage.examples import CLASS, PHOTO
from evergrow.utils.notices import warn

log = logging.getLogger(__name__)


def tell_of_unused_settings(recipe: Recipe) -> None:
    if not (recipe.method_type.trains or recipe.head_type.keeps_readouts) and (
        keys := [key for key in recipe.training.model_dump(exclude_defaults=True) if key != "seed"]
    ):
        log.info("This model never trains, so it does not use %s. The recipe tuned does.", some(keys))


def warn_of_former_names(former_names: Mapping[str, str]) -> None:
    if pairs := [f"{label} join {name}" for label, name in former_names.items()]:
        warn(
            "The photos labelled %s, because of an earlier rename or merge. "
            "For a separate class under a former name, undo this and learn them with %s.",
            some(pairs),
            option("again", True),
        )


def warn_of_labels(task: LabelledImages, hashes: Sequence[int | None], known: Collection[str]) -> None:
    """Warn of labels that may merge two classes, or give one photo to both."""
    if numbers := [name for name in task.classes if name in known and name.isdecimal() and int(name) < MOST_CLASSES]:
        warn(
            "The labels %s are bare numbers that an earlier task had too, so their photos join those classes. "
            "If they are other classes, give them names.",
            some(numbers),
        )
    if twins := _twins(task, hashes):
        warn("Two classes share %s: %s. Keep each under its right class.", counted(len(twins), "photo"), some(twins, 3))


def warn_of_unrecorded(model: Model, names: Sequence[str]) -> None:
    """A snapshot has no record of its photos, so it cannot leave out one that it has learned already."""
    recorded = np.bincount(model.examples.keys[:, CLASS], minlength=model.classes.next_id)
    if lacking := [row.name for row in map(model.classes.get, names) if row and row.images > recorded[row.id]]:
        warn("The model has no record of its earlier photos of %s, so any that come again count twice.", some(lacking))


def warn_of_classes(model: LoadedModel, task: LabelledImages, outcome: Outcome) -> None:
    """Warn of blank pictures in the task just learned, and of classes that have few photos or look like an old one."""
    rows, names = [model.classes[name] for name in task.classes], model.classes.names
    if alike := _alike_in_other_classes(model, task):
        warn(
            "Some photos look almost the same as a photo of another class: %s. Each keeps its own label.",
            some(alike, 3),
        )
    if blank := [name_of(task[index], index) for index in outcome.blank]:
        warn("Learned %s: %s. Forget any that you did not mean.", counted(len(blank), "blank picture"), some(blank, 3))
    if few := [f"{row.name} ({row.images})" for row in rows if row.images < FEW_IMAGES and row.name != NONE_OF_THESE]:
        warn("Too few photos to be reliable: %s. A class needs %d, and gains from more.", some(few), FEW_IMAGES)
    if pairs := [f"{names[new]} looks like {names[known]}" for new, known in (outcome.lookalikes or {}).items()]:
        warn("%s. Check that they are different classes, and expect mix-ups.", some(pairs))
    elif outcome.lookalikes is None and len(names) > len(rows):
        log.info("This model cannot tell whether a new class looks like an old one. One of the recipe default can.")
    warn_of_confidences(model, relied_on=False)


def _alike_in_other_classes(model: LoadedModel, task: LabelledImages) -> list[str]:
    """Describe each photo of the task that is a near-duplicate of a different photo under another label."""
    if not model.recipe.keeps_examples():
        return []
    examples, classes = model.examples, model.classes
    first_row = len(examples) - len(task)  # the task's examples are the last ones
    pairs = []
    for index, similar_rows in examples.near_duplicates(examples.sketches[first_row:]).items():
        row = first_row + index
        own = examples.keys[row]
        for other_row in similar_rows:
            other = examples.keys[other_row]
            # A pair within the task is found from both sides, so only the later photo reports it.
            if other_row < row and other[CLASS] != own[CLASS] and other[PHOTO] != own[PHOTO]:
                pairs.append(f"{examples.example(row, classes)} resembles {examples.example(other_row, classes)}")
                break
    return pairs


def _twins(task: LabelledImages, hashes: Sequence[int | None]) -> list[str]:
    """Give the photos that are in two classes."""
    firsts: dict[int | None, int] = {}
    pairs = [(firsts.setdefault(photo, index), index) for index, photo in enumerate(hashes) if photo is not None]
    return [
        " is ".join(f"{name_of(task[each], each)} ({task.classes[task.labels[each]]})" for each in pair)
        for pair in pairs
        if task.labels[pair[0]] != task.labels[pair[1]]
    ]
