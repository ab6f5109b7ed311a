"""CODA-Prompt (Smith et al., CVPR 2023): each prefix is a sum of components, weighted by attention to the query."""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.recipes.registry import Notes, PastTask
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.base import ChoosingEncoder, Encoder, Method, NewTask, Step, Training
from evergrow.research.methods.prompting import block_count, heaviest_task, query
from evergrow.research.methods.weights import orthogonal_rows
from evergrow.utils.settings import Settings


class CodaSettings(Settings):
    blocks: int | None = Field(None, ge=1)
    """So many blocks get a prefix, from the first. If this is unset, five do, or all of a backbone that has fewer."""
    length: int = Field(4, ge=1, le=256)
    """Each prompted block gets so many prefix rows. The paper counts key and value rows together, as 8."""
    components: int = Field(10, ge=1, le=100)
    """Each task adds so many components in each block."""


class Coda(Method):
    """Each of the three lists has a tensor for each task: (blocks, components, size)."""

    settings_type = CodaSettings

    def __init__(self, settings: CodaSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.settings, self.width = settings, vit.width
        self.blocks = block_count("blocks", settings.blocks, 5, vit.depth)
        self.prompts = nn.ParameterList()
        self.keys = nn.ParameterList()
        self.attention = nn.ParameterList()

    def add_task(self, task: NewTask, settings: CodaSettings, rng: torch.Generator) -> Notes:
        for tasks, size in self._lists():
            earlier = torch.cat([torch.empty(self.blocks, 0, size), *(part.cpu() for part in tasks)], dim=1)
            new = [orthogonal_rows(settings.components, rows, rng) for rows in earlier]
            tasks.append(nn.Parameter(torch.stack(new)))
        return {}

    def restore_task(self, task: PastTask) -> None:
        for tasks, size in self._lists():
            tasks.append(nn.Parameter(torch.zeros(self.blocks, self.settings.components, size)))

    def start_training(self, vit: ViT, settings: CodaSettings) -> Training:
        def step(pixels: Tensor) -> Step:
            return Step(self.encoder(vit)(pixels), keys=self.keys[-1].flatten(0, 1)[None])

        return Training([([tasks[-1] for tasks, _ in self._lists()], 1)], step)

    def encoder(self, vit: ViT) -> Encoder:
        weighing = self._weighing(vit)
        return lambda pixels: weighing(pixels)[0]

    def choosing_encoder(self, vit: ViT) -> ChoosingEncoder:
        weighing = self._weighing(vit)

        def encode(pixels: Tensor) -> tuple[Tensor, Tensor]:
            features, weights = weighing(pixels)
            return features, heaviest_task(weights, [self.settings.components] * len(self.keys))

        return encode

    def _weighing(self, vit: ViT) -> Callable[[Tensor], tuple[Tensor, list[Tensor]]]:
        """Give the function from pixels to the features and to each block's weights, (batch, components)."""
        prompts, keys, attention = (torch.cat(list(tasks), dim=1) for tasks, _ in self._lists())
        keys = F.normalize(keys, dim=2)

        def encode(pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
            stem = vit.stem(pixels)
            queries = query(vit, stem)[:, None]
            weights = [(F.normalize(queries * a, dim=2) * k).sum(2) for a, k in zip(attention, keys, strict=True)]

            def prefix(block: int, _: Tensor) -> Tensor | None:
                if block >= self.blocks:
                    return None
                mixed = vit.product(weights[block], prompts[block])
                return mixed.unflatten(1, (2, self.settings.length, vit.heads, -1)).transpose(2, 3)

            return vit(stem, prefixes=prefix)[:, 0], weights

        return encode

    def _lists(self) -> list[tuple[nn.ParameterList, int]]:
        """Give each list, with the size of one component in it."""
        rows = 2 * self.settings.length
        return [(self.prompts, rows * self.width), (self.keys, self.width), (self.attention, self.width)]
