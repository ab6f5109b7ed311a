"""Guessing the label that a user would give to a photo, with everything that the model has learned to locate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evergrow.data.images.boxes import split_box
from evergrow.data.images.inputs import ImageSource
from evergrow.errors import ImageError
from evergrow.locate.drawing import heat_map_png
from evergrow.model.finding import find
from evergrow.model.predictor import Predictor
from evergrow.model.scoring import PredictionOptions, predict_embeddings
from evergrow.results import NONE_OF_THESE, Prediction
from evergrow.storage.example_chunks import CLASS
from evergrow.utils.reporting import Progress


class Guess(NamedTuple):
    """What a model takes a photo for.

    Attributes:
        label: The likeliest class, even if the photo is unknown. It is None for an anomaly if all classes are normal.
        regions: What the locators have found, the best first.
        has_objects: Whether the regions come from the object finder. No single label describes such a photo.
        heat_map: The anomaly detector's heat map, as a transparent PNG to stretch over the photo.
    """

    label: str | None
    confidence: float
    unknown: bool
    regions: Sequence[Prediction] = ()
    has_objects: bool = False
    heat_map: bytes | None = None


def has_finder(model: Predictor) -> bool:
    return bool(model.search and model.search.locators.sums)


def has_mostly_regions(model: Predictor) -> bool:
    """Return whether the classes that are not normal were taught mostly with regions, and not with whole photos."""
    classes = model.classes
    examples = model.examples
    ignored_ids = [row.id for row in classes.rows if row.is_normal or row.name == NONE_OF_THESE]
    rows = np.flatnonzero(~np.isin(examples.keys[:, CLASS], ignored_ids))
    names = [name for chunk in examples.chunks for name in chunk.names]
    box_count = sum(split_box(names[row] or "")[1] is not None for row in rows.tolist())
    return 2 * (box_count + len(examples.found_boxes)) >= len(rows)


def guess_from_picture(model: Predictor, picture: ImageSource, knows_regions: bool) -> Guess:
    """Run the locators, if the model has any, and the classifier. Raises ImageError.

    `knows_regions` is the result of `has_mostly_regions`. If it is false, the guess is for the whole photo, unless that
    is unknown and has objects in it.
    """
    if not model.search:
        return _as_guess(_predict_whole(model, picture))
    (found,) = find(model, [picture], PredictionOptions(find=True), Progress())
    if isinstance(found, ImageError):
        raise found
    regions = [prediction for prediction in found.predictions if prediction.box]
    best = found.predictions[0]
    if not (knows_regions and (regions or model.classes.normal_ids)):
        whole = _predict_whole(model, picture)
        if not (whole.unknown and regions and has_finder(model)):
            best = whole
    has_objects = best.box is not None and has_finder(model)
    heat_map = heat_map_png(found.anomaly_map.heat) if found.anomaly_map else None
    return _as_guess(best)._replace(regions=regions, has_objects=has_objects, heat_map=heat_map)


def _predict_whole(model: Predictor, picture: ImageSource) -> Prediction:
    (batch,) = model.encoder.batches([picture], Progress(), "Predicting")
    if batch.errors:
        raise batch.errors[0]
    (result,) = predict_embeddings(model, batch.embeddings, batch.blank, [picture], PredictionOptions())
    return result.predictions[0]


def _as_guess(prediction: Prediction) -> Guess:
    return Guess(prediction.best_guess, prediction.confidence, prediction.unknown)
