"""Predicting and embedding: from images to embeddings, and from a model's scores to `Prediction` objects."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evergrow.data.images.boxes import Region
from evergrow.data.images.inputs import Frame, ImageSource, location_of
from evergrow.data.regions import RegionSpec, RegionWindow
from evergrow.data.sources.unlabelled import Window, open_unlabelled
from evergrow.encoders.encoder import Encoder
from evergrow.errors import ImageError, SettingsError, as_option
from evergrow.heads.arrays import Rows
from evergrow.model.notebook import PredictionTable, is_notebook
from evergrow.model.predictor import UNKNOWN_ABOVE, Predictor
from evergrow.results import Candidate, Prediction
from evergrow.utils.reporting import Progress, warn

MAX_SIMILAR = 100
MIN_UNKNOWNS_TO_WARN = 10
MIN_UNKNOWN_SHARE_TO_WARN = 0.25

Results = Generator[Prediction | ImageError, None, None]
"""One prediction per image or region, with an error in the place of each image that cannot be read."""
Observer = Callable[[Prediction, ImageSource], None]
"""Receives each prediction together with its image."""


@dataclass(frozen=True)
class PredictionOptions:
    """What each prediction is to contain. `Classifier.predict` describes the fields."""

    top_k: int = 1
    min_confidence: float = 0
    reject_unknown: bool = False
    similar: int = 0
    max_novelty: float = UNKNOWN_ABOVE

    def __post_init__(self) -> None:
        if not (isinstance(self.top_k, Integral) and self.top_k >= 1):
            raise SettingsError(f"top_k cannot be {self.top_k!r}. Use a whole number from 1.")
        if not (isinstance(self.similar, Integral) and 0 <= self.similar <= MAX_SIMILAR):
            raise SettingsError(f"similar cannot be {self.similar!r}. Use a whole number up to {MAX_SIMILAR}.")
        for name, value in ("min_confidence", self.min_confidence), ("max_novelty", self.max_novelty):
            if not (isinstance(value, Real) and 0 <= value <= 1):
                raise SettingsError(f"{name} cannot be {value!r}. Use a fraction from 0 to 1, such as 0.8.")

    def check(self, model: Predictor) -> None:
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


def predict(
    model: Predictor,
    images: Any,
    options: PredictionOptions,
    regions: RegionSpec,
    progress: Progress,
    *,
    every: float = 1,
    use_examples: bool = False,
    observer: Observer | None = None,
) -> Results:
    """Implement `Classifier.predict_each`. Bad options are refused at once, before the first result is asked for.

    Args:
        use_examples: Whether to skip the encoding of photos that the model has an example of.
        observer: A function to call for each prediction, while its image is still at hand.
    """
    options.check(model)
    warn_of_confidences(model, relied_on=bool(options.min_confidence))
    windows = regions.windows(images, model.encoder.batch_size, every)
    results = predict_windows(model, windows, options, progress, use_examples=use_examples, observer=observer)
    return _warn_if_many_unknown(results)


def predict_all(
    model: Predictor, images: Any, options: PredictionOptions, regions: RegionSpec, progress: Progress, every: float
) -> list[Prediction]:
    """Implement `Classifier.predict`. Raises the error of the first image that cannot be read."""
    predictions: list[Prediction] = []
    observer = None
    if is_notebook():
        predictions = PredictionTable()
        observer = predictions.keep_picture
    with closing(predict(model, images, options, regions, progress, every=every, observer=observer)) as results:
        for result in results:
            if isinstance(result, ImageError):
                raise result
            predictions.append(result)
    return predictions


def conditions_seem_changed(unknown_count: int, photo_count: int) -> bool:
    """Return whether far more photos are unknown than chance or a few new objects would explain."""
    return unknown_count >= MIN_UNKNOWNS_TO_WARN and unknown_count >= MIN_UNKNOWN_SHARE_TO_WARN * photo_count


def _warn_if_many_unknown(results: Results) -> Results:
    """Yield the results, and then warn if a large share of them was unknown."""
    total = 0
    unknown = 0
    with closing(results):
        for result in results:
            if isinstance(result, Prediction):
                total += 1
                unknown += result.unknown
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
    observer: Observer | None = None,
) -> Results:
    """Predict images that have been opened already, a batch at a time and in order."""
    encoder = model.caching_encoder if use_examples else model.encoder
    previous_error = None
    for window in windows:
        for batch in encoder.batches(window, progress, "Predicting", window.start):
            sources = [window[index] for index in batch.indices]
            predictions = predict_embeddings(model, batch.embeddings, batch.blank, sources, options)
            if observer:
                for prediction, source in zip(predictions, sources, strict=True):
                    observer(prediction, source)
            results: dict[int, Prediction | ImageError] = dict(zip(batch.indices, predictions, strict=True))
            results.update(batch.errors)
            for _, result in sorted(results.items()):
                error = result.args if isinstance(result, ImageError) else None
                # All regions of an unreadable photo have the same error, which is reported once.
                is_repeated = isinstance(window, RegionWindow) and error is not None and error == previous_error
                previous_error = error
                if not is_repeated:
                    yield result


def predict_embeddings(
    model: Predictor, embeddings: Rows, blank: ArrayLike, sources: Sequence[ImageSource], options: PredictionOptions
) -> list[Prediction]:
    """Score one batch. `sources` are the images that the embeddings came from."""
    if not sources:
        return []
    names = model.classes.predictable_names
    tells_unknowns = model.head_facts.tells_unknowns
    confidences, novelties = model.score(embeddings, blank)
    # A stable sort gives a tie to the earlier class, as `evaluate` does.
    top_indices = np.argsort(-confidences, kind="stable")[:, : options.top_k]
    top_confidences = np.take_along_axis(confidences, top_indices, axis=1)

    predictions = []
    rows = zip(sources, top_indices.tolist(), top_confidences.tolist(), novelties.tolist(), strict=True)
    for source, indices, values, novelty in rows:
        top = [Candidate(names[index], value) for index, value in zip(indices, values, strict=True)]
        best = top[0]
        unknown = tells_unknowns and novelty > options.max_novelty
        is_withheld = best.confidence < options.min_confidence or (unknown and options.reject_unknown)
        label = None if is_withheld else best.label
        predictions.append(_with_source(Prediction(None, label, best.confidence, top, novelty, unknown), source))
    if options.similar:
        return _with_similar(model, predictions, embeddings, options.similar)
    return predictions


def embed(encoder: Encoder, images: Any, progress: Progress, title: str) -> Iterator[Rows]:
    """Yield the embeddings a batch at a time. Without images, yield one empty batch that has the right width."""
    is_empty = True
    for window in open_unlabelled(images, encoder.batch_size, every=1):
        if not len(window):
            continue
        for batch in encoder.batches(window, progress, title, window.start):
            if batch.errors:
                raise next(iter(batch.errors.values()))
            is_empty = False
            yield batch.embeddings
    if is_empty:
        size = encoder.preprocessing.image_size
        yield encoder.encode(np.zeros((1, 3, size, size), np.uint8)).embeddings[:0]


def warn_of_confidences(model: Predictor, relied_on: bool) -> None:
    """Warn if this model's confidences do not mean what they seem to.

    Args:
        relied_on: Whether the user has set a threshold on the confidence.
    """
    names = model.classes.predictable_names
    if len(names) == 1:
        meaning = "says only how well a photo fits that class" if model.head_facts.tells_unknowns else "is always 100 %"
        warn(
            "The model knows only %s, so every photo gets that label, and the confidence %s. Teach it a second class.",
            names[0],
            meaning,
        )
    if relied_on and not model.head_facts.is_calibrated:
        warn("This model's confidences are not calibrated. Those of the recipes default and fast are.")


def _with_source(prediction: Prediction, source: ImageSource) -> Prediction:
    """Fill in the path, and the box or time if the source is a region or a video frame."""
    box = None
    if isinstance(source, Region):
        box = tuple(source.box)
        source = source.photo
    if isinstance(source, Frame):
        return replace(prediction, path=source.video, box=box, time=source.time)
    return replace(prediction, path=location_of(source), box=box)


def _with_similar(
    model: Predictor, predictions: Sequence[Prediction], embeddings: Rows, count: int
) -> list[Prediction]:
    """Fill in the examples that are most similar to each image."""
    nearest_rows = model.examples.nearest(embeddings, count).tolist()
    return [
        replace(prediction, similar=[model.examples.example(row, model.classes) for row in rows])
        for prediction, rows in zip(predictions, nearest_rows, strict=True)
    ]
