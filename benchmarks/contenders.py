"""What `speed.py` times, but for Avalanche. A job gives the seconds for one batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch.nn import functional as F

from ceiling import best_rate
from evergrow import Classifier
from evergrow.data.sources.opening import open_labelled
from evergrow.encoders.hardware import choose_hardware
from evergrow.model.backbone_loader import BackboneLoader
from evergrow.model.opening import new_model
from evergrow.recipes.recipe import Recipe
from evergrow.research.methods.convprompt import ConvPrompt
from evergrow.utils.reporting import Advance, Progress
from jobs import Jobs, Setup, serve
from plain import plain_features


@dataclass(frozen=True)
class Stopwatch(Progress):
    """Reads the clock after the steps that warm up, and after the last."""

    setup: Any = None
    readings: list[float] = field(default_factory=list)

    @contextmanager
    def stage(self, title: str, total: int, unit: str = "images") -> Iterator[Advance]:
        counts = []

        def advance(count: int) -> None:
            counts.append(count)
            if title.endswith("training") and (len(counts) == self.setup.warm_up or sum(counts) == total):
                self.readings.append(self.setup.now())

        yield advance


def ours(setup: Setup) -> Jobs:
    """The real `learn` and `predict`, from JPEG files. ConvPrompt adds five generators to the frozen others."""
    settings: dict[str, Any] = {"backbone": setup.backbone, "image_size": setup.image_size}
    recipe, earlier = setup.contender, 1
    if recipe == "none":
        recipe, settings["method"] = "l2p", "none"
    elif recipe == "tuned":
        settings, earlier = {"least_error": 0}, 0
    elif recipe == "ranpac":
        settings["head"], earlier = "prototype", 0
    elif recipe == "convprompt":
        settings["similarity"], earlier = "none", setup.generators // 5 - 1
    settings |= {"epochs": 1, "batch_size": setup.batch}
    classifier = Classifier(recipe, device=setup.device, precision=setup.precision, **settings)
    for task in range(earlier):
        classifier.learn(setup.files()[:2], [f"{task}a", f"{task}b"])
    before, data = classifier._loaded, open_labelled(setup.photos)

    def train() -> float:
        classifier._predictor, classifier._progress = before, (watch := Stopwatch(setup=setup))
        classifier.learn(data)
        return (watch.readings[1] - watch.readings[0]) / setup.steps

    def predict() -> float:
        classifier.predict(setup.files()[:4])
        return setup.timed(partial(classifier.predict, setup.files()))

    return {"train": train, "predict": predict}


def plain(setup: Setup) -> Jobs:
    """On pixels that are ready: it does no decoding or augmentation."""
    hardware = choose_hardware(setup.device, "float32")
    recipe = Recipe.open("convprompt").changed({"backbone": setup.backbone})
    model = new_model(recipe, BackboneLoader(recipe.model, hardware, Progress()))
    method, rng = model.learner.method.requires_grad_(), torch.Generator().manual_seed(0)
    assert isinstance(method, ConvPrompt)
    for _ in range(setup.generators // 5):
        method.cpu().add_generators(5, rng)
    method.to(hardware.device).generators[:-1].requires_grad_(False)
    readout = method.new_readout(model.learner.width, 2, rng).to(hardware.device)
    trained = [parameter for parameter in (*method.parameters(), *readout.parameters()) if parameter.requires_grad]
    optimiser = torch.optim.Adam(trained)
    pixels = torch.rand(setup.batch, 3, 224, 224, device=hardware.device)
    labels = torch.arange(setup.batch, device=hardware.device) % 2

    def step(images: int) -> None:
        optimiser.zero_grad()
        F.cross_entropy(
            readout(plain_features(method, model.backbone.extractor.backbone, pixels[:images])), labels[:images]
        ).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimiser.step()

    step(1)
    return {"train": partial(setup.timed, partial(step, setup.batch))}


def stock(setup: Setup) -> Jobs:
    """transformers' ViT in float32 with no prompts, from files to features."""
    from transformers import AutoImageProcessor, AutoModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    processor, model = AutoImageProcessor.from_pretrained(setup.backbone), AutoModel.from_pretrained(setup.backbone)
    model.to(setup.device, torch.float32).eval()

    @torch.inference_mode()
    def features() -> object:
        inputs = processor([Image.open(file).convert("RGB") for file in setup.files()], return_tensors="pt")
        return model(**inputs.to(setup.device)).last_hidden_state[:, 0].cpu()

    features()
    return {"predict": partial(setup.timed, features)}


def products(setup: Setup) -> Jobs:
    return {"rate": partial(best_rate, setup, choose_hardware(setup.device, setup.precision))}


if __name__ == "__main__":
    serve(lambda setup: {"plain": plain, "stock": stock, "products": products}.get(setup.contender, ours)(setup))
