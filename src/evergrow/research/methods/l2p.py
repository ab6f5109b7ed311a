"""L2P (Wang et al., CVPR 2022): each image takes a few prompts from one pool, as extra tokens."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.errors import SettingsError
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.base import ChoosingEncoder, Encoder, Method, Step, Training
from evergrow.research.methods.prompting import cosines, query
from evergrow.research.methods.selection import SelectionSettings, select
from evergrow.research.methods.weights import uniform


class L2PSettings(SelectionSettings):
    per_task = frozenset({"key_pull"})

    pool_size: int = Field(10, ge=1, le=1000)
    """This is the paper's M, the prompts in the pool."""
    length: int = Field(5, ge=1, le=256)
    """This is the paper's L: tokens in a prompt."""
    selected: int = Field(5, ge=1, le=100)
    """This is the paper's N: prompts that an image takes."""
    key_pull: NonNegativeFloat = 0.1
    """This is how strongly the selected keys are drawn to the image's query."""
    prompt_start: Literal["auto", "uniform", "patches"] = "auto"
    """Prompts start uniform in ±1, as published, or as patches of noise.

    `auto` takes patches on DINOv2, whose own tokens are a tenth of that size, and whose features do not survive tokens
    that look like no patch.
    """


class L2P(Method):
    settings_type = L2PSettings
    scale: Tensor
    """A token is its prompt times this, so the rate suits the size of the backbone's own tokens."""

    def __init__(self, settings: L2PSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        if settings.selected > settings.pool_size:
            raise SettingsError(f"selected cannot be {settings.selected}: pool_size is only {settings.pool_size}.")
        self.settings = settings
        self.prompts = uniform(settings.pool_size, settings.length, vit.width, bound=1, rng=rng)
        self.keys = uniform(settings.pool_size, vit.width, bound=1, rng=rng)
        self.register_buffer("scale", torch.ones(1))
        if settings.prompt_start == "patches" or (settings.prompt_start == "auto" and vit.family == "dinov2"):
            self._start_as_patches(vit, rng)

    def start_training(self, vit: ViT, settings: L2PSettings) -> Training:
        def step(pixels: Tensor) -> Step:
            features, chosen, scores = self._pass(vit, pixels)
            pull = scores.gather(1, chosen).sum(1).mean()
            return Step(features, -settings.key_pull * pull, F.embedding(chosen, self.keys))

        return Training([([self.prompts, self.keys], 1)], step)

    def encoder(self, vit: ViT) -> Encoder:
        return lambda pixels: self._pass(vit, pixels)[0]

    def needs_whole_batches(self) -> bool:
        return self.settings.batch_vote

    def choosing_encoder(self, vit: ViT) -> ChoosingEncoder:
        def encode(pixels: Tensor) -> tuple[Tensor, Tensor]:
            features, chosen, _ = self._pass(vit, pixels)
            return features, chosen[:, 0]

        return encode

    def prompt_tasks(self, choices: Tensor, tasks: Tensor) -> Tensor:
        """All tasks share the pool, so a prompt counts as that task's whose images took it first most often."""
        votes = F.one_hot(choices).T @ F.one_hot(tasks)  # (prompts, tasks)
        return votes.argmax(1)[choices]

    def _start_as_patches(self, vit: ViT, rng: torch.Generator) -> None:
        """Each token is what a patch of faint noise, at a random place in the image, is embedded as."""
        weight, bias, positions = (t.float().cpu() for t in (vit.embedding.weight, vit.embedding.bias, vit.positions))
        shape = self.prompts.shape[:2]
        patches = F.linear(0.3 * torch.randn(*shape, weight.shape[1], generator=rng), weight, bias)
        offsets = positions[torch.randint(1, len(positions), shape, generator=rng)]
        self.scale *= weight.square().sum(1).mean().sqrt()  # of a token, for pixels of unit variance
        self.prompts = nn.Parameter((patches + offsets - positions[0]) / self.scale)

    def _pass(self, vit: ViT, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Give the features, the prompts that each image chose, and its cosine to every key."""
        stem = vit.stem(pixels)
        scores = cosines(query(vit, stem), self.keys)
        chosen = select(scores, self.settings.selected, self.settings.batch_vote)
        # Unlike indexing, an embedding sums its gradient in the same order on every run.
        tokens = F.embedding(chosen, self.prompts.flatten(1)).unflatten(2, (-1, vit.width)).flatten(1, 2)
        return vit(stem, prompts=self.scale * tokens)[:, 1:].mean(1), chosen, scores
