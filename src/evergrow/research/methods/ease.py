"""EASE: Zhou et al., "Expandable Subspace Ensemble for Pre-Trained Model-Based Class-Incremental Learning", CVPR 2024.

Each task trains a new set of adapters, which is frozen afterwards. An image passes through the backbone once per task,
and its feature is the concatenation of the class tokens, (batch, tasks * width). The paper calls each task's part of
the feature a subspace.

The other half of EASE, its classifier, is in `evergrow.research.heads.subspaces`.
"""

from functools import partial

import torch
from torch import Tensor, nn

from evergrow.recipes.components import Notes, PastTask
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.adapters import AdapterSettings, BottleneckAdapters, ScaledCosineReadout
from evergrow.research.methods.base import Encoder, Method, NewTask, Training


class Ease(Method):
    """One set of adapters per task."""

    settings_type = AdapterSettings
    keyed = False
    widens = True

    def __init__(self, settings: AdapterSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.blocks = vit.depth
        self.width = vit.width
        self.bottleneck = settings.bottleneck
        self.adapters = nn.ModuleList()

    def encoder(self, vit: ViT) -> Encoder:
        def encode(pixels: Tensor) -> Tensor:
            stem = vit.stem(pixels)
            return torch.cat([task_adapters(vit, stem) for task_adapters in self.adapters], dim=1)

        return encode

    def widening(self, vit: ViT) -> tuple[nn.Module, Encoder]:
        earlier_weights = nn.ModuleDict({"adapters": self.adapters[:-1]})
        encode_latest_subspace = partial(self.adapters[-1], vit)
        return earlier_weights, encode_latest_subspace

    def start_training(self, vit: ViT, settings: AdapterSettings) -> Training:
        new_adapters = self.adapters[-1]
        assert isinstance(new_adapters, BottleneckAdapters)
        return new_adapters.start_training(vit, settings)

    def new_readout(self, width: int, classes: int, rng: torch.Generator) -> nn.Module:
        return ScaledCosineReadout(width, classes, rng)

    def add_task(self, task: NewTask, settings: AdapterSettings, rng: torch.Generator) -> Notes:
        self._add_adapters(rng)
        return {}

    def restore_task(self, task: PastTask) -> None:
        self._add_adapters(torch.Generator())

    def _add_adapters(self, rng: torch.Generator) -> None:
        self.adapters.append(BottleneckAdapters(self.blocks, self.width, self.bottleneck, rng))
