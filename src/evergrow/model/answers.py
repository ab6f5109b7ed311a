"""Collecting a model's answer for each labelled image or box. `evaluation` then sums them up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np

from evergrow.data.images.boxes import Region
from evergrow.data.labelled import LabelledImages
from evergrow.data.regions import group_by_photo
from evergrow.errors import ImageError
from evergrow.locate.overlap import Ranking, match
from evergrow.locate.search import Located
from evergrow.model.finding import find, name_regions
from evergrow.model.prediction import classify
from evergrow.model.predictor import Predictor
from evergrow.model.scoring import PredictionOptions
from evergrow.results import NOTHING_FOUND, UNKNOWN, Prediction
from evergrow.utils.reporting import Progress

TITLE = "Evaluating"


class Answer(NamedTuple):
    """What the model says of the image with this index, which has this label."""

    image: int
    label: str
    predicted: str
    confidence: float
    unknown: bool
    anomaly: float | None

    @classmethod
    def of(cls, images: LabelledImages, index: int, prediction: Prediction | None) -> Self:
        """`prediction` is None for a box that was not found."""
        label = images.classes[images.labels[index]]
        if not prediction:
            return cls(index, label, NOTHING_FOUND, 0.0, False, None)
        predicted = prediction.best_guess or (UNKNOWN if prediction.unknown else NOTHING_FOUND)
        return cls(index, label, predicted, prediction.confidence, prediction.unknown, prediction.anomaly)


@dataclass
class Answers:
    """The answers for the images that can be read, and the errors of the others by their indices.

    Attributes:
        box_figures: For data with boxes, the fields of `Evaluation` that say how well they were found.
    """

    answers: list[Answer] = field(default_factory=list)
    errors: dict[int, ImageError] = field(default_factory=dict)
    box_figures: dict[str, Any] = field(default_factory=dict)


def answer_images(model: Predictor, images: LabelledImages, options: PredictionOptions, progress: Progress) -> Answers:
    """Classify each image as a whole, or with `find` by its most prominent region."""
    if options.find:
        results = find(model, images, options, progress)
    else:
        results = classify(model, images, options, progress, TITLE, use_examples=True)
    collected = Answers()
    for index, result in enumerate(results):
        if isinstance(result, ImageError):
            collected.errors[index] = result
        else:
            collected.answers.append(Answer.of(images, index, result.predictions[0]))
    return collected


def answer_boxes(model: Predictor, boxes: LabelledImages, options: PredictionOptions, progress: Progress) -> Answers:
    """Search each photo, and answer each of its true boxes with the found region that matches it."""
    assert model.search
    photos, indices_by_photo = group_by_photo(boxes)
    groups = iter(indices_by_photo)
    collected = Answers()
    searched = []
    for batch in model.search.locate(photos, progress):
        named = iter(name_regions(model, [one for one in batch if isinstance(one, Located)], options))
        for located in batch:
            indices = next(groups)
            if isinstance(located, ImageError):
                collected.errors.update(dict.fromkeys(indices, located))
                continue
            regions = [boxes[index] for index in indices]
            true_boxes = np.array([region.box for region in regions if isinstance(region, Region)], np.float32)
            candidates = located.candidates(options.score_threshold)
            searched.append((candidates, true_boxes))
            matches = match(candidates.at_least(options.score_threshold).boxes, true_boxes)
            found_predictions = next(named).predictions
            predictions = {true: found_predictions[found] for found, true in enumerate(matches.tolist()) if true >= 0}
            for position, index in enumerate(indices):
                collected.answers.append(Answer.of(boxes, index, predictions.get(position)))
    if not searched:
        return collected

    ranking = Ranking.of(searched)
    found_counts = [len(regions.at_least(options.score_threshold).boxes) for regions, _ in searched]
    found, right = ranking.counts(options.score_threshold)
    collected.box_figures = {
        "ap50": ranking.average_precision(),
        "precision": right / max(1, found),
        "recall": right / ranking.true_count,
        "count_error": fmean(abs(count - len(true)) for count, (_, true) in zip(found_counts, searched, strict=True)),
    }
    return collected


def auroc(normal: Sequence[float], others: Sequence[float]) -> float | None:
    """Return the chance that one of the other scores is above one of the normal scores. A tie counts half."""
    if not (normal and others):
        return None
    ordered = np.sort(normal)
    below = np.searchsorted(ordered, others, "left") + np.searchsorted(ordered, others, "right")
    return float(below.mean() / (2 * len(ordered)))
