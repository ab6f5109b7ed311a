"""Predicting and embedding whatever the user has passed, as a stream. `scoring` and `finding` handle each batch."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from evergrow.data.images.batches import Images
from evergrow.data.regions import RegionSpec, RegionWindow
from evergrow.data.sources.unlabelled import Window, open_unlabelled
from evergrow.encoders.encoder import EncodedBatch, Encoder
from evergrow.errors import ImageError
from evergrow.heads.arrays import Rows
from evergrow.model.drawn_copies import with_drawn_copies
from evergrow.model.finding import find
from evergrow.model.notebook import PredictionTable, is_notebook
from evergrow.model.predictor import Predictor
from evergrow.model.scoring import ImageResult, PredictionOptions, predict_embeddings, score_images
from evergrow.results import Prediction
from evergrow.utils.reporting import Progress, warn

MIN_UNKNOWNS_TO_WARN = 10
MIN_UNKNOWN_SHARE_TO_WARN = 0.25

ImageResults = Generator[ImageResult | ImageError, None, None]
"""One result per image or given region, with an error in the place of each image that cannot be read."""
Results = Generator[Prediction | ImageError, None, None]


def predict(
    model: Predictor,
    images: Any,
    options: PredictionOptions,
    regions: RegionSpec,
    progress: Progress,
    *,
    every: float = 1,
    draw: Path | None = None,
    use_examples: bool = False,
) -> ImageResults:
    """Predict the images that a user has passed. Bad options are refused at once, before a result is asked for.

    Args:
        draw: A folder for copies of the photos with their results painted on them.
        use_examples: Whether to skip the encoding of photos that the model has an example of.
    """
    options.check(model, has_box_file=regions.file is not None)
    warn_of_confidences(model, relied_on=bool(options.min_confidence))
    windows = regions.windows(images, model.encoder.batch_size, every, options.min_score)
    results = predict_windows(model, windows, options, progress, use_examples=use_examples)
    if draw:
        results = with_drawn_copies(results, draw)
    # With a locator, many unknown results are what the user is looking for, and no sign of a problem.
    return results if options.find or model.classes.normal_ids else _warn_if_many_unknown(results)


def flattened(results: ImageResults) -> Results:
    """Implement `Classifier.predict_each`."""
    with closing(results):
        for result in results:
            if isinstance(result, ImageError):
                yield result
            else:
                yield from result.predictions


def collected(results: ImageResults) -> list[Prediction]:
    """Implement `Classifier.predict`. Raises the error of the first image that cannot be read."""
    predictions: list[Prediction] = PredictionTable() if is_notebook() else []
    with closing(results):
        for result in results:
            if isinstance(result, ImageError):
                raise result
            predictions += result.predictions
            if isinstance(predictions, PredictionTable):
                for prediction in result.predictions:
                    predictions.keep_picture(prediction, result.source)
    return predictions


def conditions_seem_changed(unknown_count: int, photo_count: int) -> bool:
    """Return whether far more photos are unknown than chance or a few new objects would explain."""
    return unknown_count >= MIN_UNKNOWNS_TO_WARN and unknown_count >= MIN_UNKNOWN_SHARE_TO_WARN * photo_count


def _warn_if_many_unknown(results: ImageResults) -> ImageResults:
    """Yield the results, and then warn if a large share of them was unknown."""
    total = 0
    unknown = 0
    with closing(results):
        for result in results:
            if isinstance(result, ImageResult):
                total += 1
                unknown += result.predictions[0].unknown
            yield result
    if conditions_seem_changed(unknown, total):
        warn(
            "%s of %s images are unknown. If they show classes that the model has learned, then the light, the camera "
            "or the scene has probably changed. Otherwise they show something new. In both cases, teach it a few of "
            "them. `suggest` picks the most useful ones.",
            f"{unknown:,}",
            f"{total:,}",
        )


def predict_windows(
    model: Predictor,
    windows: Iterable[Window | RegionWindow],
    options: PredictionOptions,
    progress: Progress,
    *,
    use_examples: bool = False,
) -> ImageResults:
    """Predict images that have been opened already, a batch at a time and in order."""
    previous_error = None
    for window in windows:
        if options.find:
            results = find(model, window, options, progress, window.start)
        else:
            results = classify(model, window, options, progress, "Predicting", window.start, use_examples)
        for result in results:
            error = result.args if isinstance(result, ImageError) else None
            # All regions of an unreadable photo have the same error, which is reported once.
            is_repeated = isinstance(window, RegionWindow) and error is not None and error == previous_error
            previous_error = error
            if not is_repeated:
                yield result


def classify(
    model: Predictor,
    images: Images,
    options: PredictionOptions,
    progress: Progress,
    title: str,
    start: int = 0,
    use_examples: bool = False,
) -> Iterator[ImageResult | ImageError]:
    """Yield one result for each image from the index `start` on, without looking for regions."""
    encoder = model.caching_encoder if use_examples else model.encoder
    for batch in encoder.batches(images, progress, title, start):
        sources = [images[index] for index in batch.indices]
        predicted = predict_embeddings(model, batch.embeddings, batch.blank, sources, options)
        results: dict[int, ImageResult | ImageError] = dict(zip(batch.indices, predicted, strict=True))
        results.update(batch.errors)
        for index in sorted(results):
            yield results[index]


def confidences(model: Predictor, images: Any, progress: Progress) -> Rows:
    """Implement `Classifier.predict_proba`."""
    batches = [np.empty((0, len(model.classes.predictable_names)), np.float32)]
    for window, batch in _encode(model.encoder, images, progress, "Predicting"):
        sources = [window[index] for index in batch.indices]
        scores, _ = score_images(model, batch.embeddings, False, sources)
        batches.append(scores.confidences)
    return np.concatenate(batches)


def embed(encoder: Encoder, images: Any, progress: Progress) -> Rows:
    """Implement `Classifier.embed`. Without images, the result still has the right width."""
    batches = [batch.embeddings for _, batch in _encode(encoder, images, progress, "Embedding")]
    if batches:
        return np.concatenate(batches)
    size = encoder.preprocessing.image_size
    return encoder.encode(np.zeros((1, 3, size, size), np.uint8)).embeddings[:0]


def _encode(encoder: Encoder, images: Any, progress: Progress, title: str) -> Iterator[tuple[Window, EncodedBatch]]:
    """Yield each batch with its window. Raises the error of the first image that cannot be read."""
    for window in open_unlabelled(images, encoder.batch_size, every=1):
        for batch in encoder.batches(window, progress, title, window.start):
            if batch.errors:
                raise next(iter(batch.errors.values()))
            yield window, batch


def warn_of_confidences(model: Predictor, relied_on: bool) -> None:
    """Warn if this model's confidences do not mean what they seem to.

    Args:
        relied_on: Whether the user has set a threshold on the confidence.
    """
    names = model.classes.predictable_names
    if len(names) == 1 and not model.classes.normal_ids:
        meaning = "says only how well a photo fits that class" if model.head_facts.tells_unknowns else "is always 100 %"
        warn(
            "The model knows only %s, so every photo gets that label, and the confidence %s. Teach it a second class.",
            names[0],
            meaning,
        )
    if relied_on and not model.head_facts.is_calibrated:
        warn("This model's confidences are not calibrated. Those of the recipes default and fast are.")
