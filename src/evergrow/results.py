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
    """None for an image that was given in memory."""
    label: str | None
    """The best class, or None where its confidence is below `min_confidence`."""
    confidence: float
    """Its share of a softmax over all classes. With the head `ridge`, about the chance that it is right."""
    top: list[Candidate]
    """The `top_k` best classes, best first."""


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    images: int
    """How many images of `label` were taken for `predicted`."""


@dataclass(frozen=True)
class Evaluation:
    images: int
    """How many images were scored."""
    accuracy: float
    """Pooled over those images."""
    average_accuracy: float
    """The mean over the tasks that had images."""
    per_task: list[float | None]
    """In the order of learning. A class counts in the task that brought it. None for a task without images."""
    per_class: dict[str, float]
    """For the classes that had images."""
    confusions: list[Confusion]
    """Every kind of mistake, the commonest first."""
    calibration_error: float
    """The mean gap between confidence and accuracy, over 15 equal ranges of confidence."""
    unknown_classes: list[str]
    """Classes of the data that the model has not learned. Their images were left out."""
    unreadable: dict[str, str]
    """Images that were left out with `skip_unreadable`, each with the reason."""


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
