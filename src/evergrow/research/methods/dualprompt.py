"""DualPrompt: Wang et al., "Complementary Prompting for Rehearsal-free Continual Learning", ECCV 2022.

The first blocks get a general prefix, which every task trains. The next blocks get an expert prefix, and each task adds
one expert with its own key. With D the backbone's width, H its number of heads and d = D / H:

    general prefix    (general_blocks, 2, H, general_length, d)
    expert of task t  (expert_blocks, 2, H, expert_length, d)
    key of task t     (D,)

The axis of size 2 separates attention keys from attention values. The feature is the class token.

Training uses the current task's expert, and the loss adds -key_pull · cos(q(x), key[t]), averaged over the batch.
Here q(x) is the class token of the unprompted backbone. In prediction, each image uses the expert with the closest key.

The method differs from the released PyTorch code in the ways below. docs/research/methods.md also lists the differences
in training and evaluation.

- Each image chooses its own expert, unless `batch_vote` is set. On CIFAR-100, that code lets a test batch vote for one.
- Only the experts of the tasks so far can be chosen, whereas that code also lets untrained experts compete.
- Each image gets its own prefix, whereas a missing transpose in that code mixes up the prefixes within a batch.
"""

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from evergrow.recipes.components import Notes, PastTask
from evergrow.research.backbones.vit import Stem, ViT
from evergrow.research.methods.base import ChoosingEncoder, Encoder, Method, NewTask, Step, Training
from evergrow.research.methods.prompting import (
    SelectionSettings,
    cosines,
    prompted_block_count,
    query,
    select_prompts,
)
from evergrow.research.methods.weights import uniform

PUBLISHED_GENERAL_BLOCKS = 2
"""The number of blocks that get the general prefix in the paper."""
PUBLISHED_EXPERT_BLOCKS = 3
"""The number of blocks that get an expert prefix in the paper."""


class DualPromptSettings(SelectionSettings):
    per_task = frozenset({"key_pull"})

    general_blocks: int | None = Field(None, ge=1)
    """How many of the first blocks get the general prefix. The default is two."""
    general_length: int = Field(5, ge=1, le=256)
    """How many keys, and how many values, the general prefix adds to a block."""
    expert_blocks: int | None = Field(None, ge=1)
    """How many of the following blocks get an expert prefix. The default is three, or all that are left."""
    expert_length: int = Field(5, ge=1, le=256)
    """How many keys, and how many values, an expert prefix adds to a block."""
    key_pull: NonNegativeFloat = 1
    """The weight of the loss that pulls a task's key towards the queries of its images."""


class DualPrompt(Method):
    """DualPrompt's prefixes and forward pass. The module's docstring has the shapes."""

    settings_type = DualPromptSettings

    def __init__(self, settings: DualPromptSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        general_blocks = prompted_block_count(
            "general_blocks", settings.general_blocks, PUBLISHED_GENERAL_BLOCKS, available=vit.depth - 1
        )
        expert_blocks = prompted_block_count(
            "expert_blocks", settings.expert_blocks, PUBLISHED_EXPERT_BLOCKS, available=vit.depth - general_blocks
        )
        head_width = vit.width // vit.heads
        self.batch_vote = settings.batch_vote
        self.width = vit.width
        self.expert_shape = (expert_blocks, 2, vit.heads, settings.expert_length, head_width)
        self.general = uniform(general_blocks, 2, vit.heads, settings.general_length, head_width, bound=1, rng=rng)
        self.experts = nn.ParameterList()
        self.keys = nn.ParameterList()

    def forward(self, vit: ViT, stem: Stem, experts: Tensor) -> Tensor:
        """Return the features, (batch, D), given each image's expert, (batch, expert_blocks, 2, H, length, d)."""
        general = self.general.expand(experts.shape[0], *self.general.shape)
        prefixes = [*general.unbind(1), *experts.unbind(1)]

        def prefix_for(block: int, class_token: Tensor) -> Tensor | None:
            return prefixes[block] if block < len(prefixes) else None

        return vit(stem, prefixes=prefix_for)[:, 0]

    def start_training(self, vit: ViT, settings: DualPromptSettings) -> Training:
        expert = self.experts[-1]
        key = self.keys[-1]

        def step(pixels: Tensor) -> Step:
            stem = vit.stem(pixels)
            key_similarity = cosines(query(vit, stem), key[None]).mean()
            features = self(vit, stem, expert.expand(len(pixels), *expert.shape))
            return Step(features, loss=-settings.key_pull * key_similarity, keys=key[None, None])

        return Training(groups=[([self.general, expert, key], 1)], step=step)

    def encoder(self, vit: ViT) -> Encoder:
        encode_and_choose = self.choosing_encoder(vit)
        return lambda pixels: encode_and_choose(pixels)[0]

    def choosing_encoder(self, vit: ViT) -> ChoosingEncoder:
        experts = torch.stack(list(self.experts))
        keys = torch.stack(list(self.keys))

        def encode(pixels: Tensor) -> tuple[Tensor, Tensor]:
            stem = vit.stem(pixels)
            scores = cosines(query(vit, stem), keys)
            chosen = select_prompts(scores, 1, self.batch_vote)[:, 0]
            return self(vit, stem, experts[chosen]), chosen

        return encode

    def needs_whole_batches(self) -> bool:
        return self.batch_vote

    def add_task(self, task: NewTask, settings: DualPromptSettings, rng: torch.Generator) -> Notes:
        self._add_expert(rng)
        return {}

    def restore_task(self, task: PastTask) -> None:
        self._add_expert(torch.Generator())

    def _add_expert(self, rng: torch.Generator) -> None:
        """Add an expert that starts as a copy of the previous task's, and a key that starts at random."""
        initial = self.experts[-1] if self.experts else uniform(*self.expert_shape, bound=1, rng=rng)
        self.experts.append(nn.Parameter(initial.detach().clone()))
        self.keys.append(uniform(self.width, bound=1, rng=rng))
