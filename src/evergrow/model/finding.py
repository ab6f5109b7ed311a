"""Predicting with `find`: the locators propose regions, and the classifier names them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from evergrow.data.images.batches import Images
from evergrow.data.images.boxes import MARGIN, Box, Region, regions_of
from evergrow.data.images.inputs import ImageSource
from evergrow.errors import ImageError
from evergrow.heads.arrays import Rows
from evergrow.locate.search import Located
from evergrow.model.predictor import Predictor, Scores
from evergrow.model.scoring import ImageResult, PredictionOptions, to_predictions, with_anomalies, with_source
from evergrow.results import Prediction
from evergrow.utils.reporting import Progress


def find(
    model: Predictor, images: Images, options: PredictionOptions, progress: Progress, start: int = 0
) -> Iterator[ImageResult | ImageError]:
    """Yield one result for each image from the index `start` on."""
    assert model.search
    for batch in model.search.locate(images, progress, start):
        results = iter(name_regions(model, [one for one in batch if isinstance(one, Located)], options))
        for located in batch:
            yield next(results) if isinstance(located, Located) else located


def name_regions(model: Predictor, images: Sequence[Located], options: PredictionOptions) -> list[ImageResult]:
    """Classify the regions that score high enough. An image without any gets its normal label, or none."""
    regions_by_image = [_regions_of(image, options.score_threshold) for image in images]
    regions = [region for own_regions in regions_by_image for region in own_regions]
    # A found region counts as fully anomalous, so it is unknown if the head takes it for a normal class.
    named = iter(_classify(model, regions, np.ones(len(regions), np.float32), options, as_normal=False))
    empty = [image for image, own_regions in zip(images, regions_by_image, strict=True) if not own_regions]
    of_empty_images = iter(_without_regions(model, empty, options))

    results = []
    for image, own_regions in zip(images, regions_by_image, strict=True):
        predictions = list(islice(named, len(own_regions))) if own_regions else [next(of_empty_images)]
        if image.anomaly_map:
            predictions = [replace(prediction, anomaly=image.anomaly_map.anomaly) for prediction in predictions]
        results.append(ImageResult(image.source, predictions, image.anomaly_map))
    return results


def _regions_of(image: Located, min_score: float) -> list[Region]:
    """If the image is itself a region of a photo, the boxes are converted to fractions of that photo."""
    found = image.candidates(min_score).at_least(min_score)
    photo = image.source
    boxes = [Box(*edges) for edges in found.boxes.tolist()]
    if isinstance(photo, Region):
        boxes = [box.within(photo.area) for box in boxes]
        photo = photo.photo
    return regions_of(photo, [box.rounded() for box in boxes], MARGIN, found.scores.tolist())


def _without_regions(model: Predictor, images: Sequence[Located], options: PredictionOptions) -> list[Prediction]:
    sources = [image.source for image in images]
    if not model.classes.normal_ids:
        predictions = [with_source(Prediction(None, None, 0.0, []), source) for source in sources]
    else:
        anomalies = np.array([image.anomaly_map.anomaly for image in images if image.anomaly_map], np.float32)
        # `min_score` has decided that these images are normal, so their novelty does not make them unknown.
        predictions = _classify(model, sources, anomalies, replace(options, max_novelty=1), as_normal=True)
    # A searched box from a detector's file has that detector's score, which would look like a find.
    return [replace(prediction, score=None) for prediction in predictions]


def _classify(
    model: Predictor, sources: Sequence[ImageSource], anomalies: Rows, options: PredictionOptions, as_normal: bool
) -> list[Prediction]:
    """Choose for each image among the normal classes, or among the others."""
    if not sources:
        return []
    are_normal = model.classes.are_normal
    is_ruled_out = np.tile(are_normal != as_normal, (len(sources), 1))
    has_no_choice = are_normal.sum() == 1 if as_normal else are_normal.all()
    if has_no_choice and not options.similar:
        # The head's answer would change nothing, so the images are not encoded.
        embeddings = np.empty((len(sources), 0), np.float32)
        scores = Scores(np.tile(are_normal, (len(sources), 1)).astype(np.float32), anomalies)
    else:
        embeddings, blank = _embed(model, sources)
        scores = model.score(embeddings, blank)
    if as_normal:
        scores = scores._replace(novelty=anomalies)
    if are_normal.any():
        scores = with_anomalies(model, scores, anomalies, is_ruled_out)
    return to_predictions(model, scores, embeddings, sources, options)


def _embed(model: Predictor, sources: Sequence[ImageSource]) -> tuple[Rows, Rows]:
    """Return the embeddings of images that have been decoded before, and whether each is blank."""
    batches = list(model.encoder.batches(sources, Progress(), "Naming"))
    for batch in batches:
        for error in batch.errors.values():
            raise error
    return np.concatenate([batch.embeddings for batch in batches]), np.concatenate([batch.blank for batch in batches])
