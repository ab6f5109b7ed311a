"""From a model's confidences to what `predict` and `evaluate` give."""

from collections.abc import Generator, Iterable

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.decode import path_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.unlabelled import Window
from evergrow.errors import DataError, ImageError, some
from evergrow.model.model import Model
from evergrow.results import Answer, Candidate, Evaluation, Prediction, evaluation
from evergrow.utils.progress import Progress


def predictions(
    model: Model, windows: Iterable[Window], top_k: int, min_confidence: float, progress: Progress
) -> Generator[Prediction | ImageError, None, None]:
    names = model.classes.names
    for images in windows:
        for batch, confidences in model.confidences(images, progress, "Predicting", images.start):
            results: dict[int, Prediction | ImageError] = dict(batch.errors)
            # A stable sort gives a tie to the earlier class, as `evaluate` does.
            shares, ranked = (part[:, :top_k].tolist() for part in confidences.sort(descending=True, stable=True))
            for row, index in enumerate(batch.indices):
                top = [Candidate(names[each], share) for each, share in zip(ranked[row], shares[row], strict=True)]
                label = top[0].label if top[0].confidence >= min_confidence else None
                results[index] = Prediction(path_of(images[index]), label, top[0].confidence, top)
            yield from (results[index] for index in sorted(results))


def evaluate(model: Model, data: LabelledImages, skip_unreadable: bool, progress: Progress) -> Evaluation:
    names, filled = model.classes.names, data.filled_classes()
    if not (known := [name for name in filled if name in model.classes.indices]):
        raise DataError(
            f"{data.origin} holds no image of a class that the model knows. "
            f"Its classes are {some(data.classes)}, and the model's are {some(names)}."
        )
    scored = data.select(known).in_source_order()
    answers: list[Answer] = []
    errors: list[ImageError] = []
    for batch, confidences in model.confidences(scored, progress, "Evaluating"):
        errors += batch.errors.values()
        shares, best = (part.tolist() for part in confidences.max(1))
        for label, index, share in zip(scored.labels[batch.indices], best, shares, strict=True):
            answers.append(Answer(scored.classes[label], names[index], share))
    if not (skip_unreadable and answers):
        refuse_unreadable(errors)
    unknown = [name for name in filled if name not in model.classes.indices]
    return evaluation([task.classes for task in model.tasks], answers, unknown, errors)
