"""The demo, which learns a small sample of Fashion-MNIST in three tasks. The sample's licence is in its folder."""

import logging
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from evergrow.classifier import Classifier
from evergrow.data.labelled import LabelledImages
from evergrow.errors import first_few
from evergrow.results import Evaluation, Prediction
from evergrow.storage.repository import Repository

log = logging.getLogger(__name__)

SETTINGS: dict[str, Any] = {"backbone": "facebook/dinov2-small", "image_size": 84}
"""A small backbone at a low resolution, so that the demo downloads and runs quickly."""

TASKS = (slice(0, 4), slice(4, 7), slice(7, 10))
"""The classes of each task, as slices of the sample's ten classes."""


@dataclass(frozen=True)
class DemoResult:
    """What `evergrow demo` prints at the end.

    Attributes:
        accuracy: The accuracy on the test images of all classes, after the last task.
        path: The folder in which the model was saved.
        predictions: For each class, the saved model's prediction for its first test image.
    """

    accuracy: float
    path: Path
    predictions: dict[str, Prediction]


def run_demo(out: Path | None, settings: dict[str, Any], device: str, precision: str) -> DemoResult:
    """Learn the sample task by task, save the model to `out` or a temporary folder, load it again and predict."""
    if out:
        Repository(out).require_unused()  # refuse now, and not after the download and the learning
    train, test = open_sample()
    classifier = Classifier(device=device, precision=precision, progress=True, **(SETTINGS | settings))

    log.info("Learning ten kinds of clothing from a sample of Fashion-MNIST. Each task sees only its own images.")
    for number, task in enumerate(TASKS, start=1):
        classes = train.classes[task]
        classifier.learn(train, classes=classes)
        evaluation = classifier.evaluate(test)
        log.info("Task %d: learned %s. %s", number, first_few(classes), _describe_accuracy(evaluation))

    path = out or Path(tempfile.mkdtemp(prefix="evergrow-demo-"))
    classifier.save(path)

    reloaded = Classifier.load(path, device=device, precision=precision, progress=True)
    one_per_class = test.select(per_class=1)
    images = [np.asarray(one_per_class[row]) for row in range(len(one_per_class))]
    predictions = dict(zip(one_per_class.classes, reloaded.predict(images), strict=True))
    return DemoResult(evaluation.accuracy, path, predictions)


def _describe_accuracy(evaluation: Evaluation) -> str:
    """Report the latest task's accuracy. Add the first task's too, which shows how much the model has forgotten."""
    percentages = [f"{100 * (accuracy or 0):.1f} %" for accuracy in evaluation.per_task]
    if len(percentages) == 1:
        return f"Test accuracy: {percentages[0]}."
    return f"Test accuracy: {percentages[-1]} on these classes, and {percentages[0]} on those of task 1."


def open_sample() -> tuple[LabelledImages, LabelledImages]:
    """Return the training images and the test images."""
    with files(__package__).joinpath("fashion_mnist/sample.npz").open("rb") as file, np.load(file) as sample:

        def open_split(split: str) -> LabelledImages:
            images = sample[split]
            labels = sample[f"{split}_labels"]
            return LabelledImages.of("The sample", sample["classes"], labels, lambda row: images[row])

        return open_split("train"), open_split("test")
