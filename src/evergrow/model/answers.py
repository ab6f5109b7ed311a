"""From features and confidences to what `predict`, `evaluate` and `embed` give."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.decode import ImageSource, place_of
from evergrow.data.images.frames import Frame
from evergrow.data.images.parts import Part
from evergrow.data.labelled import LabelledImages
from evergrow.data.regions import Parts, RegionSpec
from evergrow.data.sources.opening import open_labelled
from evergrow.data.sources.unlabelled import Window, open_unlabelled
from evergrow.encoders.encoder import Encoder
from evergrow.errors import DataError, ImageError, SettingsError, counted, option, some
from evergrow.heads.arrays import Rows
from evergrow.model import pages
from evergrow.model.examples import hashes_of
from evergrow.model.predictor import UNKNOWN_ABOVE, Predictor
from evergrow.results import Answer, Candidate, Evaluation, Prediction, evaluation
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress

log = logging.getLogger(__name__)

MOST_SIMILAR = 100


@dataclass(frozen=True)
class Question:
    """What is asked of each prediction. `Classifier.predict` describes the fields."""

    top_k: int = 1
    min_confidence: float = 0
    reject_unknown: bool = False
    similar: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.top_k, Integral) and self.top_k >= 1):
            raise SettingsError(f"top_k cannot be {self.top_k!r}. Use a whole number from 1.")
        if not (isinstance(self.similar, Integral) and 0 <= self.similar <= MOST_SIMILAR):
            raise SettingsError(f"similar cannot be {self.similar!r}. Use a whole number up to {MOST_SIMILAR}.")
        if not (isinstance(self.min_confidence, Real) and 0 <= self.min_confidence <= 1):
            raise SettingsError(
                f"min_confidence cannot be {self.min_confidence!r}. Use a fraction from 0 to 1, such as 0.8."
            )

    def check(self, model: Predictor) -> None:
        if self.similar and not len(model.examples):
            raise SettingsError(
                f"The model keeps no examples, so leave {option('similar')} out. The folder of a model of the recipe "
                "default or fast has them, once it has been taught photos."
            )
        if self.reject_unknown and not model.head_facts.tells_unknowns:
            raise SettingsError(
                f"A model with the head {model.head_facts.name} cannot tell an unknown photo. "
                f"Leave {option('reject_unknown')} out. Models of the recipes default and fast can."
            )


def answered(
    model: Predictor, embeddings: Rows, blank: ArrayLike, sources: Sequence[ImageSource], question: Question
) -> list[Prediction]:
    if not sources:
        return []
    names, tells = model.classes.answers, model.head_facts.tells_unknowns
    confidences, novelties = model.scored(embeddings, blank)
    # A stable sort gives a tie to the earlier class, as `evaluate` does.
    order = np.argsort(-confidences, kind="stable")[:, : question.top_k]
    shares, ranked = np.take_along_axis(confidences, order, 1).tolist(), order.tolist()
    results = []
    for source, own_shares, own_ranked, novelty in zip(sources, shares, ranked, novelties.tolist(), strict=True):
        top = [Candidate(names[index], share) for index, share in zip(own_ranked, own_shares, strict=True)]
        unknown = tells and novelty > UNKNOWN_ABOVE
        is_withheld = top[0].confidence < question.min_confidence or (unknown and question.reject_unknown)
        label = None if is_withheld else top[0].label
        results.append(_of_source(Prediction(None, label, top[0].confidence, top, novelty, unknown), source))
    if question.similar:
        nearest = model.examples.nearest(embeddings, question.similar).tolist()
        similar = ([model.examples.example(row, model.classes) for row in rows] for rows in nearest)
        return [replace(result, similar=own) for result, own in zip(results, similar, strict=True)]
    return results


def warn_of_confidences(model: Predictor, relied_on: bool) -> None:
    """Warn where a confidence does not mean what it seems to. It is `relied_on` where it withholds labels."""
    if len(names := model.classes.answers) == 1:
        meaning = "says only how well a photo fits that class" if model.head_facts.tells_unknowns else "is always 100 %"
        warn(
            "The model knows only %s, so it calls every photo that, and the confidence %s. Teach it a second class.",
            names[0],
            meaning,
        )
    if relied_on and not model.head_facts.is_calibrated:
        warn("This model's confidences are not calibrated. Those of the recipes default and fast are.")


def predict(
    model: Predictor,
    images: Any,
    question: Question,
    regions: RegionSpec,
    progress: Progress,
    every: float = 1,
    recall: bool = False,
) -> Generator[Prediction | ImageError, None, None]:
    """Do what `Classifier.predict_each` describes. What can be refused at once is, before the first result is asked."""
    question.check(model)
    warn_of_confidences(model, relied_on=bool(question.min_confidence))
    return predictions(model, regions.windows(images, model.encoder.batch_size, every), question, progress, recall)


def predictions(
    model: Predictor, windows: Iterable[Window | Parts], question: Question, progress: Progress, recall: bool = False
) -> Generator[Prediction | ImageError, None, None]:
    """With `recall`, taught photos are not encoded."""
    last: object = None
    encoder = model.recalling_encoder if recall else model.encoder
    for images in windows:
        for batch in encoder.batches(images, progress, "Predicting", images.start):
            sources = [images[index] for index in batch.indices]
            results: dict[int, Prediction | ImageError] = {**batch.errors}
            found = answered(model, batch.embeddings, batch.blank, sources, question)
            results.update(zip(batch.indices, found, strict=True))
            for _, result in sorted(results.items()):
                # All parts of an unreadable photo have the same error, which is given once.
                repeats, last = last, result.args if isinstance(result, ImageError) else None
                if not (isinstance(images, Parts) and last and last == repeats):
                    yield result


def _of_source(answer: Prediction, source: ImageSource) -> Prediction:
    photo, box = (source.photo, tuple(source.box)) if isinstance(source, Part) else (source, None)
    path, time = (photo.video, photo.time) if isinstance(photo, Frame) else (place_of(photo), None)
    return replace(answer, path=path, box=box, time=time)


def embedded(encoder: Encoder, images: Any, progress: Progress, title: str) -> Iterator[Rows]:
    """Give the features a batch at a time. Without images, that is one batch of none."""
    size = encoder.preprocessing.image_size
    windows = filter(len, open_unlabelled(images, encoder.batch_size, every=1))
    batch = None
    for batch in (each for window in windows for each in encoder.batches(window, progress, title, window.start)):
        for error in batch.errors.values():
            raise error
        yield batch.embeddings
    if batch is None:
        yield encoder.encode(np.zeros((1, 3, size, size), np.uint8))[:0]


def evaluate(
    model: Predictor,
    data: Any,
    labels: Any,
    progress: Progress,
    *,
    skip_unreadable: bool,
    columns: Sequence[str] | None,
    report: str | os.PathLike[str] | None,
) -> Evaluation:
    """Do what `Classifier.evaluate` describes."""
    page = None if report is None else pages.destination(report)
    warn_of_confidences(model, relied_on=False)
    found = open_labelled(data, labels, expected=model.classes.indices, columns=columns)
    if former := model.classes.former_among(found.classes):
        pairs = [f"{old} as {new}" for old, new in former.items()]
        log.info("Since they were renamed or merged, it counts %s.", some(pairs))
        names = [former.get(name, name) for name in found.classes]
        found = replace(LabelledImages.of(found.origin, names, found.labels, found.fetch, names), rows=found.rows)
    result, wrong = _scored(model, found, skip_unreadable, progress)
    if result.already_learned:
        learned = f"{result.already_learned:,} of these {counted(result.images, 'photo')}"
        warn("The model has learned %s, so the accuracy is too high. Evaluate on photos that are new to it.", learned)
    if page:
        pages.write_mistakes(page, result, wrong)
    return result


def _scored(
    model: Predictor, data: LabelledImages, skip_unreadable: bool, progress: Progress
) -> tuple[Evaluation, LabelledImages]:
    """Also give the images that were wrong, in the order of the evaluation's mistakes."""
    names, filled = model.classes.answers, data.filled_classes()
    untaught = sorted(set(filled).difference(names), key=filled.index)
    if not (known := [name for name in filled if name not in untaught]):
        raise DataError(
            f"{data.origin} holds no image of a class that the model knows. "
            f"Its classes are {some(data.classes)}, and the model's are {some(names)}."
        )
    scored = data.select(known).in_source_order()
    answers: dict[int, Answer] = {}
    errors: list[ImageError] = []
    novelties: list[float] = []
    for batch in model.recalling_encoder.batches(scored, progress, "Evaluating"):
        errors += batch.errors.values()
        if not batch.indices:
            continue
        confidences, novelty = model.scored(batch.embeddings, batch.blank)
        novelties += novelty.tolist()
        shares, best = confidences.max(1).tolist(), confidences.argmax(1).tolist()
        for index, class_index, share in zip(batch.indices, best, shares, strict=True):
            label, predicted = scored.classes[scored.labels[index]], names[class_index]
            answers[index] = Answer(label, predicted, share, scored.path(index) if label != predicted else None)
    if not (skip_unreadable and answers):
        refuse_unreadable(errors)
    hashes = hashes_of(scored.subset(list(answers))) if len(model.examples.keys) else []
    learned = model.examples.classes_of(hashes)
    result = evaluation(
        [task.classes for task in model.state.tasks],
        list(answers.values()),
        untaught,
        errors,
        sum(hash_ in learned for hash_ in hashes),
    )
    if model.head_facts.tells_unknowns:
        batches = model.encoder.batches(data.select(untaught), progress, "Evaluating strangers") if untaught else ()
        strange = [
            each for batch in batches if batch.indices for each in model.scored(batch.embeddings, batch.blank)[1]
        ]
        result = replace(result, strangers_caught=_share_unknown(strange), false_alarms=_share_unknown(novelties))
    wrong = [index for index, answer in answers.items() if answer.label != answer.predicted]
    return result, scored.subset(sorted(wrong, key=lambda index: -answers[index].confidence))


def _share_unknown(novelties: Sequence[float]) -> float | None:
    return float(np.mean(np.array(novelties) > UNKNOWN_ABOVE)) if novelties else None
