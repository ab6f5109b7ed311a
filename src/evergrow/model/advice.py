"""Warnings about a task that can be learned, but may not be what the user meant."""

import logging
from collections.abc import Sequence

import numpy as np

from evergrow.data.images.inputs import name_of
from evergrow.data.labelled import LabelledImages
from evergrow.errors import as_option, counted, first_few
from evergrow.heads.occasions import classes_from_one_photo
from evergrow.model.classes import FEW_IMAGES
from evergrow.model.learning_plan import LearningPlan
from evergrow.model.leave_one_out import example_view
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import Model
from evergrow.model.photos import PhotoHash
from evergrow.model.prediction import warn_of_confidences
from evergrow.model.predictor import UNKNOWN_ABOVE
from evergrow.model.task import Task, TaskReport
from evergrow.recipes.recipe import MAX_CLASSES, Recipe
from evergrow.results import NONE_OF_THESE
from evergrow.storage.example_chunks import CLASS, PHOTO
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)


def note_unused_settings(recipe: Recipe) -> None:
    """Tell the user about training settings that were given to a model which never trains."""
    if recipe.method_type.trains or recipe.head_type.keeps_readouts:
        return
    if keys := [key for key in recipe.training.model_dump(exclude_defaults=True) if key != "seed"]:
        log.info("This model never trains, so it does not use %s. The recipe tuned does.", first_few(keys))


def warn_before_learning(model: Model, plan: LearningPlan, has_source: bool) -> None:
    """Warn of labels that may put photos in the wrong class, and of photos that may count twice."""
    if joins := [f"{label} join {name}" for label, name in plan.former_names.items()]:
        warn(
            "The photos labelled %s, because of an earlier rename or merge. "
            "For a separate class under a former name, undo this and learn them with %s.",
            first_few(joins),
            as_option("again", True),
        )
    known_labels = [name for name in plan.images.classes if name in model.classes.indices]
    if numbers := [name for name in known_labels if name.isdecimal() and int(name) < MAX_CLASSES]:
        warn(
            "The labels %s are bare numbers that an earlier task had too, so their photos join those classes. "
            "If they are other classes, give them names.",
            first_few(numbers),
        )
    if shared := _photos_in_two_classes(plan):
        photos = counted(len(shared), "photo")
        warn("Two classes share %s: %s. Keep each under its right class.", photos, first_few(shared, 3))
    if has_source:
        unrecorded = model.base.unrecorded_counts(model.classes, model.examples)
        if names := [name for name in known_labels if unrecorded[model.classes.indices[name]] > 0]:
            warn(
                "The model has no record of its earlier photos of %s, so any that come again count twice.",
                first_few(names),
            )


def warn_after_learning(model: LoadedModel, images: LabelledImages, report: TaskReport) -> None:
    """Warn of near-duplicates and blank pictures, and of classes that have few photos or look like an older one."""
    if pairs := _near_duplicates_in_other_classes(model, len(images)):
        warn(
            "Some photos look almost the same as a photo of another class: %s. Each keeps its own label.",
            first_few(pairs, 3),
        )
    if blank := [name_of(images[index], index) for index in report.blank]:
        warn(
            "Learned %s: %s. Forget any that you did not mean.",
            counted(len(blank), "blank picture"),
            first_few(blank, 3),
        )

    rows = [model.classes[name] for name in images.classes]
    if few := [f"{row.name} ({row.images})" for row in rows if row.images < FEW_IMAGES and row.name != NONE_OF_THESE]:
        warn(
            "Too few photos to be reliable: %s. A class needs at least %d, and more are better.",
            first_few(few),
            FEW_IMAGES,
        )
    if from_one_photo := _classes_from_one_photo(model, images.classes):
        warn(
            "Each of these classes has only boxes from one photo, or from photos with one file name: %s. "
            "Such a class gets no accuracy estimate, and makes it hard to tell known objects from unknown ones. "
            "Teach boxes from other photos too.",
            first_few(from_one_photo),
        )

    names = model.classes.names
    if report.lookalikes:
        pairs = [f"{names[new]} looks like {names[known]}" for new, known in report.lookalikes.items()]
        warn("%s. Check that they are different classes, and expect mix-ups.", first_few(pairs))
    elif report.lookalikes is None and len(names) > len(rows):
        log.info("This model cannot tell whether a new class looks like an old one. A model of the recipe default can.")
    warn_of_confidences(model, relied_on=False)


def warn_of_unknowns_near_classes(task: Task) -> None:
    """Warn if photos that are being taught as unknown look like a class, because they will take some of its photos."""
    model = task.model
    if NONE_OF_THESE not in task.images.classes or not model.classes.predictable_names:
        return
    confidences, novelties = model.score(task.embeddings(task.images.select([NONE_OF_THESE])))
    resembled = np.unique(confidences.argmax(1)[novelties <= UNKNOWN_ABOVE])
    if names := [model.classes.predictable_names[index] for index in resembled]:
        warn(
            "Some of the unknown photos look like %s, so real photos of that may now be called unknown too. "
            "Check that with evaluate. More photos of the class, from other days and places, will protect it.",
            first_few(names),
        )


def _photos_in_two_classes(plan: LearningPlan) -> list[str]:
    """Describe each photo that the task gives to two classes."""
    images = plan.images

    def describe(index: int) -> str:
        return f"{name_of(images[index], index)} ({images.classes[images.labels[index]]})"

    first_indices: dict[PhotoHash, int] = {}
    descriptions = []
    for index, photo in enumerate(plan.hashes):
        first = first_indices.setdefault(photo, index)
        if photo is not None and images.labels[first] != images.labels[index]:
            descriptions.append(f"{describe(first)} is {describe(index)}")
    return descriptions


def _classes_from_one_photo(model: LoadedModel, names: Sequence[str]) -> list[str]:
    """Return those of the named classes that have several examples, all from the same photo."""
    examples = example_view(model.examples, model.classes)
    rows = np.flatnonzero(np.isin(examples.classes, model.classes.indices_of(names)))
    found = []
    for index in classes_from_one_photo(examples, rows):
        row = model.classes.rows[index]
        has_only_examples = row.images == (examples.classes == index).sum()  # a snapshot's photos have none
        if has_only_examples and row.name != NONE_OF_THESE:
            found.append(row.name)
    return found


def _near_duplicates_in_other_classes(model: LoadedModel, new_count: int) -> list[str]:
    """Describe each of the last `new_count` examples that is a near-duplicate of a photo with another label."""
    examples = model.examples
    if not len(examples):
        return []
    first_row = len(examples) - new_count
    descriptions = []
    for index, similar_rows in examples.near_duplicates(examples.sketches[first_row:]).items():
        row = first_row + index
        key = examples.keys[row]
        for other_row in similar_rows:
            other_key = examples.keys[other_row]
            # A pair within the task is found from both sides, so only the later photo reports it.
            if other_row < row and other_key[CLASS] != key[CLASS] and other_key[PHOTO] != key[PHOTO]:
                example = examples.example(row, model.classes)
                descriptions.append(f"{example} resembles {examples.example(other_row, model.classes)}")
                break
    return descriptions
