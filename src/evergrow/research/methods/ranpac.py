"""RanPAC: McDonnell et al., "Random Projections and Pre-trained Models for Continual Learning", NeurIPS 2023.

This module is RanPAC's first phase, in which adapters are trained on the first task and then frozen. The second phase,
a ridge regression on random projections of the features, is the head `projected`.
"""

from functools import partial

import torch
from torch import nn

from evergrow.recipes.settings import TrainingBudget
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.adapters import AdapterSettings, BottleneckAdapters, ScaledCosineReadout
from evergrow.research.methods.base import Encoder, Method, Training


class RanPAC(Method):
    """One set of adapters that all tasks share."""

    settings_type = AdapterSettings
    keyed = False
    is_shared = True

    def __init__(self, settings: AdapterSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.adapters = BottleneckAdapters(vit.depth, vit.width, settings.bottleneck, rng)

    def encoder(self, vit: ViT) -> Encoder:
        return partial(self.adapters, vit)

    @classmethod
    def training_budget(cls, settings: AdapterSettings, classes: int, share: float) -> TrainingBudget | None:
        """Train only on the first task, and only if it has at least two classes to tell apart."""
        is_first_task = share == 1  # the task holds all images so far
        if is_first_task and classes > 1:
            return TrainingBudget()
        return None

    def start_training(self, vit: ViT, settings: AdapterSettings) -> Training:
        return self.adapters.start_training(vit, settings)

    def new_readout(self, width: int, classes: int, rng: torch.Generator) -> nn.Module:
        return ScaledCosineReadout(width, classes, rng)
