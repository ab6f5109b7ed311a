"""The method of the recipe `default`: the backbone's normalisation layers adapt, and nothing else does.

A task trains them where the features fail on its photos, and as far as it is a large share of all images so far.
Training moves the features of earlier classes too, whose images are gone. So it measures how the task's own images
moved, and the head moves its statistics likewise.
"""

from functools import partial

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.backbones.base import Backbone
from evergrow.data.labelled import LabelledImages, most_per_class
from evergrow.heads.drift import Drift
from evergrow.methods.base import Encoder, Lesson, PlainMethod, PlainSettings, Step, Training, TrainingBudget

ANCHORS = 1000
"""So many of a task's images are measured before training."""
LEAST_MISTAKES, LEAST_PHOTOS = 10, 10
"""With fewer mistakes, or fewer photos a class, a failure shows too little to train on."""


class NormsSettings(PlainSettings):
    per_task = frozenset({"least_share", "least_error", "most_views"})

    least_share: float = Field(0.18, ge=0, le=1)
    """A task with a smaller share of all images so far takes no step, and so leaves earlier classes as they are."""
    least_error: float = Field(0, ge=0, le=1)
    """A task takes no step if less than this share of its photos is wrong when each is left out. 0 always trains."""
    most_views: PositiveInt = 4500
    """A task's training sees at most so many images, repeats included. That bounds its time."""


class Norms(PlainMethod):
    settings_type = NormsSettings

    def __init__(self, settings: NormsSettings, backbone: Backbone, rng: torch.Generator) -> None:
        super().__init__(settings, backbone, rng)
        self.norms = nn.Parameter(backbone.norms.clone())

    def encoder(self, backbone: Backbone) -> Encoder:
        return partial(backbone.detailed_features if self.details else backbone.features, norms=self.norms)

    @classmethod
    def training_budget(cls, settings: NormsSettings, classes: int, share: float) -> TrainingBudget | None:
        return TrainingBudget(share, settings.most_views) if classes > 1 and share >= settings.least_share else None

    def learn_task(self, lesson: Lesson) -> Drift | None:
        if not lesson.budget:
            return None
        images = lesson.images
        anchors = images.thinned(most_per_class(images.counts(), ANCHORS))
        if lesson.settings.least_error and not _fails(lesson, anchors):
            return None
        before = lesson.features(anchors)
        lesson.train(lesson.readout or CosineReadout(before.means()), lesson.budget)
        if lesson.number == 1:
            return None
        after = lesson.features(images).features[torch.tensor(np.isin(images.rows, anchors.rows))]
        return Drift.between(before.features, after)

    def start_training(self, backbone: Backbone, settings: NormsSettings) -> Training:
        encode = self.encoder(backbone)
        return Training([([self.norms], 1)], lambda pixels: Step(encode(pixels)))


def _fails(lesson: Lesson, anchors: LabelledImages) -> bool:
    if len(lesson.images) < LEAST_PHOTOS * len(anchors.classes):
        return False
    mistakes = lesson.mistakes(anchors)
    return mistakes is None or mistakes >= max(LEAST_MISTAKES, lesson.settings.least_error * len(anchors))


class CosineReadout(nn.Module):
    """Scaled cosines to a direction for each class. Starting from the class means, it teaches from step one."""

    SCALE, RATE = 16, 0.1

    def __init__(self, means: Tensor) -> None:
        super().__init__()
        # Adam's steps have a fixed size, so longer rows turn more slowly.
        self.weight = nn.Parameter(F.normalize(means, dim=1) / self.RATE)

    def forward(self, features: Tensor) -> Tensor:
        return self.SCALE * F.normalize(features, dim=1) @ F.normalize(self.weight, dim=1).T
