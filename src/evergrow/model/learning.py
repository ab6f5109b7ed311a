"""`Classifier.learn` from start to end: open the data, plan, learn the task, and report on it."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from evergrow.data.formats.document import NO_CHOICES, Choices
from evergrow.data.images.inputs import path_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.regions import RegionSpec
from evergrow.data.sources.opening import open_task
from evergrow.data.sources.unlabelled import open_with_label
from evergrow.encoders.embeddings import CachedEmbedding
from evergrow.errors import SettingsError, as_option
from evergrow.heads.leave_one_out import LeaveOneOutResult
from evergrow.model import advice
from evergrow.model.correction_log import NO_MARK, mark
from evergrow.model.draft import Draft
from evergrow.model.examples import EmbeddingCache
from evergrow.model.forgetting import embedding_again
from evergrow.model.learning_plan import LearningPlan
from evergrow.model.loaded import LoadedModel
from evergrow.model.locator_learning import LocatorLesson, LocatorOptions
from evergrow.model.model import Model
from evergrow.model.photos import as_array
from evergrow.model.task import Task, logged_source
from evergrow.recipes.recipe import Recipe
from evergrow.results import NONE_OF_THESE, Mistake, Review
from evergrow.storage.example_chunks import PHOTO, SOURCE
from evergrow.storage.schema import Change, name_hash
from evergrow.utils.reporting import Progress

TARGET_ACCURACY = 0.95
"""A review suggests the lowest confidence from which this share of the labels is right."""

MIN_LABELS = 20
"""It takes this many labels to show that no more than one in twenty is wrong."""

CONFIDENCE_STEPS = [step / 20 for step in range(20)] + [0.99]


def open_training_data(
    model: Model,
    data: Any,
    labels: Any,
    *,
    label: object,
    unknown: bool,
    box: object,
    classes: object,
    per_class: int | None,
    choices: Choices,
) -> tuple[LabelledImages, Path | None]:
    """Open the arguments of `Classifier.learn`, and refuse a task that the model cannot take.

    Returns:
        The images, and the folder, archive or table that holds them. Single files and images in memory have none.
    """
    has_other_labels = labels is not None or classes is not None or choices != NO_CHOICES
    if unknown:
        if label is not None or has_other_labels:
            raise SettingsError(
                f"{as_option('unknown')} gives the images no class, so leave labels, columns and layout out."
            )
        label = NONE_OF_THESE
    if label is not None and has_other_labels:
        raise SettingsError(
            f"{as_option('label')} gives all the images one class, so leave other labels, columns and layout out."
        )
    if box is not None and label is None:
        raise SettingsError(f"{as_option('box')} is for photos of one class. Name it with {as_option('label')}.")

    labelled = data if label is None else RegionSpec.parse(box).crop_labelled(open_with_label(data, label))
    images = open_task(labelled, labels, model.classes.indices, classes, per_class, choices)
    known = set(model.classes.names)
    if model.recipe.is_revisable():
        former_hashes = {hashed for row in model.classes.rows for hashed in row.former_names}
        known.update(name for name in images.classes if name_hash(name) in former_hashes)
    model.recipe.check_task(images, known)

    path = path_of(data)
    if path and (label is None or Path(path).is_dir()):
        return images, Path(path)
    return images, None


def learn(
    model: LoadedModel,
    images: LabelledImages,
    recipe: Recipe,
    progress: Progress,
    *,
    source: Path | None = None,
    again: bool = False,
    checkpoints: Path | None = None,
    cache: EmbeddingCache | None = None,
    locating: LocatorOptions = LocatorOptions(),  # noqa: B008 - it is immutable
) -> tuple[LoadedModel, Review]:
    """Learn images as one task, and return the new model with a review of what was done.

    Args:
        recipe: The model's recipe with this task's training settings.
        source, again: As for `plan_learning`.
        checkpoints: As for `Task`.
        cache: Embeddings that have been computed before.
        locating: What the locators are to learn from the images.
    """
    advice.note_unused_settings(recipe)
    lesson = LocatorLesson(model, images, locating, progress)
    plan = lesson.plan(source, again)
    review = Review(images=len(plan.images), already_learned=plan.already_learned, corrected=plan.corrected)
    if not plan.images:
        return _teach_only_locators(model, images, lesson, plan) if any(locating) else model, review

    recipe.check_classes(plan.images.classes, model.classes.indices)
    advice.warn_before_learning(model.model, plan, has_source=source is not None)
    task = Task(model, plan.images, recipe, progress, checkpoints)
    task.use_cached(_look_up(cache, model, plan))
    if plan.moving:
        _take_out_moving_photos(task, plan)
    task.fit()
    _put_on_record(task, plan)
    lesson.teach(task.draft, plan)
    learned = task.finish()

    report = task.report
    advice.warn_of_unknowns_near_classes(task)
    advice.warn_after_learning(learned, plan.images, report)
    review = replace(review, moved=report.moved)
    validated_images = report.validated_images or plan.images
    by_occasion = task.draft.calibration.by_occasion
    return learned, with_validation(review, report.validation, validated_images, learned.model, by_occasion)


def _teach_only_locators(
    model: LoadedModel, images: LabelledImages, lesson: LocatorLesson, plan: LearningPlan
) -> LoadedModel:
    """The classifier knows all the photos, but the locators may not."""
    draft = Draft(model)
    if not lesson.teach(draft, plan):
        return model
    names = filter(None, map(draft.classes.current_name, images.classes))
    class_ids = [draft.classes[name].id for name in dict.fromkeys(names)]
    return draft.finish(Change(kind="locate", classes=class_ids, source=logged_source(images)))


def _look_up(cache: EmbeddingCache | None, model: LoadedModel, plan: LearningPlan) -> dict[int, CachedEmbedding]:
    """Find the embeddings that need not be computed. A cache has those of whole photos, and not of found regions."""
    hits = {}
    for index, photo in enumerate(plan.hashes):
        if photo is None:
            continue
        was_found = photo in model.examples.found_boxes
        is_found = photo in plan.found_boxes
        cached = None
        if was_found and is_found:
            cached = model.examples.cached_embedding(photo, model.embedding_space)
        elif cache and not (was_found or is_found):
            cached = cache(model.embedding_space, photo)
        if cached:
            hits[index] = cached
    return hits


def _take_out_moving_photos(task: Task, plan: LearningPlan) -> None:
    """Take photos out of their old classes, and record that as a correction.

    It is no correction if the source that had taught a photo has moved the file itself.
    """
    draft = task.draft
    classes_before = draft.classes
    embed_again = embedding_again(task.model, plan.images, plan.hashes, task.embeddings)
    keys = draft.remove_photos(plan.moving, embed_again, keep_classes=plan.images.classes)
    keys = keys[~np.isin(keys[:, PHOTO], as_array(plan.relearned))]
    task.report.moved = len(keys)

    def is_from_this_source(photo: int, source_mark: int) -> bool:
        if source_mark == NO_MARK:
            return plan.is_source_known
        return source_mark == mark(photo, plan.source)

    is_correction = [not is_from_this_source(photo, source_mark) for photo, _, source_mark in keys.tolist()]
    draft.corrections = draft.corrections.with_photos(keys[is_correction], classes_before)


def _put_on_record(task: Task, plan: LearningPlan) -> None:
    """Have the model keep the photos. Earlier corrections of these labels, or of this source, no longer apply."""
    draft = task.draft
    key_rows = []
    label_marks = []
    for photo, label in zip(plan.hashes, plan.images.labels, strict=True):
        photo = photo or 0
        class_row = draft.classes[plan.images.classes[label]]
        key_rows.append((photo, class_row.id, mark(photo, plan.source)))
        label_marks += [mark(photo, hashed) for hashed in class_row.name_hashes]
    keys = np.array(key_rows, np.int64)
    draft.corrections = draft.corrections.without([*label_marks, *keys[:, SOURCE].tolist()])
    task.model.keep_photos(task, keys)
    draft.examples = draft.examples.with_found_boxes(plan.found_boxes)


def with_validation(
    review: Review,
    validation: LeaveOneOutResult | None,
    images: LabelledImages,
    model: Model,
    by_occasion: LeaveOneOutResult | None = None,
) -> Review:
    """Add leave-one-out results to a review. The rows of `validation` are indices of `images`.

    If the model has been validated by occasion, the suggested confidence comes from that stricter result.
    """
    names = model.classes.names
    validation = validation.without_unknowns(names) if validation else None
    if not validation:
        return review

    suspects = []
    for position in np.flatnonzero(validation.is_suspect & ~validation.is_right):
        path = images.path(int(validation.rows[position]))
        label = names[validation.classes[position]]
        predicted = names[validation.predicted[position]]
        suspects.append(Mistake(path, label, predicted, validation.confidences[position].item()))
    suspects.sort(key=lambda suspect: -suspect.confidence)
    review = replace(review, suspects=suspects)

    # A class whose boxes are all from one photo can have suspects, but the model makes no estimate for it.
    validation = validation.without_classes(np.flatnonzero([not row.checked for row in model.classes.rows]))
    if not validation:
        return review
    accuracies = validation.accuracy_per_class()
    cautious_accuracies = [model.classes.rows[index].cautious(accuracy) for index, accuracy in accuracies.items()]
    return replace(
        review,
        checked=len(validation.rows),
        estimated_accuracy=fmean(cautious_accuracies),
        estimated_accuracy_on_similar=fmean(accuracies.values()),
        min_confidence=_min_confidence(by_occasion or validation),
    )


def _min_confidence(validation: LeaveOneOutResult) -> float | None:
    """Return the lowest confidence from which the labels reach the target accuracy, if there is one."""
    for threshold in CONFIDENCE_STEPS:
        is_right = validation.is_right[validation.confidences >= threshold]
        if len(is_right) >= MIN_LABELS and is_right.mean() >= TARGET_ACCURACY:
            return threshold
    return None
