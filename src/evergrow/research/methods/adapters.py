"""What RanPAC and EASE share: AdaptFormer's adapters (Chen et al., NeurIPS 2022), and how those two train them."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.research.backbones.vit import Stem, ViT
from evergrow.research.methods.base import Optimiser, Step, Training
from evergrow.research.methods.weights import uniform
from evergrow.utils.settings import Settings

SCALE = 0.1


class AdapterSettings(Settings):
    per_task = frozenset({"optimiser", "weight_decay"})

    bottleneck: int = Field(64, ge=1, le=1024)
    """An adapter narrows the tokens to this width."""
    optimiser: Literal["sgd", "adam"] = "sgd"
    weight_decay: NonNegativeFloat = 0.0005


class Bottlenecks(nn.Module):
    """An adapter beside each block's MLP. They start by adding nothing."""

    def __init__(self, blocks: int, width: int, bottleneck: int, rng: torch.Generator) -> None:
        super().__init__()
        self.down = uniform(blocks, width, bottleneck, bound=width**-0.5, rng=rng)
        self.down_bias = nn.Parameter(torch.zeros(blocks, bottleneck))
        self.up = nn.Parameter(torch.zeros(blocks, bottleneck, width))
        self.up_bias = nn.Parameter(torch.zeros(blocks, width))

    def forward(self, vit: ViT, images: Tensor | Stem) -> Tensor:
        """Give the class token of the backbone with these adapters."""
        down, down_bias = self.down.unbind(), self.down_bias.unbind()
        up, up_bias = (SCALE * self.up).unbind(), (SCALE * self.up_bias).unbind()

        def adapt(block: int, site: str, tokens: Tensor) -> Tensor | None:
            if site != "mlp":
                return None
            return vit.product((vit.product(tokens, down[block]) + down_bias[block]).relu(), up[block]) + up_bias[block]

        return vit(images, adapters=adapt)[:, 0]

    def start_training(self, vit: ViT, settings: AdapterSettings, frozen: bool = False) -> Training:
        groups = [] if frozen else [(list(self.parameters()), 1.0)]
        optimiser = Optimiser(settings.optimiser, settings.weight_decay)
        return Training(groups, lambda pixels: Step(self(vit, pixels)), optimiser=optimiser)


class ScaledCosines(nn.Module):
    """A readout of cosines to a direction for each class, times one learned scale that starts at 1."""

    def __init__(self, width: int, classes: int, rng: torch.Generator) -> None:
        super().__init__()
        self.weight = uniform(classes, width, bound=width**-0.5, rng=rng)
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(features, dim=1) @ F.normalize(self.weight, dim=1).T
