"""The values that the methods of `Classifier` return. All confidences and accuracies are fractions from 0 to 1."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from evergrow.errors import ImageError

NONE_OF_THESE = "(none of these)"
"""The hidden class for photos that were taught as unknown. It is never predicted: photos like these are `unknown`."""

NOTHING_FOUND = "(nothing found)"
UNKNOWN = "(unknown)"
"""These two stand in for a class's name, in a mistake or a result that has no best guess."""

MIN_NOTABLE_GAP = 0.05
"""The estimate for similar photos is shown beside the cautious one if it is at least this much higher."""

MIN_CHECKED_PER_CLASS = 4
"""A class's accuracy is estimated only if at least this many of its photos could be validated."""


@dataclass(frozen=True)
class Candidate:
    """One class in a prediction's ranking."""

    label: str
    confidence: float


@dataclass(frozen=True)
class Example:
    """A photo that the model has learned, and keeps an embedding of.

    Attributes:
        example: The example's id, which `forget` accepts.
        name: The photo's file name, or None if it was given in memory.
        label: The photo's class.
    """

    example: str
    name: str | None
    label: str

    def __str__(self) -> str:
        return f"{self.name or self.example} ({self.label})"


@dataclass(frozen=True)
class Prediction:
    """The model's answer for one image, one region of an image, or one video frame.

    Attributes:
        path: Where the image came from, or None if it was given in memory.
        label: The best class, or None if `min_confidence` or `reject_unknown` has withheld it. It is also None
            if `find` has found nothing, or if the image has an anomaly and the model has only normal classes.
        confidence: The best class's softmax probability. With the recipes `default` and `fast`, it is roughly the
            chance that the label is right. For a model with only one class, it is 1 minus `novelty`.
        top: The `top_k` best classes, the best first. It is empty if there is no class to choose from.
        novelty: A score from 0 to 1. The higher it is, the less the image resembles anything that was learned.
        unknown: Whether the image resembles nothing that was learned. About one in sixteen photos of a known class is
            also called unknown.
        similar: The learned photos that are most like the image, the nearest first. It is None unless the argument
            `similar` asked for them.
        box: The region's left, top, right and bottom, as fractions of the image's sides. It is None for a whole image.
        time: For a frame of a video file, the seconds since its start. For a camera or a stream, the Unix time.
        score: How sure the locator is of the region, from 0 to 1. Its validated threshold is 0.5.
        anomaly: For a model with normal photos, how unusual the image is, from 0 to 1. The threshold is 0.5.
    """

    path: str | None
    label: str | None
    confidence: float
    top: list[Candidate]
    novelty: float = 0
    unknown: bool = False
    similar: list[Example] | None = None
    box: tuple[float, ...] | None = None
    time: float | None = None
    score: float | None = None
    anomaly: float | None = None

    @property
    def best_guess(self) -> str | None:
        """The best class, even if the label is withheld."""
        return self.top[0].label if self.top else None


@dataclass(frozen=True)
class Mistake:
    """An image whose predicted class differs from its label.

    Attributes:
        path: Where the image came from, or None if it was given in memory.
        label: The class that the image is labelled with.
        predicted: The class that the model chose.
        confidence: The model's confidence in `predicted`.
    """

    path: str | None
    label: str
    predicted: str
    confidence: float


@dataclass(frozen=True)
class Confusion:
    """One kind of mistake: `images` is the number of images of the class `label` that were taken for `predicted`."""

    label: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Review:
    """What one call of `learn` did with its photos, and how accurate the model is likely to be on new ones.

    The estimate comes from leave-one-out validation: each photo is classified as if it alone had not been learned. If
    the photos were taken in bursts or sessions, whole groups of them are left out as well, which is more cautious.

    Attributes:
        images: The number of photos that were learned.
        already_learned: The number of photos that were skipped because the model had them under the same label.
        moved: The number of learned photos that the model had under another label before.
        checked: The number of photos that were validated. A class's only photo cannot be validated, and neither can
            the photos of a model with only one class.
        estimated_accuracy: The cautious estimate for later photos, as a mean over the validated classes.
        suspects: The photos that are likely mislabelled, the most confident first. Photos that are merely difficult
            are not listed.
        min_confidence: The confidence from which 95 % of the predictions were right, or None if there is no such value.
        corrected: The number of photos that were skipped to preserve a correction. They had been moved or forgotten, or
            their class had been renamed or removed, since their source was first learned.
        estimated_accuracy_on_similar: The estimate for photos from the same occasions as the learned ones.
    """

    images: int = 0
    already_learned: int = 0
    moved: int = 0
    checked: int = 0
    estimated_accuracy: float | None = None
    suspects: list[Mistake] = field(default_factory=list)
    min_confidence: float | None = None
    corrected: int = 0
    estimated_accuracy_on_similar: float | None = None


@dataclass(frozen=True)
class HistoryEntry:
    """One step in a model's history.

    Attributes:
        steps: The number of steps that `undo` needs to take this one back, or None if it can no longer be undone.
        date: When the change was made, if that is on record.
        description: What was changed, in one or more sentences.
        source: The folders, archives or tables that the photos came from, if any.
        stamp: The model's stamp after the change. Only an entry that can be undone has one.
    """

    steps: int | None
    date: datetime | None
    description: str
    source: str | None
    stamp: str | None = None


@dataclass(frozen=True)
class Export:
    """The result of `export`. An ONNX file is compared with the model on synthetic images before it is written.

    Attributes:
        size: The size of the export, in bytes.
        checked: The number of images in that comparison.
        agreeing: The number of them for which the file and the model gave the same label.
        difference: The largest difference between a confidence from the file and the model's.
        exposed_classes: The classes for which the file reveals the embedding of a single photo.
    """

    size: int
    checked: int = 0
    agreeing: int = 0
    difference: float = 0
    exposed_classes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Suspect(Example):
    """An example that is likely mislabelled. When it is left out, the model chooses `predicted` with `confidence`."""

    predicted: str
    confidence: float


@dataclass(frozen=True)
class Preview:
    """The result of `preview`: how the data was read, and what `learn` would do with it.

    Attributes:
        layout: The name of the data's layout. It is None for data that has none, such as images in memory.
        files: The annotation files and the lists of class names that were read.
        unread_fields: The fields of those files that are neither used nor known to be harmless.
        counts: The number of images that each class would get.
        boxes: How many of those images are regions of photos.
        moved: How many of those images would move from another class.
        already_learned, corrected: The numbers of photos that would be skipped, as in `Review`.
        warnings: What was left out and why, and anything else that `learn` would warn of before it starts.
    """

    layout: str | None
    files: list[str]
    unread_fields: list[str]
    counts: dict[str, int]
    boxes: int
    moved: int
    already_learned: int
    corrected: int
    warnings: list[str]


@dataclass(frozen=True)
class Audit:
    """The result of `audit`, which classifies each learned photo as if it alone had not been learned.

    Attributes:
        checked: The number of photos that were validated. A class's only photo cannot be, and copies count once.
        without_example: The number of learned photos that could not be validated because they have no example.
        suspects: The photos that are likely mislabelled, the most confident first.
        duplicates: Groups of photos that look almost the same, such as copies and bursts. The groups that have more
            than one label come first.
        confusions: Every kind of mistake, the most common first.
    """

    checked: int
    without_example: int
    suspects: list[Suspect]
    duplicates: list[list[Example]]
    confusions: list[Confusion]


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. The accuracies count only the images of classes that the model knows.

    Attributes:
        images: The number of those images.
        accuracy: The share of them that were classified correctly. With `find`, a box must also have been found.
        average_accuracy: The mean of `per_task`, over the tasks that had images.
        per_task: The accuracy of each task, or None if it had no images. A class counts in the task that introduced it.
        per_class: The accuracy of each class that had images.
        confusions: Every kind of mistake, the most common first.
        calibration_error: The mean gap between confidence and accuracy, over 15 equal ranges of confidence.
        unknown_classes: The classes in the data that the model has not learned.
        unreadable: The images that `skip_unreadable` left out, each with the reason.
        mistakes: The images that were classified wrongly, the most confident first.
        already_learned: The number of the images that the model has learned. They make the accuracy look too high.
        strangers_caught: The share of the images of `unknown_classes` that were called unknown.
        false_alarms: The share of the images of known classes that were called unknown.
        auroc: For a model with normal photos, the chance that an image of another class has a higher anomaly score
            than a normal one.
        ap50: With `find` and data that has boxes, the average precision at an intersection over union of 0.5. Like the
            next three, it counts the boxes of all classes, learned or not, and ignores their labels.
        precision: The share of the found regions that match a true box.
        recall: The share of the true boxes that were found.
        count_error: The mean difference between the numbers of found regions and of true boxes in a photo.
    """

    images: int
    accuracy: float
    average_accuracy: float
    per_task: list[float | None]
    per_class: dict[str, float]
    confusions: list[Confusion]
    calibration_error: float
    unknown_classes: list[str]
    unreadable: dict[str, str]
    mistakes: list[Mistake] = field(default_factory=list)
    already_learned: int = 0
    strangers_caught: float | None = None
    false_alarms: float | None = None
    auroc: float | None = None
    ap50: float | None = None
    precision: float | None = None
    recall: float | None = None
    count_error: float | None = None

    def _show_as(self, html: str) -> None:
        """Set what a notebook shows for this result. It is not a field, so comparisons and JSON leave it out."""
        object.__setattr__(self, "_html", html)

    def _repr_html_(self) -> str | None:
        return getattr(self, "_html", None)


def to_json_object(result: Prediction | ImageError) -> dict[str, Any]:
    """Return the JSON object for one image, as `predict --format jsonl` prints it and the server sends it."""
    if isinstance(result, ImageError):
        return {"path": result.source, "error": result.reason}
    fields = asdict(result)
    for optional_key in ("similar", "box", "time", "score", "anomaly"):
        if fields[optional_key] is None:
            del fields[optional_key]
    return fields


def is_notably_higher(on_similar: float | None, cautious: float | None) -> bool:
    """Return whether the two estimates of the accuracy differ enough to show both."""
    return on_similar is not None and cautious is not None and on_similar - cautious >= MIN_NOTABLE_GAP
