"""CODA-Prompt: Smith et al., CVPR 2023.

The paper is "CODA-Prompt: COntinual Decomposed Attention-based Prompting for Rehearsal-Free Continual Learning".

Each prompted block has its own components. With D the backbone's width, component m consists of a prompt P[m],
(2 * length, D), a key K[m], (D,), and an attention vector A[m], (D,). The block's prefix for image x is

    Σ_m cos(q(x) ⊙ A[m], K[m]) · P[m]

where q(x) is the class token of the unprompted backbone. The first `length` rows of the sum are attention keys, and the
rest are attention values. The feature is the class token, and there is no extra loss.

Each task adds components that start as unit vectors orthogonal to the earlier ones, which stay frozen. The authors'
released code divides 100 components among the tasks. We add a fixed number per task, so that the number of tasks need
not be known in advance.
"""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.recipes.components import Notes, PastTask
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.base import ChoosingEncoder, Encoder, Method, NewTask, Step, Training
from evergrow.research.methods.prompting import dominant_task, prompted_block_count, query
from evergrow.research.methods.weights import orthogonal_rows
from evergrow.utils.settings import Settings

PUBLISHED_BLOCKS = 5
"""The number of blocks that get a prefix in the paper."""


class CodaSettings(Settings):
    blocks: int | None = Field(None, ge=1)
    """How many of the first blocks get a prefix. The default is five, or all blocks of a shallower backbone."""
    length: int = Field(4, ge=1, le=256)
    """How many keys, and how many values, each prompted block gets. The paper counts both together, as 8."""
    components: int = Field(10, ge=1, le=100)
    """How many components each task adds to each prompted block."""


class Components(NamedTuple):
    """The components of all tasks so far."""

    prompts: Tensor
    """P, flattened to (blocks, components, 2 * length * D)."""
    unit_keys: Tensor
    """K, normalised to unit length, (blocks, components, D)."""
    attention: Tensor
    """A, (blocks, components, D)."""


class Coda(Method):
    """CODA-Prompt's components and forward pass. The module's docstring has the equation."""

    settings_type = CodaSettings
    selects_keys = False

    def __init__(self, settings: CodaSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.settings = settings
        self.width = vit.width
        self.blocks = prompted_block_count("blocks", settings.blocks, PUBLISHED_BLOCKS, vit.depth)
        # Each list has one tensor per task, of shape (blocks, components per task, size).
        self.prompts = nn.ParameterList()
        self.keys = nn.ParameterList()
        self.attention = nn.ParameterList()

    def forward(self, vit: ViT, pixels: Tensor, components: Components) -> tuple[Tensor, list[Tensor]]:
        """Return the features, (batch, D), and for each prompted block the components' weights, (batch, components)."""
        stem = vit.stem(pixels)
        queries = query(vit, stem)[:, None]
        weights_by_block = []
        for attention, unit_keys in zip(components.attention, components.unit_keys, strict=True):
            attended_queries = F.normalize(queries * attention, dim=2)  # (batch, components, D)
            weights_by_block.append((attended_queries * unit_keys).sum(2))

        def prefix_for(block: int, class_token: Tensor) -> Tensor | None:
            if block >= self.blocks:
                return None
            prefix = vit.product(weights_by_block[block], components.prompts[block])
            prefix = prefix.unflatten(1, (2, self.settings.length, vit.heads, -1))
            return prefix.transpose(2, 3)  # (batch, 2, heads, length, D / heads)

        return vit(stem, prefixes=prefix_for)[:, 0], weights_by_block

    def components(self) -> Components:
        """Concatenate the components of all tasks."""
        prompts = torch.cat(list(self.prompts), dim=1)
        keys = torch.cat(list(self.keys), dim=1)
        attention = torch.cat(list(self.attention), dim=1)
        return Components(prompts, F.normalize(keys, dim=2), attention)

    def start_training(self, vit: ViT, settings: CodaSettings) -> Training:
        def step(pixels: Tensor) -> Step:
            features, _ = self(vit, pixels, self.components())
            new_keys = self.keys[-1].flatten(0, 1)  # (blocks * components per task, D)
            return Step(features, keys=new_keys[None])

        trained = [self.prompts[-1], self.keys[-1], self.attention[-1]]
        return Training(groups=[(trained, 1)], step=step)

    def encoder(self, vit: ViT) -> Encoder:
        components = self.components()

        def encode(pixels: Tensor) -> Tensor:
            features, _ = self(vit, pixels, components)
            return features

        return encode

    def choosing_encoder(self, vit: ViT) -> ChoosingEncoder:
        components = self.components()
        component_counts = [task_keys.shape[1] for task_keys in self.keys]

        def encode(pixels: Tensor) -> tuple[Tensor, Tensor]:
            features, weights = self(vit, pixels, components)
            return features, dominant_task(weights, component_counts)

        return encode

    def add_task(self, task: NewTask, settings: CodaSettings, rng: torch.Generator) -> Notes:
        for parameters, size in self._parameter_lists():
            no_rows = torch.empty(self.blocks, 0, size)
            earlier = torch.cat([no_rows, *(parameter.cpu() for parameter in parameters)], dim=1)
            new_rows = [orthogonal_rows(settings.components, block_rows, rng) for block_rows in earlier]
            parameters.append(nn.Parameter(torch.stack(new_rows)))
        return {}

    def restore_task(self, task: PastTask) -> None:
        for parameters, size in self._parameter_lists():
            parameters.append(nn.Parameter(torch.zeros(self.blocks, self.settings.components, size)))

    def _parameter_lists(self) -> list[tuple[nn.ParameterList, int]]:
        """Return the lists of prompts, keys and attention vectors, each with the size of one component's vector."""
        prompt_size = 2 * self.settings.length * self.width
        return [(self.prompts, prompt_size), (self.keys, self.width), (self.attention, self.width)]
