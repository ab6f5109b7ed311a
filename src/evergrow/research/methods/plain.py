"""The methods `none` and `norms` in PyTorch. `evergrow.recipes.plain` has their settings."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.recipes import plain
from evergrow.recipes.components import MethodTraits
from evergrow.research.backbones.base import Backbone
from evergrow.research.methods.base import Encoder, Method, Step, TaskContext, Training


class Frozen(plain.Frozen, Method):
    backbone_type = Backbone

    def __init__(self, settings: plain.PlainSettings, backbone: Backbone, rng: torch.Generator) -> None:
        super().__init__(settings, backbone, rng)
        self.details, self.merged_share = settings.details, settings.merged_share

    def feature_width(self, backbone: Backbone) -> int:
        return backbone.detailed_width if self.details else backbone.width

    def encoder(self, backbone: Backbone) -> Callable[..., Tensor]:
        """It also takes `norms`."""
        backbone = backbone.merging(self.merged_share)
        return backbone.detailed_features if self.details else backbone.features


class Norms(plain.Norms, Frozen):
    def __init__(self, settings: plain.NormsSettings, backbone: Backbone, rng: torch.Generator) -> None:
        super().__init__(settings, backbone, rng)
        self.norms = nn.Parameter(backbone.norms.clone())

    def encoder(self, backbone: Backbone) -> Encoder:
        return partial(super().encoder(backbone), norms=self.norms)

    def learn_task(self, lesson: TaskContext) -> None:
        if lesson.budget:
            lesson.train(lesson.readout or CosineReadout(torch.tensor(lesson.class_means)), lesson.budget)

    def start_training(self, backbone: Backbone, settings: plain.NormsSettings) -> Training:
        encode = self.encoder(backbone)
        return Training([([self.norms], 1)], lambda pixels: Step(encode(pixels)))


PLAIN_METHODS: dict[str, type[MethodTraits]] = {"none": Frozen, "norms": Norms}


class CosineReadout(nn.Module):
    """Scaled cosines to a direction for each class. Starting from the class means, it teaches from step one."""

    SCALE, RATE = 16, 0.1

    def __init__(self, means: Tensor) -> None:
        super().__init__()
        # Adam's steps have a fixed size, so longer rows turn more slowly.
        self.weight = nn.Parameter(F.normalize(means, dim=1) / self.RATE)

    def forward(self, features: Tensor) -> Tensor:
        return self.SCALE * F.normalize(features, dim=1) @ F.normalize(self.weight, dim=1).T
