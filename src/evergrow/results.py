"""What the methods of `Classifier` give. Confidences and accuracies are fractions."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from evergrow.errors import ImageError

NONE_OF_THESE = "(none of these)"
"""Photos of no class are kept under this label. It is never an answer: a photo that is like them is unknown."""
LEAST_CHECKED_A_CLASS = 4


@dataclass(frozen=True)
class Candidate:
    label: str
    confidence: float


@dataclass(frozen=True)
class Example:
    example: str
    """This is its id, which `forget` takes."""
    name: str | None
    """This is the name of its file, if it had one."""
    label: str

    def __str__(self) -> str:
        return f"{self.name or self.example} ({self.label})"


@dataclass(frozen=True)
class Prediction:
    path: str | None
    """This is None for an image that was given in memory."""
    label: str | None
    """This is the best class, or None where `min_confidence` or `reject_unknown` withholds it."""
    confidence: float
    """This is the best class's share of a softmax. With `default` and `fast`, it is about the chance of being right.

    If the model has only one class, it is 1 minus `novelty`, which says how well the photo fits that class.
    """
    top: list[Candidate]
    """These are the `top_k` best classes, best first."""
    novelty: float = 0
    """This is from 0 to 1, and higher for a photo that is less like all that was learned."""
    unknown: bool = False
    """The photo is like nothing learned. That is also said of about one photo in sixteen of a known class."""
    similar: list[Example] | None = None
    """These taught photos are most like it, the nearest first. They are there only if `similar` asked for them."""
    box: tuple[float, ...] | None = None
    """The prediction is of this part of the photo: its left, top, right and bottom, as fractions of the sides."""
    time: float | None = None
    """The frame was so many seconds into its video. For a camera or a stream, this is the Unix time."""


@dataclass(frozen=True)
class Mistake:
    path: str | None
    """This is None for an image that was given in memory."""
    label: str
    predicted: str
    confidence: float


@dataclass(frozen=True)
class Review:
    """What one `learn` did with its photos, and how well each is classified when it alone is left out."""

    images: int = 0
    """So many were learned."""
    already_learned: int = 0
    """So many more were known under the same label, and changed nothing."""
    moved: int = 0
    """So many of those learned had been known under another label."""
    checked: int = 0
    """So many could be left out. A class's only photo cannot, and only a model of two classes or more is checked."""
    estimated_accuracy: float | None = None
    """This is the mean over their classes."""
    suspects: list[Mistake] = field(default_factory=list)
    """These are likely mislabelled, the most confident first. A photo that is merely hard is not among them."""
    min_confidence: float | None = None
    """From this confidence up, 95 % of the labels were right. It is None where the photos show no such one."""
    corrected: int = 0
    """So many more had been moved, forgotten, renamed or removed since their source was learned, and were left so."""


@dataclass(frozen=True)
class HistoryEntry:
    steps: int | None
    """`undo` takes it back with so many steps. It is None for a change that can no longer be undone."""
    date: datetime | None
    description: str
    source: str | None
    stamp: str | None = None
    """The model had this stamp afterwards. Only an entry that can be undone has one."""


@dataclass(frozen=True)
class Export:
    size: int
    """The file has so many bytes."""
    checked: int = 0
    agreeing: int = 0
    """An ONNX file was run on so many synthetic images, and gave so many the model's label."""
    difference: float = 0
    """On those, a confidence differed from the model's by at most this."""
    exposed_classes: list[str] = field(default_factory=list)
    """The file gives away the embedding of a single photo of each of these classes."""


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    images: int
    """So many images of `label` were taken for `predicted`."""


@dataclass(frozen=True)
class Suspect(Example):
    predicted: str
    confidence: float


@dataclass(frozen=True)
class Audit:
    checked: int
    """So many photos were left out in turn. A class's only photo cannot be, and copies count once."""
    without_example: int
    """The model has learned so many more, which it cannot check."""
    suspects: list[Suspect]
    """These are likely mislabelled, the most confident first."""
    duplicates: list[list[Example]]
    """The photos of each group look almost the same, as copies and bursts do. Groups of several labels are first."""
    confusions: list[Confusion]
    """These are all kinds of mistake, the commonest first."""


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
    """These are classes of the data that the model has not learned. Their images count only as strangers."""
    unreadable: dict[str, str]
    """These are images that were left out with `skip_unreadable`, each with the reason."""
    mistakes: list[Mistake] = field(default_factory=list)
    """These are the images that were wrong, the most confident first."""
    already_learned: int = 0
    """The model has learned so many of these very images, which makes the accuracy too high."""
    strangers_caught: float | None = None
    false_alarms: float | None = None
    """These shares were called unknown: of the images of untaught classes, and of those of known ones."""


def as_line(result: Prediction | ImageError) -> dict[str, Any]:
    """Give a result as a line of `predict --format jsonl` has it."""
    if isinstance(result, ImageError):
        return {"path": result.source, "error": result.reason}
    return {
        key: value
        for key, value in asdict(result).items()
        if key not in ("similar", "box", "time") or value is not None
    }
