"""The contenders that `speed.py` starts as workers: evergrow's methods, two baselines, and bare matrix products."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch.nn import functional as F

from ceiling import best_flop_rate
from evergrow import Classifier
from evergrow.data.sources.opening import open_labelled
from evergrow.encoders.hardware import choose_hardware
from evergrow.model.backbone_loader import BackboneLoader
from evergrow.model.opening import new_model
from evergrow.recipes.recipe import Recipe
from evergrow.research.methods.convprompt import ConvPrompt
from evergrow.utils.reporting import Advance, Progress
from plain_convprompt import plain_features
from workers import Jobs, Setup, serve

GENERATORS_PER_TASK = 5
"""What ConvPrompt adds for each task if it does not compare tasks."""


@dataclass(frozen=True, kw_only=True)
class Stopwatch(Progress):
    """Takes the place of the progress bar, to read the clock after the warm-up steps and after the last step."""

    setup: Setup
    readings: list[float] = field(default_factory=list)

    @contextmanager
    def stage(self, title: str, total: int, unit: str = "images") -> Iterator[Advance]:
        batch_sizes = []

        def advance(count: int) -> None:
            batch_sizes.append(count)
            is_warmed_up = len(batch_sizes) == self.setup.warm_up_steps
            is_finished = sum(batch_sizes) == total
            if title.endswith("training") and (is_warmed_up or is_finished):
                self.readings.append(self.setup.now())

        yield advance


def evergrow_method(setup: Setup) -> Jobs:
    """Time the real `learn` and `predict`, starting from JPEG files.

    Most methods are timed on their second task. ConvPrompt is timed on the task that brings it to `setup.generators`.
    """
    recipe = setup.contender
    settings: dict[str, Any] = {"backbone": setup.backbone, "image_size": setup.image_size}
    earlier_tasks = 1
    match setup.contender:
        case "none":  # trains only a linear head
            recipe = "l2p"
            settings["method"] = "none"
        case "tuned":  # keeps its own backbone, and is made to train whatever its error rate
            settings = {"least_error": 0}
            earlier_tasks = 0
        case "ranpac":  # trains only on its first task
            settings["head"] = "prototype"
            earlier_tasks = 0
        case "convprompt":
            settings["similarity"] = "none"
            earlier_tasks = setup.generators // GENERATORS_PER_TASK - 1
    settings |= {"epochs": 1, "batch_size": setup.batch}

    stopwatch = Stopwatch(setup=setup)
    classifier = Classifier(recipe, device=setup.device, precision=setup.precision, progress=stopwatch, **settings)
    files = setup.batch_files()
    for task in range(earlier_tasks):
        classifier.learn(files[:2], [f"{task}a", f"{task}b"])
    model_before_task = classifier._loaded
    images = open_labelled(setup.photos)

    def train() -> float:
        classifier._predictor = model_before_task  # so that every round learns the same task
        stopwatch.readings.clear()
        classifier.learn(images)
        started, finished = stopwatch.readings
        return (finished - started) / setup.steps

    def predict() -> float:
        classifier.predict(files[:4])  # the first prediction after training builds the encoder
        return setup.time(partial(classifier.predict, files))

    return {"train": train, "predict": predict}


def plain_convprompt(setup: Setup) -> Jobs:
    """Time a training step of plain_convprompt.py in float32. It gets ready pixels, with no decoding or cropping."""
    hardware = choose_hardware(setup.device, "float32")
    recipe = Recipe.open("convprompt").with_settings({"backbone": setup.backbone})
    model = new_model(recipe, BackboneLoader(recipe, hardware, Progress()))
    vit = model.backbone.extractor.backbone
    method = model.learner.method
    assert isinstance(method, ConvPrompt)

    rng = torch.Generator().manual_seed(0)
    method.requires_grad_().cpu()
    for _ in range(setup.generators // GENERATORS_PER_TASK):
        method.add_generators(GENERATORS_PER_TASK, rng)
    method.to(hardware.device)
    method.generators[:-1].requires_grad_(False)  # only the latest task's generators are trained
    readout = method.new_readout(model.learner.width, 2, rng).to(hardware.device)
    trained = [parameter for parameter in (*method.parameters(), *readout.parameters()) if parameter.requires_grad]
    optimiser = torch.optim.Adam(trained)
    pixels = torch.rand(setup.batch, 3, 224, 224, device=hardware.device)
    labels = torch.arange(setup.batch, device=hardware.device) % 2

    def step(image_count: int) -> None:
        optimiser.zero_grad()
        logits = readout(plain_features(method, vit, pixels[:image_count]))
        F.cross_entropy(logits, labels[:image_count]).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimiser.step()

    step(1)  # to warm up
    return {"train": partial(setup.time, partial(step, setup.batch))}


def stock_transformers(setup: Setup) -> Jobs:
    """Time transformers' ViT in float32 and without prompts, from JPEG files to features."""
    from transformers import AutoImageProcessor, AutoModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    processor = AutoImageProcessor.from_pretrained(setup.backbone)
    model = AutoModel.from_pretrained(setup.backbone).to(setup.device, torch.float32).eval()

    @torch.inference_mode()
    def compute_features() -> object:
        images = [Image.open(file).convert("RGB") for file in setup.batch_files()]
        inputs = processor(images, return_tensors="pt").to(setup.device)
        return model(**inputs).last_hidden_state[:, 0].cpu()

    compute_features()  # to warm up
    return {"predict": partial(setup.time, compute_features)}


def matrix_products(setup: Setup) -> Jobs:
    return {"rate": partial(best_flop_rate, setup, choose_hardware(setup.device, setup.precision))}


def prepare_jobs(setup: Setup) -> Jobs:
    others = {"plain": plain_convprompt, "stock": stock_transformers, "products": matrix_products}
    return others.get(setup.contender, evergrow_method)(setup)


if __name__ == "__main__":
    serve(prepare_jobs)
