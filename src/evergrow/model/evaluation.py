"""Measuring a model's accuracy, calibration and detection of unknown photos on labelled images."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from evergrow.data.class_names import look_alikes_among
from evergrow.data.formats.document import Choices
from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.labelled import LabelledImages
from evergrow.data.regions import has_boxes
from evergrow.data.sources.opening import open_labelled
from evergrow.errors import DataError, counted, first_few
from evergrow.model import notebook, reports
from evergrow.model.answers import Answer, answer_boxes, answer_images, auroc
from evergrow.model.photos import hashes_of
from evergrow.model.prediction import warn_of_confidences
from evergrow.model.predictor import Predictor
from evergrow.model.scoring import PredictionOptions
from evergrow.results import Confusion, Evaluation, Mistake
from evergrow.utils.reporting import Progress, warn

log = logging.getLogger(__name__)

CALIBRATION_BINS = 15


def evaluate(
    model: Predictor,
    data: Any,
    labels: Any,
    progress: Progress,
    *,
    skip_unreadable: bool,
    options: PredictionOptions,
    choices: Choices,
    report: str | os.PathLike[str] | None,
) -> Evaluation:
    """Implement `Classifier.evaluate`, which describes the arguments."""
    options.check(model)
    report_file = None if report is None else reports.checked_destination(report)
    warn_of_confidences(model, relied_on=False)
    all_images = _open_under_current_names(model, data, labels, choices)
    finds_boxes = options.find and has_boxes(all_images)
    known_classes, untaught_classes = _split_classes(model, all_images, needs_known=not finds_boxes)

    images = all_images if model.head_facts.tells_unknowns else all_images.select(known_classes)
    images = images.in_source_order()
    collected = (answer_boxes if finds_boxes else answer_images)(model, images, options, progress)
    known = set(known_classes)
    answers = [answer for answer in collected.answers if answer.label in known]
    strangers = [answer for answer in collected.answers if answer.label not in known]
    # An unreadable image of an untaught class does not affect the accuracy.
    errors = [
        error
        for index, error in collected.errors.items()
        if finds_boxes or images.classes[images.labels[index]] in known
    ]
    if not (skip_unreadable and (answers or collected.box_figures)):
        refuse_unreadable(errors)
    wrong = [answer for answer in answers if answer.label != answer.predicted]
    wrong.sort(key=lambda answer: -answer.confidence)

    result = replace(
        _summarise([task.classes for task in model.state.tasks], answers),
        unknown_classes=untaught_classes,
        unreadable={error.source: error.reason for error in errors},
        mistakes=[Mistake(images.path(one.image), one.label, one.predicted, one.confidence) for one in wrong],
        already_learned=_count_learned(model, images.subset([answer.image for answer in answers])),
        auroc=None if finds_boxes else _anomaly_auroc(model, collected.answers),
        **collected.box_figures,
    )
    if model.head_facts.tells_unknowns:
        result = replace(result, false_alarms=_share_unknown(answers), strangers_caught=_share_unknown(strangers))

    if result.already_learned:
        learned = f"{result.already_learned:,} of these {counted(result.images, 'photo')}"
        warn(
            "The model has already learned %s, so this accuracy is too high. Evaluate on photos that are new to it.",
            learned,
        )
    wrong_images = images.subset([answer.image for answer in wrong])
    if report_file:
        reports.write_mistakes(report_file, result, wrong_images)
    if notebook.is_notebook():
        pairs = Counter((answer.label, answer.predicted) for answer in answers)
        notebook.show_in_notebook(result, pairs, wrong_images)
    return result


def _summarise(tasks: Sequence[Sequence[str]], answers: Sequence[Answer]) -> Evaluation:
    """Compute the accuracies and the calibration error. Each task is given by the names of its classes."""
    pairs = Counter((answer.label, answer.predicted) for answer in answers)
    totals = Counter(answer.label for answer in answers)
    right = Counter({name: pairs[name, name] for name in totals})

    per_task: list[float | None] = []
    per_class: dict[str, float] = {}
    for classes in _new_classes_per_task(tasks):
        task_total = sum(totals[name] for name in classes)
        per_task.append(sum(right[name] for name in classes) / task_total if task_total else None)
        per_class |= {name: right[name] / totals[name] for name in classes if totals[name]}
    confusions = [Confusion(*pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]
    confidences = [answer.confidence for answer in answers]
    is_right = [answer.label == answer.predicted for answer in answers]
    return Evaluation(
        images=len(answers),
        accuracy=right.total() / max(1, len(answers)),
        average_accuracy=fmean([accuracy for accuracy in per_task if accuracy is not None] or [0]),
        per_task=per_task,
        per_class=per_class,
        confusions=confusions,
        calibration_error=calibration_error(confidences, is_right),
        unknown_classes=[],
        unreadable={},
    )


def _open_under_current_names(model: Predictor, data: Any, labels: Any, choices: Choices) -> LabelledImages:
    """Open labelled data, in which a class's former name or another spelling of its name stands for that class."""
    images = open_labelled(data, labels, expected=model.classes.indices, choices=replace(choices, purpose="test"))
    current_names = look_alikes_among(images.classes, model.classes.indices)
    current_names |= model.classes.former_among(images.classes)
    if not current_names:
        return images
    pairs = [f"{old} as {new}" for old, new in current_names.items()]
    log.info("These labels count under their classes' current names: %s.", first_few(pairs))
    names = [current_names.get(name, name) for name in images.classes]
    return replace(LabelledImages.of(images.origin, names, images.labels, images.fetch, names), rows=images.rows)


def _split_classes(model: Predictor, images: LabelledImages, needs_known: bool) -> tuple[list[str], list[str]]:
    """Return the classes of the images that the model knows, and those that it does not."""
    model_classes = set(model.classes.predictable_names)
    classes = images.filled_classes()
    known = [name for name in classes if name in model_classes]
    if needs_known and not known:
        raise DataError(
            f"{images.origin} holds no image of a class that the model knows. "
            f"Its classes are {first_few(images.classes)}, "
            f"and the model's are {first_few(model.classes.predictable_names)}."
        )
    return known, [name for name in classes if name not in model_classes]


def _anomaly_auroc(model: Predictor, answers: Sequence[Answer]) -> float | None:
    normal_names = {row.name for row in model.classes.rows if row.is_normal}
    scores: dict[bool, list[float]] = {True: [], False: []}
    for answer in answers:
        if answer.anomaly is not None:
            scores[answer.label in normal_names].append(answer.anomaly)
    return auroc(normal=scores[True], others=scores[False])


def _count_learned(model: Predictor, images: LabelledImages) -> int:
    if not len(model.learned_photos):
        return 0
    hashes = hashes_of(images)
    learned = model.learned_photos.classes_of(hashes)
    return sum(photo in learned for photo in hashes)


def _new_classes_per_task(tasks: Sequence[Sequence[str]]) -> list[list[str]]:
    """A class counts in the first task that had it."""
    seen: set[str] = set()
    new_classes = []
    for classes in tasks:
        new_classes.append([name for name in classes if name not in seen])
        seen.update(classes)
    return new_classes


def calibration_error(confidences: Sequence[float], is_right: Sequence[bool]) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy over equal bins."""
    gaps = [0.0] * CALIBRATION_BINS
    for confidence, right in zip(confidences, is_right, strict=True):
        bin_index = min(CALIBRATION_BINS - 1, int(confidence * CALIBRATION_BINS))
        gaps[bin_index] += confidence - right
    return sum(map(abs, gaps)) / max(1, len(confidences))


def _share_unknown(answers: Sequence[Answer]) -> float | None:
    return fmean(answer.unknown for answer in answers) if answers else None
