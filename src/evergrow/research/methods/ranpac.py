"""RanPAC's first phase (McDonnell et al., NeurIPS 2023): adapters learn the first task, and then stay as they are.

Its second phase is the head `projected`.
"""

from functools import partial

import torch
from torch import nn

from evergrow.recipes.registry import Notes, TrainingBudget
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.adapters import AdapterSettings, Bottlenecks, ScaledCosines
from evergrow.research.methods.base import Encoder, Method, NewTask, Training


class RanPAC(Method):
    settings_type = AdapterSettings
    keyed, is_shared = False, True

    def __init__(self, settings: AdapterSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.adapters = Bottlenecks(vit.depth, vit.width, settings.bottleneck, rng)

    def encoder(self, vit: ViT) -> Encoder:
        return partial(self.adapters, vit)

    @classmethod
    def training_budget(cls, settings: AdapterSettings, classes: int, share: float) -> TrainingBudget | None:
        return TrainingBudget() if classes > 1 and share == 1 else None

    def add_task(self, task: NewTask, settings: AdapterSettings, rng: torch.Generator) -> Notes:
        self._frozen = bool(task.earlier)  # a head with readouts has every task trained
        return {}

    def start_training(self, vit: ViT, settings: AdapterSettings) -> Training:
        return self.adapters.start_training(vit, settings, self._frozen)

    def new_readout(self, width: int, classes: int, rng: torch.Generator) -> nn.Module:
        return ScaledCosines(width, classes, rng)
