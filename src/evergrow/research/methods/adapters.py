"""The bottleneck adapters that RanPAC and EASE share, and the way that both methods train them.

The adapters are those of AdaptFormer (Chen et al., NeurIPS 2022). Each runs in parallel with a block's MLP. With x the
residual stream after attention, it adds this to the block's output:

    0.1 · (ReLU(x · down + down_bias) · up + up_bias)

The released code of both methods applies dropout inside the adapter. We leave it out, so that the result is the same
with micro-batches, with several processes, and after resuming.
"""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.research.backbones.vit import Stem, ViT
from evergrow.research.methods.base import Optimiser, Step, Training
from evergrow.research.methods.weights import uniform
from evergrow.utils.settings import Settings

ADAPTER_SCALE = 0.1
"""The factor on an adapter's output."""


class AdapterSettings(Settings):
    per_task = frozenset({"optimiser", "weight_decay"})

    bottleneck: int = Field(64, ge=1, le=1024)
    """The width of an adapter's hidden layer."""
    optimiser: Literal["sgd", "adam"] = "sgd"
    weight_decay: NonNegativeFloat = 0.0005


class BottleneckAdapters(nn.Module):
    """One adapter per block. `up` starts at zero, so new adapters leave the backbone's output unchanged."""

    def __init__(self, blocks: int, width: int, bottleneck: int, rng: torch.Generator) -> None:
        super().__init__()
        self.down = uniform(blocks, width, bottleneck, bound=width**-0.5, rng=rng)
        self.down_bias = nn.Parameter(torch.zeros(blocks, bottleneck))
        self.up = nn.Parameter(torch.zeros(blocks, bottleneck, width))
        self.up_bias = nn.Parameter(torch.zeros(blocks, width))

    def forward(self, vit: ViT, images: Tensor | Stem) -> Tensor:
        """Run the backbone with these adapters, and return its class token, (batch, width)."""
        down = self.down.unbind()
        down_bias = self.down_bias.unbind()
        up = (ADAPTER_SCALE * self.up).unbind()
        up_bias = (ADAPTER_SCALE * self.up_bias).unbind()

        def adapt(block: int, site: str, tokens: Tensor) -> Tensor | None:
            if site != "mlp":
                return None
            hidden = F.relu(vit.product(tokens, down[block]) + down_bias[block])
            return vit.product(hidden, up[block]) + up_bias[block]

        return vit(images, adapters=adapt)[:, 0]

    def start_training(self, vit: ViT, settings: AdapterSettings) -> Training:
        def step(pixels: Tensor) -> Step:
            return Step(self(vit, pixels))

        groups = [(list(self.parameters()), 1.0)]
        return Training(groups, step, optimiser=Optimiser(settings.optimiser, settings.weight_decay))


class ScaledCosineReadout(nn.Module):
    """A readout whose logits are the cosines to one learned direction per class, times a learned scale."""

    def __init__(self, width: int, classes: int, rng: torch.Generator) -> None:
        super().__init__()
        self.weight = uniform(classes, width, bound=width**-0.5, rng=rng)
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(features, dim=1) @ F.normalize(self.weight, dim=1).T
