"""InfLoRA (Liang and Li, CVPR 2024): each task adds a low-rank update to every block's keys and values.

The half of it that reads the tokens is not trained. It is set to the directions in which the task's tokens are
strongest, among those that earlier tasks left free. So training the other half hardly changes what those tasks see.
"""

from collections.abc import Callable
from functools import partial

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.errors import SettingsError
from evergrow.recipes.registry import Notes, PastTask
from evergrow.research.backbones.vit import Adapters, ViT
from evergrow.research.methods.base import Encoder, Lesson, Method, NewTask, Step, Training
from evergrow.utils.settings import Settings

ROW_LENGTH = 3**-0.5
"""A fixed direction is as long as a row of a new linear layer in PyTorch."""


class InfLoRASettings(Settings):
    per_task = frozenset({"kept_energy", "planned_tasks"})

    rank: int = Field(10, ge=1, le=256)
    kept_energy: float = Field(0.95, gt=0, lt=1)
    """Directions that hold this share of the first task's energy are closed to later tasks."""
    planned_tasks: PositiveInt = 10
    """That share rises evenly from task to task, and would be 1 for the task after these. It rises no further."""

    def threshold(self, task: int) -> float:
        """Tasks count from 1."""
        return self.kept_energy + (1 - self.kept_energy) * (min(task, self.planned_tasks) - 1) / self.planned_tasks


class InfLoRA(Method):
    settings_type = InfLoRASettings
    keyed = False
    taken: Tensor
    """For each block, this projects onto the directions that earlier tasks' tokens have taken."""

    def __init__(self, settings: InfLoRASettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        if settings.rank > vit.width:
            raise SettingsError(f"rank cannot be {settings.rank}: the backbone's width is {vit.width}.")
        self.rank = settings.rank
        self.downs, self.ups = nn.ParameterList(), nn.ParameterList()
        self.register_buffer("taken", torch.zeros(vit.depth, vit.width, vit.width))

    def add_task(self, task: NewTask, settings: InfLoRASettings, rng: torch.Generator) -> Notes:
        self._add_update()
        return {}

    def restore_task(self, task: PastTask) -> None:
        self._add_update()

    def learn_task(self, lesson: Lesson) -> None:
        assert lesson.budget
        taken, threshold = self.taken.cpu().double(), lesson.settings.threshold(lesson.number)
        before = lesson.total(self._second_moments, "finding free directions")
        free = [free_directions(*block, self.rank) for block in zip(before, taken, strict=True)]
        self.downs[-1].copy_((ROW_LENGTH * torch.stack(free)).float())
        lesson.train(lesson.readout or lesson.new_readout(), lesson.budget)
        after = lesson.total(self._second_moments, "closing its directions")
        closed = [with_task(*block, threshold, lesson.number == 1) for block in zip(after, taken, strict=True)]
        self.taken.copy_(torch.stack(closed).float())

    def start_training(self, vit: ViT, settings: InfLoRASettings) -> Training:
        return Training([([self.ups[-1]], 1)], lambda pixels: Step(self.encoder(vit)(pixels)))

    def encoder(self, vit: ViT) -> Encoder:
        adapters = self._adapters(vit)
        return lambda pixels: vit(pixels, adapters=adapters)[:, 0]

    def _adapters(self, vit: ViT, watch: Callable[[Tensor], object] = id) -> Adapters:
        down, up = torch.cat(list(self.downs), dim=2).unbind(), torch.cat(list(self.ups), dim=1).unbind()

        def adapt(block: int, site: str, tokens: Tensor) -> Tensor | None:
            if site != "qkv":
                return None
            watch(tokens)
            return F.pad(vit.product(vit.product(tokens, down[block]), up[block]), (vit.width, 0))

        return adapt

    def _second_moments(self, vit: ViT, pixels: Tensor) -> Tensor:
        """Give the sum of x xᵀ over the tokens that enter each block's attention, (blocks, width, width)."""
        inputs: list[Tensor] = []
        vit(pixels, adapters=self._adapters(vit, inputs.append))
        return torch.stack([rows.T @ rows for rows in map(partial(torch.flatten, end_dim=1), inputs)])

    def _add_update(self) -> None:
        blocks, width, _ = self.taken.shape
        self.downs.append(nn.Parameter(torch.zeros(blocks, width, self.rank)))
        self.ups.append(nn.Parameter(torch.zeros(blocks, self.rank, 2 * width)))


def free_directions(moments: Tensor, taken: Tensor, count: int) -> Tensor:
    """Give the strongest directions outside those that are taken, (width, count). Past the last free one they are 0."""
    directions = torch.linalg.svd(moments - taken @ moments).U[:, :count]
    return directions - taken @ directions


def with_task(moments: Tensor, taken: Tensor, threshold: float, is_first: bool) -> Tensor:
    """Add to the projection `taken` the fewest directions with which it holds `threshold` of a task's energy.

    That is DualGPM's rule. As in the released code, the first task stops one direction short.
    """
    directions, lengths, _ = torch.linalg.svd(moments - taken @ moments)
    left = (lengths.square() / moments.square().sum()).flip(0).cumsum(0)
    count = int((left > 1 - threshold).sum())
    added = directions[:, : max(1, count - 1) if is_first else count]
    return taken + added @ added.T
