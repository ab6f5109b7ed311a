"""L2P: Wang et al., "Learning to Prompt for Continual Learning", CVPR 2022.

All tasks share a pool of M prompts, (M, L, D), each with a key, (M, D), where D is the backbone's width. For image x:

    1. q(x) is the class token of the unprompted backbone.
    2. The image selects the N prompts with the highest cos(q(x), key).
    3. Their N * L tokens join the sequence before the first block.
    4. The feature is the mean of those tokens' outputs.

The loss adds -key_pull · Σ cos(q(x), key) over the selected keys, averaged over the batch.

The authors' released code lets a whole batch vote for one set of prompts. Here each image selects its own, unless
`batch_vote` is set.
"""

from typing import Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.errors import SettingsError
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.base import ChoosingEncoder, Encoder, Method, Step, Training
from evergrow.research.methods.prompting import SelectionSettings, cosines, query, select_prompts
from evergrow.research.methods.weights import uniform

PATCH_NOISE_STD = 0.3
"""The standard deviation of the normalised pixels in the noise patches that prompts can start from."""


class L2PSettings(SelectionSettings):
    per_task = frozenset({"key_pull"})

    pool_size: int = Field(10, ge=1, le=1000)
    """The paper's M: the number of prompts in the pool."""
    length: int = Field(5, ge=1, le=256)
    """The paper's L: the number of tokens per prompt."""
    selected: int = Field(5, ge=1, le=100)
    """The paper's N: the number of prompts that each image selects."""
    key_pull: NonNegativeFloat = 0.1
    """The weight of the loss that pulls the selected keys towards the image's query."""
    prompt_start: Literal["auto", "uniform", "patches"] = "auto"
    """How prompts are initialised: `uniform` in ±1 as published, or as embedded `patches` of noise.

    `auto` means `patches` on DINOv2 and `uniform` elsewhere. DINOv2's own tokens are a tenth of the size of uniform
    prompts, and tokens that do not resemble any patch ruin its features.
    """


class L2POutput(NamedTuple):
    features: Tensor
    """The mean output of the prompt tokens, (batch, D)."""
    selected: Tensor
    """The indices of each image's prompts, best first, (batch, N)."""
    scores: Tensor
    """The cosine between each image's query and every key, (batch, M)."""


class L2P(Method):
    """L2P's prompt pool and forward pass. The module's docstring has the equations."""

    settings_type = L2PSettings

    scale: Tensor
    """The factor from `prompts` to actual tokens, (1,). It is 1 unless the prompts start as patches.

    It keeps the stored prompts near unit size, so that the learning rate suits the size of the backbone's own tokens.
    """

    def __init__(self, settings: L2PSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        if settings.selected > settings.pool_size:
            raise SettingsError(f"selected cannot be {settings.selected}: pool_size is only {settings.pool_size}.")
        self.settings = settings
        self.prompts = uniform(settings.pool_size, settings.length, vit.width, bound=1, rng=rng)
        self.keys = uniform(settings.pool_size, vit.width, bound=1, rng=rng)
        self.register_buffer("scale", torch.ones(1))
        if settings.prompt_start == "patches" or (settings.prompt_start == "auto" and vit.family == "dinov2"):
            self._initialise_as_patches(vit, rng)

    def forward(self, vit: ViT, pixels: Tensor) -> L2POutput:
        """Select prompts for normalised images, (batch, 3, size, size), and run the backbone with them."""
        stem = vit.stem(pixels)
        scores = cosines(query(vit, stem), self.keys)
        selected = select_prompts(scores, self.settings.selected, self.settings.batch_vote)
        # Unlike indexing, F.embedding sums its gradient in the same order on every run.
        prompts = F.embedding(selected, self.prompts.flatten(1))  # (batch, N, L * D)
        tokens = prompts.unflatten(2, (-1, vit.width)).flatten(1, 2)  # (batch, N * L, D)
        outputs = vit(stem, prompts=self.scale * tokens)
        features = outputs[:, 1:].mean(1)  # the first output is the class token
        return L2POutput(features, selected, scores)

    def start_training(self, vit: ViT, settings: L2PSettings) -> Training:
        def step(pixels: Tensor) -> Step:
            features, selected, scores = self(vit, pixels)
            key_similarity = scores.gather(1, selected).sum(1).mean()
            return Step(features, loss=-settings.key_pull * key_similarity, keys=F.embedding(selected, self.keys))

        return Training(groups=[([self.prompts, self.keys], 1)], step=step)

    def encoder(self, vit: ViT) -> Encoder:
        return lambda pixels: self(vit, pixels).features

    def needs_whole_batches(self) -> bool:
        return self.settings.batch_vote

    def choosing_encoder(self, vit: ViT) -> ChoosingEncoder:
        def encode(pixels: Tensor) -> tuple[Tensor, Tensor]:
            output = self(vit, pixels)
            return output.features, output.selected[:, 0]

        return encode

    def prompt_tasks(self, choices: Tensor, tasks: Tensor) -> Tensor:
        """Assign each prompt to the task whose images most often ranked it first, since no task owns a prompt."""
        votes = F.one_hot(choices).T @ F.one_hot(tasks)  # (prompts, tasks)
        task_of_prompt = votes.argmax(1)
        return task_of_prompt[choices]

    def _initialise_as_patches(self, vit: ViT, rng: torch.Generator) -> None:
        """Set each prompt token to the embedding of a patch of faint noise at a random position in the image."""
        weight = vit.embedding.weight.float().cpu()  # (D, values per patch)
        bias = vit.embedding.bias.float().cpu()
        positions = vit.positions.float().cpu()  # (1 + patches, D)
        pool_size, length, _ = self.prompts.shape

        noise = PATCH_NOISE_STD * torch.randn(pool_size, length, weight.shape[1], generator=rng)
        patch_indices = torch.randint(1, len(positions), (pool_size, length), generator=rng)
        # The backbone adds the class token's position embedding to every prompt token, so subtract it here.
        tokens = F.linear(noise, weight, bias) + positions[patch_indices] - positions[0]

        # The scale is the typical size of a token's entries when the pixels have unit variance.
        self.scale *= weight.square().sum(1).mean().sqrt()
        self.prompts = nn.Parameter(tokens / self.scale)
