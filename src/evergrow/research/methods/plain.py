"""The two methods that add no layers or tokens to the backbone: `none`, and `norms`, which tunes its normalisation.

Their settings and training budgets are in `evergrow.recipes.core_methods`, because their models can predict without
PyTorch. This module has the part that training needs.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.recipes import core_methods
from evergrow.recipes.components import MethodTraits
from evergrow.research.backbones.base import Backbone
from evergrow.research.methods.base import Encoder, Method, Step, TaskContext, Training


class Frozen(core_methods.Frozen, Method):
    """The method `none`, which has no weights and uses the frozen backbone's features."""

    backbone_type = Backbone

    def __init__(self, settings: core_methods.PlainSettings, backbone: Backbone, rng: torch.Generator) -> None:
        super().__init__(settings, backbone, rng)
        self.options = EmbeddingOptions(settings.details, settings.merged_share)

    def feature_width(self, backbone: Backbone) -> int:
        return backbone.embedding_width(self.options)

    def encoder(self, backbone: Backbone) -> Callable[..., Tensor]:
        """Return the backbone's own feature function. Its optional argument `norms` replaces the pretrained norms."""

        def encode(pixels: Tensor, norms: Tensor | None = None) -> Tensor:
            return backbone.encode(pixels, self.options, norms).embeddings

        return encode


class Norms(core_methods.Norms, Frozen):
    """The method `norms`, which trains a copy of the scales and shifts of the backbone's normalisation layers."""

    def __init__(self, settings: core_methods.NormsSettings, backbone: Backbone, rng: torch.Generator) -> None:
        super().__init__(settings, backbone, rng)
        self.norms = nn.Parameter(backbone.norms.clone())

    def encoder(self, backbone: Backbone) -> Encoder:
        return partial(super().encoder(backbone), norms=self.norms)

    def learn_task(self, context: TaskContext) -> None:
        if context.budget:
            readout = context.readout or CosineReadout(torch.tensor(context.class_means))
            context.train(readout, context.budget)

    def start_training(self, backbone: Backbone, settings: core_methods.NormsSettings) -> Training:
        encode = self.encoder(backbone)
        return Training(groups=[([self.norms], 1)], step=lambda pixels: Step(encode(pixels)))


PLAIN_METHODS: dict[str, type[MethodTraits]] = {"none": Frozen, "norms": Norms}


class CosineReadout(nn.Module):
    """A readout whose logits are scaled cosines between the feature and one direction per class.

    The directions start at the class means, so the norms get a useful gradient from the first step.
    """

    LOGIT_SCALE = 16
    RELATIVE_RATE = 0.1
    """How fast the directions turn. Adam's steps have a fixed size, so rows of length 1 / 0.1 turn a tenth as fast."""

    def __init__(self, class_means: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.normalize(class_means, dim=1) / self.RELATIVE_RATE)

    def forward(self, features: Tensor) -> Tensor:
        return self.LOGIT_SCALE * F.normalize(features, dim=1) @ F.normalize(self.weight, dim=1).T
