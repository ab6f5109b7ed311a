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
    unknown_classes: list[str]
    """Classes of the data that the model has not learned. Their images were left out."""
    unreadable: dict[str, str]
    """Images that were left out with `skip_unreadable`, each with the reason."""


def evaluation(
    tasks: Sequence[Sequence[str]],
    seen: Counter[str],
    right: Counter[str],
    unknown_classes: list[str],
    unreadable: Iterable[ImageError],
) -> Evaluation:
    """From each task's classes, and each class's count of images and of right answers."""
    totals = [(sum(right[name] for name in task), sum(seen[name] for name in task)) for task in tasks]
    per_task = [hits / images if images else None for hits, images in totals]
    return Evaluation(
        images=seen.total(),
        accuracy=right.total() / seen.total(),
        average_accuracy=fmean(accuracy for accuracy in per_task if accuracy is not None),
        per_task=per_task,
        per_class={name: right[name] / seen[name] for task in tasks for name in task if seen[name]},
        unknown_classes=unknown_classes,
        unreadable={error.source: error.reason for error in unreadable},
    )
