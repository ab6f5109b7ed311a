"""No prompts: the backbone's LayerNorms adapt, in each task as far as it is a large share of all images so far."""

import torch
from pydantic import Field, PositiveInt
from torch import nn

from evergrow.backbone.vit import ViT
from evergrow.methods.base import Effort, Encoder, Method, Step, Training
from evergrow.settings import Settings


class NormsSettings(Settings):
    per_task = frozenset({"least_share", "most_views"})

    least_share: float = Field(0.18, ge=0, le=1)
    """A task with a smaller share of all images so far takes no step, and so leaves earlier classes as they are."""
    most_views: PositiveInt = 4500
    """The most images that a task's training sees, repeats included. It bounds the time."""


class Norms(Method):
    settings_type = NormsSettings
    keyed = False
    grows = True
    anchored = True

    def __init__(self, settings: NormsSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.norms = nn.Parameter(vit.norms.clone())

    @classmethod
    def effort(cls, settings: NormsSettings, classes: int, share: float) -> Effort | None:
        return Effort(share, settings.most_views) if classes > 1 and share >= settings.least_share else None

    def start_training(self, vit: ViT, settings: NormsSettings) -> Training:
        encode = self.encoder(vit)
        return Training([([self.norms], 1)], lambda pixels: Step(encode(pixels)))

    def encoder(self, vit: ViT) -> Encoder:
        return lambda pixels: vit(pixels, norms=self.norms)[:, 0]
