"""Predicting and embedding: from images to embeddings, and from a model's scores to `Prediction` objects."""

from collections.abc import Generator, Iterable, Iterator, Sequence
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
from evergrow.model.predictor import UNKNOWN_ABOVE, Predictor
from evergrow.results import Candidate, Prediction
from evergrow.utils.reporting import Progress, warn

MAX_SIMILAR = 100

Results = Generator[Prediction | ImageError, None, None]
"""One prediction per image or region, with an error in the place of each image that cannot be read."""


@dataclass(frozen=True)
class PredictionOptions:
    """What each prediction is to contain. `Classifier.predict` describes the fields."""

    top_k: int = 1
    min_confidence: float = 0
    reject_unknown: bool = False
    similar: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.top_k, Integral) and self.top_k >= 1):
            raise SettingsError(f"top_k cannot be {self.top_k!r}. Use a whole number from 1.")
        if not (isinstance(self.similar, Integral) and 0 <= self.similar <= MAX_SIMILAR):
            raise SettingsError(f"similar cannot be {self.similar!r}. Use a whole number up to {MAX_SIMILAR}.")
        if not (isinstance(self.min_confidence, Real) and 0 <= self.min_confidence <= 1):
            raise SettingsError(
                f"min_confidence cannot be {self.min_confidence!r}. Use a fraction from 0 to 1, such as 0.8."
            )

    def check(self, model: Predictor) -> None:
        """Raise SettingsError if the model cannot provide what is asked for."""
        if self.similar and not len(model.examples):
            raise SettingsError(
                f"The model keeps no examples, so leave {as_option('similar')} out. The folder of a model of the "
                "recipe default or fast has them, once it has been taught photos."
            )
        if self.reject_unknown and not model.head_facts.tells_unknowns:
            raise SettingsError(
                f"A model with the head {model.head_facts.name} cannot tell an unknown photo. "
                f"Leave {as_option('reject_unknown')} out. Models of the recipes default and fast can."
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
) -> Results:
    """Implement `Classifier.predict_each`. Bad options are refused at once, before the first result is asked for.

    Args:
        use_examples: Whether to skip the encoding of photos that the model has an example of.
    """
    options.check(model)
    warn_of_confidences(model, relied_on=bool(options.min_confidence))
    windows = regions.windows(images, model.encoder.batch_size, every)
    return predict_windows(model, windows, options, progress, use_examples=use_examples)


def predict_windows(
    model: Predictor,
    windows: Iterable[Window | RegionWindow],
    options: PredictionOptions,
    progress: Progress,
    *,
    use_examples: bool = False,
) -> Results:
    """Predict images that have been opened already, a batch at a time and in order."""
    encoder = model.caching_encoder if use_examples else model.encoder
    previous_error = None
    for window in windows:
        for batch in encoder.batches(window, progress, "Predicting", window.start):
            sources = [window[index] for index in batch.indices]
            predictions = predict_embeddings(model, batch.embeddings, batch.blank, sources, options)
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
        unknown = tells_unknowns and novelty > UNKNOWN_ABOVE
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
