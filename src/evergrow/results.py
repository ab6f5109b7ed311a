"""What `predict` and `evaluate` give. Confidences and accuracies are fractions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from evergrow.errors import ImageError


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
    """The best class's share of a softmax over all classes. It is not a calibrated probability."""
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
    """In the order of learning. None for a task without images."""
    per_class: dict[str, float]
    """For the classes that had images."""
    confusions: list[Confusion]
    """Every kind of mistake, the commonest first."""
    unknown_classes: list[str]
    """Classes of the data that the model has not learned. Their images were left out."""
    unreadable: dict[str, str]
    """Images that were left out with `skip_unreadable`, each with the reason."""


def evaluation(
    tasks: Sequence[Sequence[str]],
    answers: Counter[tuple[str, str]],
    unknown_classes: list[str],
    unreadable: Iterable[ImageError],
) -> Evaluation:
    """From each task's classes, and a count of the pairs of true and predicted class."""
    seen, right = Counter[str](), Counter[str]()
    for (label, predicted), images in answers.items():
        seen[label] += images
        right[label] += images * (label == predicted)
    totals = [(sum(right[name] for name in task), sum(seen[name] for name in task)) for task in tasks]
    per_task = [hits / images if images else None for hits, images in totals]
    return Evaluation(
        images=seen.total(),
        accuracy=right.total() / seen.total(),
        average_accuracy=fmean(accuracy for accuracy in per_task if accuracy is not None),
        per_task=per_task,
        per_class={name: right[name] / seen[name] for task in tasks for name in task if seen[name]},
        confusions=[Confusion(*pair, images) for pair, images in answers.most_common() if pair[0] != pair[1]],
        unknown_classes=unknown_classes,
        unreadable={error.source: error.reason for error in unreadable},
    )
