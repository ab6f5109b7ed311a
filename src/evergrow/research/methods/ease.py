"""EASE (Zhou et al., CVPR 2024): each task trains adapters of its own, and a feature is all of theirs side by side.

The head `subspaces` completes it.
"""

from functools import partial

import torch
from torch import Tensor, nn

from evergrow.recipes.registry import Notes, PastTask
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.adapters import AdapterSettings, Bottlenecks, ScaledCosines
from evergrow.research.methods.base import Encoder, Method, NewTask, Training


class Ease(Method):
    settings_type = AdapterSettings
    keyed = False
    widens = True

    def __init__(self, settings: AdapterSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.shape = vit.depth, vit.width, settings.bottleneck
        self.adapters = nn.ModuleList()

    def add_task(self, task: NewTask, settings: AdapterSettings, rng: torch.Generator) -> Notes:
        self.adapters.append(Bottlenecks(*self.shape, rng))
        return {}

    def restore_task(self, task: PastTask) -> None:
        self.adapters.append(Bottlenecks(*self.shape, torch.Generator()))

    def start_training(self, vit: ViT, settings: AdapterSettings) -> Training:
        own = self.adapters[-1]
        assert isinstance(own, Bottlenecks)
        return own.start_training(vit, settings)

    def new_readout(self, width: int, classes: int, rng: torch.Generator) -> nn.Module:
        return ScaledCosines(width, classes, rng)

    def encoder(self, vit: ViT) -> Encoder:
        def encode(pixels: Tensor) -> Tensor:
            stem = vit.stem(pixels)
            return torch.cat([adapters(vit, stem) for adapters in self.adapters], dim=1)

        return encode

    def widening(self, vit: ViT) -> tuple[nn.Module, Encoder]:
        return nn.ModuleDict({"adapters": self.adapters[:-1]}), partial(self.adapters[-1], vit)
