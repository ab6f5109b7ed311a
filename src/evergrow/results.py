"""What `predict` and `evaluate` give. Confidences and accuracies are fractions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from evergrow.errors import ImageError

BINS = 15


@dataclass(frozen=True)
class Candidate:
    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    path: str | None
    """This is None for an image that was given in memory."""
    label: str | None
    """This is the best class, or None where its confidence is below `min_confidence`."""
    confidence: float
    """This is the best class's share of a softmax. With `default` and `fast`, it is about the chance of being right."""
    top: list[Candidate]
    """These are the `top_k` best classes, best first."""


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    images: int
    """So many images of `label` were taken for `predicted`."""


@dataclass(frozen=True)
class Evaluation:
    images: int
    """So many images were scored."""
    accuracy: float
    """This share of those images was right."""
    average_accuracy: float
    """This is the mean over the tasks that had images."""
    per_task: list[float | None]
    """This is each task's accuracy, or None if it had no images. A class counts in the task that brought it."""
    per_class: dict[str, float]
    """This is the accuracy of each class that had images."""
    confusions: list[Confusion]
    """These are all kinds of mistake, the commonest first."""
    calibration_error: float
    """This is the mean gap between confidence and accuracy, over 15 equal ranges of confidence."""
    unknown_classes: list[str]
    """These are classes of the data that the model has not learned. Their images were left out."""
    unreadable: dict[str, str]
    """These are images that were left out with `skip_unreadable`, each with the reason."""


class Answer(NamedTuple):
    label: str
    predicted: str
    confidence: float


def evaluation(
    tasks: Sequence[Sequence[str]],
    answers: Sequence[Answer],
    unknown_classes: list[str],
    unreadable: Iterable[ImageError],
) -> Evaluation:
    """`tasks` are given by their classes."""
    pairs = Counter((answer.label, answer.predicted) for answer in answers)
    seen = Counter(answer.label for answer in answers)
    right = Counter({name: pairs[name, name] for name in seen})
    gaps = [0.0] * BINS
    for label, predicted, confidence in answers:
        gaps[min(BINS - 1, int(confidence * BINS))] += confidence - (label == predicted)
    first = {name: number for number, task in reversed(list(enumerate(tasks))) for name in task}
    tasks = [[name for name in task if first[name] == number] for number, task in enumerate(tasks)]
    totals = [(sum(right[name] for name in task), sum(seen[name] for name in task)) for task in tasks]
    per_task = [hits / images if images else None for hits, images in totals]
    return Evaluation(
        images=seen.total(),
        accuracy=right.total() / seen.total(),
        average_accuracy=fmean(accuracy for accuracy in per_task if accuracy is not None),
        per_task=per_task,
        per_class={name: right[name] / seen[name] for task in tasks for name in task if seen[name]},
        confusions=[Confusion(*pair, images) for pair, images in pairs.most_common() if pair[0] != pair[1]],
        calibration_error=sum(map(abs, gaps)) / len(answers),
        unknown_classes=unknown_classes,
        unreadable={error.source: error.reason for error in unreadable},
    )
