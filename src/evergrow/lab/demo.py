"""The demo: a short run on a sample of Fashion-MNIST, whose licence and credit lie beside it."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from evergrow.classifier import Classifier
from evergrow.data.labelled import LabelledImages
from evergrow.errors import ModelError
from evergrow.lab.data_sets import Splits
from evergrow.lab.metrics import Metrics
from evergrow.lab.protocols import Protocol, ProtocolImages
from evergrow.lab.runner import Journal, Observer, run
from evergrow.model.model import Model
from evergrow.model.recipe import Recipe
from evergrow.results import Prediction
from evergrow.storage.folder import ModelFolder
from evergrow.training.hardware import choose_hardware
from evergrow.utils.progress import Progress

log = logging.getLogger(__name__)

PROTOCOL = Protocol("demo", tasks=3, settings={"backbone": "facebook/dinov2-small", "image_size": 84, "epochs": 3})


@dataclass(frozen=True)
class Demo:
    metrics: Metrics
    path: Path
    examples: list[tuple[str, Prediction]]
    """The saved model says this of each class's first test image."""


def run_demo(out: Path | None, settings: Mapping[str, Any], observe: Observer, device: str, precision: str) -> Demo:
    if out:
        ModelFolder(out).check_destination()
        if ModelFolder(out).holds_model():
            raise ModelError(f"{out} holds a model already. Give --out a new folder.")
    sample = open_sample()
    recipe, progress = Recipe.open("default").changed({**PROTOCOL.settings, **settings}), Progress(shown=True)
    model = Model.new(recipe, choose_hardware(device, precision), progress)
    log.info("Learning ten kinds of clothing from a sample of Fashion-MNIST. Each task sees only its own images.")
    model, metrics = run(model, sample.sequence(), observe, Journal(), progress)
    path = out or Path(tempfile.mkdtemp(prefix="evergrow-demo-"))
    model.save(path)
    firsts = sample.test.select(per_class=1)
    opened = Classifier.load(path, device=device, precision=precision, progress=True)
    predictions = opened.predict([np.asarray(firsts[row]) for row in range(len(firsts))])
    return Demo(metrics, path, list(zip(firsts.classes, predictions, strict=True)))


def open_sample() -> ProtocolImages:
    with files(__package__).joinpath("fashion_mnist/sample.npz").open("rb") as file, np.load(file) as sample:
        train, test = (
            LabelledImages.of("The sample", sample["classes"], sample[f"{part}_labels"], sample[part].__getitem__)
            for part in ("train", "test")
        )
    return ProtocolImages.of(PROTOCOL, Splits(train, test))
