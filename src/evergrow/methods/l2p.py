"""L2P (Wang et al., CVPR 2022): each image takes a few prompts from one pool, as extra tokens."""

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbone.vit import ViT
from evergrow.errors import SettingsError
from evergrow.methods.base import Encoder, Method, Step, Training, cosines, query
from evergrow.methods.selection import SelectionSettings, select
from evergrow.weights import uniform


class L2PSettings(SelectionSettings):
    per_task = frozenset({"key_pull"})

    pool_size: int = Field(10, ge=1, le=1000)
    """The paper's M."""
    length: int = Field(5, ge=1, le=256)
    """The paper's L: tokens in a prompt."""
    selected: int = Field(5, ge=1, le=100)
    """The paper's N: prompts that an image takes."""
    key_pull: NonNegativeFloat = 0.1
    """How strongly the selected keys are drawn to the image's query."""


class L2P(Method):
    settings_type = L2PSettings

    def __init__(self, settings: L2PSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        if settings.selected > settings.pool_size:
            raise SettingsError(f"selected cannot be {settings.selected}: pool_size is only {settings.pool_size}.")
        self.settings = settings
        self.prompts = uniform(settings.pool_size, settings.length, vit.width, bound=1, rng=rng)
        self.keys = uniform(settings.pool_size, vit.width, bound=1, rng=rng)

    def start_training(self, vit: ViT, settings: L2PSettings) -> Training:
        def step(pixels: Tensor) -> Step:
            features, chosen, scores = self._pass(vit, pixels)
            pull = scores.gather(1, chosen).sum(1).mean()
            return Step(features, -settings.key_pull * pull, F.embedding(chosen, self.keys))

        return Training([([self.prompts, self.keys], 1)], step)

    def encoder(self, vit: ViT) -> Encoder:
        return lambda pixels: self._pass(vit, pixels)[0]

    def _pass(self, vit: ViT, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features, the prompts that each image chose, and its cosine to every key."""
        stem = vit.stem(pixels)
        scores = cosines(query(vit, stem), self.keys)
        chosen = select(scores, self.settings.selected, self.settings.batch_vote)
        # Unlike indexing, an embedding sums its gradient in the same order on every run.
        tokens = F.embedding(chosen, self.prompts.flatten(1)).view(len(pixels), -1, vit.width)
        return vit(stem, prompts=tokens)[:, 1:].mean(1), chosen, scores
