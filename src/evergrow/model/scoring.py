"""From embeddings to `Prediction` objects, by way of the head, the anomaly detector and the user's options."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evergrow.data.images.boxes import Region
from evergrow.data.images.inputs import Frame, ImageSource, location_of
from evergrow.errors import SettingsError, as_option
from evergrow.heads.arrays import Rows
from evergrow.locate.anomaly_map import AnomalyMap
from evergrow.locate.search import DEFAULT_MIN_SCORE
from evergrow.model.predictor import UNKNOWN_ABOVE, Predictor, Scores
from evergrow.results import Candidate, Prediction

MAX_SIMILAR = 100
MIN_CONFIDENCE = 1e-6
"""A confidence of 0 marks a class that is ruled out, so the only remaining class gets at least this."""


@dataclass(frozen=True)
class PredictionOptions:
    """What each prediction is to contain. `Classifier.predict` describes the fields."""

    top_k: int = 1
    min_confidence: float = 0
    reject_unknown: bool = False
    similar: int = 0
    max_novelty: float = UNKNOWN_ABOVE
    find: bool = False
    min_score: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.top_k, Integral) and self.top_k >= 1):
            raise SettingsError(f"top_k cannot be {self.top_k!r}. Use a whole number from 1.")
        if not (isinstance(self.similar, Integral) and 0 <= self.similar <= MAX_SIMILAR):
            raise SettingsError(f"similar cannot be {self.similar!r}. Use a whole number up to {MAX_SIMILAR}.")
        fractions = {"min_confidence": self.min_confidence, "max_novelty": self.max_novelty}
        if self.min_score is not None:
            fractions["min_score"] = self.min_score
        for name, value in fractions.items():
            if not (isinstance(value, Real) and 0 <= value <= 1):
                raise SettingsError(f"{name} cannot be {value!r}. Use a fraction from 0 to 1, such as 0.8.")

    @property
    def score_threshold(self) -> float:
        """The score that a found region needs."""
        return DEFAULT_MIN_SCORE if self.min_score is None else self.min_score

    def check(self, model: Predictor, has_box_file: bool = False) -> None:
        """Raise SettingsError if the model cannot provide what is asked for."""
        if self.similar and not len(model.examples):
            raise SettingsError(
                f"The model keeps no examples, so leave {as_option('similar')} out. The folder of a model of the "
                "recipe default or fast has them, once it has been taught photos."
            )
        if not model.head_facts.tells_unknowns and (self.reject_unknown or self.max_novelty != UNKNOWN_ABOVE):
            option = as_option("reject_unknown" if self.reject_unknown else "max_novelty")
            raise SettingsError(
                f"A model with the head {model.head_facts.name} cannot tell an unknown photo. "
                f"Leave {option} out. Models of the recipes default and fast can."
            )
        if self.find and not model.search:
            raise SettingsError(
                f"The model has not learned to locate anything. Leave {as_option('find')} out, or first learn photos "
                f"with boxes and {as_option('find')}, or normal photos with {as_option('normal')}."
            )
        if self.min_score is not None and not (self.find or has_box_file):
            raise SettingsError(f"{as_option('min_score')} is for regions that are found. Add {as_option('find')}.")


class ImageResult(NamedTuple):
    """Everything that was predicted for one image.

    Attributes:
        predictions: One for the image itself, or with `find` one for each region, the best first. It is never empty.
        anomaly_map: The anomaly detector's result, if the model has normal photos.
    """

    source: ImageSource
    predictions: list[Prediction]
    anomaly_map: AnomalyMap | None = None


def predict_embeddings(
    model: Predictor, embeddings: Rows, blank: ArrayLike, sources: Sequence[ImageSource], options: PredictionOptions
) -> list[ImageResult]:
    """Predict one batch of images as they are, without looking for regions."""
    if not sources:
        return []
    scores, maps = score_images(model, embeddings, blank, sources)
    predictions = to_predictions(model, scores, embeddings, sources, options)
    if not maps:
        return [ImageResult(source, [one]) for source, one in zip(sources, predictions, strict=True)]
    return [
        ImageResult(source, [replace(prediction, anomaly=anomaly_map.anomaly)], anomaly_map)
        for source, prediction, anomaly_map in zip(sources, predictions, maps, strict=True)
    ]


def score_images(
    model: Predictor, embeddings: Rows, blank: ArrayLike, sources: Sequence[ImageSource]
) -> tuple[Scores, list[AnomalyMap]]:
    """Score images by their embeddings. A model with normal photos also inspects them, and returns their maps."""
    scores = model.score(embeddings, blank)
    if not model.classes.normal_ids:
        return scores, []
    assert model.search
    maps = model.search.inspect(sources)
    anomalies = np.array([anomaly_map.anomaly for anomaly_map in maps], np.float32)
    is_anomalous = anomalies >= DEFAULT_MIN_SCORE
    return with_anomalies(model, scores, anomalies, is_anomalous[:, None] & model.classes.are_normal), maps


def with_anomalies(model: Predictor, scores: Scores, anomalies: Rows, is_ruled_out: Rows) -> Scores:
    """Combine the head's scores with the anomaly detector's.

    The detector knows better than the head how well an image fits a normal class. So if the head prefers such a class,
    the image's value in `anomalies` becomes its novelty.

    Args:
        anomalies: (images,).
        is_ruled_out: The classes that each image cannot have, (images, classes). Their confidence becomes 0, and that
            of every other class is above 0.
    """
    prefers_normal = model.classes.are_normal[scores.confidences.argmax(1)]
    novelty = np.where(prefers_normal, anomalies, scores.novelty)
    tiny = np.finfo(np.float32).tiny
    confidences = np.where(is_ruled_out, 0, scores.confidences.clip(min=tiny))
    confidences = confidences / confidences.sum(1, keepdims=True).clip(min=tiny)
    # As in a model with one class, the confidence of an only choice says how well the image fits it.
    has_one_choice = (~is_ruled_out).sum(1, keepdims=True) == 1
    confidences = np.where(has_one_choice, confidences * (1 - novelty[:, None]).clip(min=MIN_CONFIDENCE), confidences)
    return Scores(confidences.astype(np.float32), novelty)


def to_predictions(
    model: Predictor, scores: Scores, embeddings: Rows, sources: Sequence[ImageSource], options: PredictionOptions
) -> list[Prediction]:
    """Rank the classes of each image, and apply the options. `embeddings` are needed only for `similar`."""
    names = model.classes.predictable_names
    tells_unknowns = model.head_facts.tells_unknowns
    # A stable sort gives a tie to the earlier class.
    top_indices = np.argsort(-scores.confidences, kind="stable")[:, : options.top_k]

    predictions = []
    for row, (source, indices) in enumerate(zip(sources, top_indices.tolist(), strict=True)):
        if model.classes.normal_ids:  # leave out the classes that `with_anomalies` has ruled out
            indices = [index for index in indices if scores.confidences[row, index] > 0]
        top = [Candidate(names[index], scores.confidences[row, index].item()) for index in indices]
        novelty = scores.novelty[row].item()
        unknown = not top or (tells_unknowns and novelty > options.max_novelty)
        confidence = top[0].confidence if top else 0.0
        is_withheld = not top or confidence < options.min_confidence or (unknown and options.reject_unknown)
        label = None if is_withheld else top[0].label
        predictions.append(with_source(Prediction(None, label, confidence, top, novelty, unknown), source))
    if options.similar:
        return _with_similar(model, predictions, embeddings, options.similar)
    return predictions


def with_source(prediction: Prediction, source: ImageSource) -> Prediction:
    """Fill in the path, and the box, score or time if the source is a region or a video frame."""
    if isinstance(source, Region):
        prediction = replace(prediction, box=tuple(source.box), score=source.score)
        source = source.photo
    if isinstance(source, Frame):
        return replace(prediction, path=source.video, time=source.time)
    return replace(prediction, path=location_of(source))


def _with_similar(
    model: Predictor, predictions: Sequence[Prediction], embeddings: Rows, count: int
) -> list[Prediction]:
    """Fill in the examples that are most similar to each image."""
    nearest_rows = model.examples.nearest(embeddings, count).tolist()
    return [
        replace(prediction, similar=[model.examples.example(row, model.classes) for row in rows])
        for prediction, rows in zip(predictions, nearest_rows, strict=True)
    ]
