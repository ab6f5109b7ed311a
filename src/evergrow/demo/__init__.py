"""The demo: a short run on a sample of Fashion-MNIST, whose licence and credit lie beside it."""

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
from evergrow.results import Prediction
from evergrow.storage.repository import Repository

log = logging.getLogger(__name__)

SETTINGS: dict[str, Any] = {"backbone": "facebook/dinov2-small", "image_size": 84}
TASKS = slice(4), slice(4, 7), slice(7, None)


@dataclass(frozen=True)
class Demo:
    accuracy: float
    path: Path
    examples: list[tuple[str, Prediction]]
    """The saved model says this of each class's first test image."""


def run_demo(out: Path | None, settings: dict[str, Any], device: str, precision: str) -> Demo:
    if out:
        Repository(out).require_unused()
    train, test = open_sample()
    model = Classifier(device=device, precision=precision, progress=True, **(SETTINGS | settings))
    log.info("Learning ten kinds of clothing from a sample of Fashion-MNIST. Each task sees only its own images.")
    for classes in (train.classes[task] for task in TASKS):
        result = model.learn(train, classes=classes).evaluate(test)
        *earlier, latest = (f"{100 * (accuracy or 0):.1f} %" for accuracy in result.per_task)
        still = f", and still on {earlier[0]} of the first task's" if earlier else ""
        log.info("Learned %s. It is right on %s of their test images%s.", first_few(classes), latest, still)
    model.save(path := out or Path(tempfile.mkdtemp(prefix="evergrow-demo-")))
    firsts = test.select(per_class=1)
    opened = Classifier.load(path, device=device, precision=precision, progress=True)
    predictions = opened.predict([np.asarray(firsts[row]) for row in range(len(firsts))])
    return Demo(result.accuracy, path, list(zip(firsts.classes, predictions, strict=True)))


def open_sample() -> list[LabelledImages]:
    """Give the training images and the test images."""
    with files(__package__).joinpath("fashion_mnist/sample.npz").open("rb") as file, np.load(file) as sample:
        return [
            LabelledImages.of("The sample", sample["classes"], sample[f"{part}_labels"], sample[part].__getitem__)
            for part in ("train", "test")
        ]
