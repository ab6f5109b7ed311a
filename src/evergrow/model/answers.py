"""From a model's features and confidences to what `predict`, `evaluate` and `embed` give."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import torch
from torch import Tensor

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.decode import path_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.unlabelled import Window
from evergrow.errors import DataError, ImageError, SettingsError, some
from evergrow.model.model import Model
from evergrow.model.photos import hashes_of
from evergrow.results import Answer, Candidate, Evaluation, Prediction, evaluation
from evergrow.utils.progress import Progress

UNKNOWN_ABOVE = 0.5


@dataclass(frozen=True)
class Question:
    """What is asked of each prediction. `Classifier.predict` describes the fields."""

    top_k: int = 1
    min_confidence: float = 0
    reject_unknown: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.top_k, Integral) and self.top_k >= 1):
            raise SettingsError(f"top_k cannot be {self.top_k!r}. Use a whole number from 1.")
        if not (isinstance(self.min_confidence, Real) and 0 <= self.min_confidence <= 1):
            raise SettingsError(
                f"min_confidence cannot be {self.min_confidence!r}. Use a fraction from 0 to 1, such as 0.8."
            )

    def check(self, model: Model) -> None:
        if self.reject_unknown and not model.learner.head.tells_unknowns():
            raise SettingsError(
                f"A model with the head {model.recipe.model.head} cannot tell an unknown photo. "
                "Leave --reject-unknown out. Models of the recipes default and fast can."
            )


def answered(model: Model, features: Tensor, paths: Sequence[str | None], question: Question) -> list[Prediction]:
    names, tells = model.classes.names, model.learner.head.tells_unknowns()
    confidences, novelties = model.judged(features)
    # A stable sort gives a tie to the earlier class, as `evaluate` does.
    shares, ranked = (part[:, : question.top_k].tolist() for part in confidences.sort(descending=True, stable=True))
    results = []
    for path, own_shares, own_ranked, novelty in zip(paths, shares, ranked, novelties.tolist(), strict=True):
        top = [Candidate(names[index], share) for index, share in zip(own_ranked, own_shares, strict=True)]
        unknown = tells and novelty > UNKNOWN_ABOVE
        is_withheld = top[0].confidence < question.min_confidence or (unknown and question.reject_unknown)
        results.append(
            Prediction(path, None if is_withheld else top[0].label, top[0].confidence, top, novelty, unknown)
        )
    return results


def predictions(
    model: Model, windows: Iterable[Window], question: Question, progress: Progress
) -> Generator[Prediction | ImageError, None, None]:
    for images in windows:
        for batch, features in model.features(images, progress, "Predicting", images.start):
            found = answered(model, features, [path_of(images[index]) for index in batch.indices], question)
            results: dict[int, Prediction | ImageError] = {
                **batch.errors,
                **dict(zip(batch.indices, found, strict=True)),
            }
            yield from (results[index] for index in sorted(results))


def embedded(model: Model, windows: Iterable[Window], progress: Progress) -> Tensor:
    parts = [torch.empty(0, model.learner.width)]
    for images in windows:
        for batch, features in model.features(images, progress, "Embedding", images.start):
            for error in batch.errors.values():
                raise error
            parts.append(features.cpu())
    return torch.cat(parts)


def evaluate(
    model: Model, data: LabelledImages, skip_unreadable: bool, progress: Progress
) -> tuple[Evaluation, LabelledImages]:
    """Also give the images that were wrong, in the order of the evaluation's mistakes."""
    names, filled = model.classes.names, data.filled_classes()
    if not (known := [name for name in filled if name in model.classes.indices]):
        raise DataError(
            f"{data.origin} holds no image of a class that the model knows. "
            f"Its classes are {some(data.classes)}, and the model's are {some(names)}."
        )
    scored = data.select(known).in_source_order()
    answers: dict[int, Answer] = {}
    errors: list[ImageError] = []
    for batch, features in model.features(scored, progress, "Evaluating"):
        errors += batch.errors.values()
        shares, best = (part.tolist() for part in model.judged(features)[0].max(1))
        for index, class_index, share in zip(batch.indices, best, shares, strict=True):
            label, predicted = scored.classes[scored.labels[index]], names[class_index]
            answers[index] = Answer(label, predicted, share, scored.path(index) if label != predicted else None)
    if not (skip_unreadable and answers):
        refuse_unreadable(errors)
    hashes = hashes_of(scored.subset(list(answers))) if len(model.photos.rows) else []
    learned = model.photos.classes_of(hashes)
    result = evaluation(
        [task.classes for task in model.tasks],
        list(answers.values()),
        [name for name in filled if name not in model.classes.indices],
        errors,
        sum(hash_ in learned for hash_ in hashes),
    )
    wrong = [index for index, answer in answers.items() if answer.label != answer.predicted]
    return result, scored.subset(sorted(wrong, key=lambda index: -answers[index].confidence))
