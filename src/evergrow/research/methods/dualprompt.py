"""DualPrompt (Wang et al., ECCV 2022): a general prefix for all tasks, then one expert prefix for each."""

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from evergrow.recipes.registry import Notes, PastTask
from evergrow.research.backbones.vit import Stem, ViT
from evergrow.research.methods.base import ChoosingEncoder, Encoder, Method, NewTask, Step, Training
from evergrow.research.methods.prompting import block_count, cosines, query
from evergrow.research.methods.selection import SelectionSettings, select
from evergrow.research.methods.weights import uniform


class DualPromptSettings(SelectionSettings):
    per_task = frozenset({"key_pull"})

    general_blocks: int | None = Field(None, ge=1)
    """So many blocks, from the first, get the general prefix. If this is unset, two do."""
    general_length: int = Field(5, ge=1, le=256)
    expert_blocks: int | None = Field(None, ge=1)
    """So many of the next blocks get an expert's. If this is unset, three do, or all that are left."""
    expert_length: int = Field(5, ge=1, le=256)
    key_pull: NonNegativeFloat = 1
    """This is how strongly a task's key is drawn to its images' queries."""


class DualPrompt(Method):
    settings_type = DualPromptSettings

    def __init__(self, settings: DualPromptSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        general = block_count("general_blocks", settings.general_blocks, 2, vit.depth - 1)
        expert = block_count("expert_blocks", settings.expert_blocks, 3, vit.depth - general)
        columns = vit.width // vit.heads
        self.batch_vote, self.width = settings.batch_vote, vit.width
        self.expert_shape = (expert, 2, vit.heads, settings.expert_length, columns)
        self.general = uniform(general, 2, vit.heads, settings.general_length, columns, bound=1, rng=rng)
        self.experts = nn.ParameterList()
        self.keys = nn.ParameterList()

    def add_task(self, task: NewTask, settings: DualPromptSettings, rng: torch.Generator) -> Notes:
        self._add_expert(rng)
        return {}

    def restore_task(self, task: PastTask) -> None:
        self._add_expert(torch.Generator())

    def start_training(self, vit: ViT, settings: DualPromptSettings) -> Training:
        expert, key = self.experts[-1], self.keys[-1]

        def step(pixels: Tensor) -> Step:
            stem = vit.stem(pixels)
            pull = cosines(query(vit, stem), key[None]).mean()
            features = self._features(vit, stem, expert.expand(len(pixels), *expert.shape))
            return Step(features, -settings.key_pull * pull, key[None, None])

        return Training([([self.general, expert, key], 1)], step)

    def encoder(self, vit: ViT) -> Encoder:
        encode = self.choosing_encoder(vit)
        return lambda pixels: encode(pixels)[0]

    def needs_whole_batches(self) -> bool:
        return self.batch_vote

    def choosing_encoder(self, vit: ViT) -> ChoosingEncoder:
        experts, keys = torch.stack(list(self.experts)), torch.stack(list(self.keys))

        def encode(pixels: Tensor) -> tuple[Tensor, Tensor]:
            stem = vit.stem(pixels)
            chosen = select(cosines(query(vit, stem), keys), 1, self.batch_vote)[:, 0]
            return self._features(vit, stem, experts[chosen]), chosen

        return encode

    def _features(self, vit: ViT, stem: Stem, experts: Tensor) -> Tensor:
        """`experts` holds each image's: (batch, blocks, 2, heads, rows, columns)."""
        prefixes = [*self.general.expand(experts.shape[0], *self.general.shape).unbind(1), *experts.unbind(1)]
        return vit(stem, prefixes=lambda block, _: prefixes[block] if block < len(prefixes) else None)[:, 0]

    def _add_expert(self, rng: torch.Generator) -> None:
        """An expert starts as a copy of the one before it. Its key does not."""
        start = self.experts[-1] if self.experts else uniform(*self.expert_shape, bound=1, rng=rng)
        self.experts.append(nn.Parameter(start.detach().clone()))
        self.keys.append(uniform(self.width, bound=1, rng=rng))
