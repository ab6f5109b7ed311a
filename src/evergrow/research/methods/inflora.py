"""InfLoRA: Liang and Li, "Interference-Free Low-Rank Adaptation for Continual Learning", CVPR 2024.

Each task t adds a low-rank update to the attention keys and values of every block. With D the backbone's width, r the
rank, and x the normalised tokens that enter a block's attention:

    [keys, values] += Σ_t x · down[t] · up[t]        down[t] is (D, r), and up[t] is (r, 2 * D)

A task is learned in three steps, in `InfLoRA.learn_task`:

1. `down[t]` is set, not trained. Its columns are the r directions in which the task's tokens are strongest, among the
   directions that earlier tasks have left free.
2. `up[t]` is trained. The tokens of earlier tasks are almost orthogonal to `down[t]`, so their features hardly change.
3. The directions that this task's tokens occupy are marked as taken, by the rule of DualGPM.

We store the taken directions as a projection matrix, whose shape never changes. We also measure the tokens on test
views, which need no random numbers, whereas the authors' released code uses random crops.
"""

from collections.abc import Callable

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.errors import SettingsError
from evergrow.recipes.components import Notes, PastTask
from evergrow.research.backbones.vit import Adapters, ViT
from evergrow.research.methods.base import Encoder, Method, NewTask, Step, TaskContext, Training
from evergrow.utils.settings import Settings

DIRECTION_LENGTH = 3**-0.5
"""The length of each column of `down`. It equals the expected length of a row in a new PyTorch linear layer."""


class InfLoRASettings(Settings):
    per_task = frozenset({"kept_energy", "planned_tasks"})

    rank: int = Field(10, ge=1, le=256)
    """The rank r of each task's update."""
    kept_energy: float = Field(0.95, gt=0, lt=1)
    """The directions that hold this fraction of the first task's energy are closed to later tasks."""
    planned_tasks: PositiveInt = 10
    """The expected number of tasks. The fraction of the energy that is kept stops rising after this many."""

    def threshold(self, task_number: int) -> float:
        """Return the fraction of a task's energy that the taken directions must hold. Tasks are numbered from 1.

        The fraction starts at `kept_energy` and rises linearly, at the rate that would make it 1 for the first task
        after the planned ones.
        """
        increments = min(task_number, self.planned_tasks) - 1
        return self.kept_energy + (1 - self.kept_energy) * increments / self.planned_tasks


class InfLoRA(Method):
    """InfLoRA's low-rank updates. The module's docstring has the equation and the steps."""

    settings_type = InfLoRASettings
    keyed = False

    taken: Tensor
    """For each block, the projection onto the directions that earlier tasks have taken, (blocks, D, D)."""

    def __init__(self, settings: InfLoRASettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        if settings.rank > vit.width:
            raise SettingsError(f"rank cannot be {settings.rank}: the backbone's width is {vit.width}.")
        self.rank = settings.rank
        self.downs = nn.ParameterList()  # one (blocks, D, r) per task
        self.ups = nn.ParameterList()  # one (blocks, r, 2 * D) per task
        self.register_buffer("taken", torch.zeros(vit.depth, vit.width, vit.width))

    def encoder(self, vit: ViT) -> Encoder:
        updates = self._low_rank_updates(vit)
        return lambda pixels: vit(pixels, adapters=updates)[:, 0]

    def learn_task(self, context: TaskContext) -> None:
        self._choose_directions(context)
        super().learn_task(context)
        self._mark_directions_as_taken(context)

    def start_training(self, vit: ViT, settings: InfLoRASettings) -> Training:
        def step(pixels: Tensor) -> Step:
            encode = self.encoder(vit)
            return Step(encode(pixels))

        return Training(groups=[([self.ups[-1]], 1)], step=step)

    def add_task(self, task: NewTask, settings: InfLoRASettings, rng: torch.Generator) -> Notes:
        self._add_update()
        return {}

    def restore_task(self, task: PastTask) -> None:
        self._add_update()

    def second_moments(self, vit: ViT, pixels: Tensor) -> Tensor:
        """Return the sum of x xᵀ over all tokens x that enter each block's attention, (blocks, D, D)."""
        tokens_by_block: list[Tensor] = []
        vit(pixels, adapters=self._low_rank_updates(vit, record_tokens=tokens_by_block.append))
        moments = []
        for tokens in tokens_by_block:
            rows = tokens.flatten(0, 1)  # (batch * tokens, D)
            moments.append(rows.T @ rows)
        return torch.stack(moments)

    def _choose_directions(self, context: TaskContext) -> None:
        """Step 1: set the new task's `down`."""
        moments = context.total(self.second_moments, "finding free directions")
        directions = [
            strongest_free_directions(block_moments, taken, self.rank)
            for block_moments, taken in zip(moments, self.taken.cpu().double(), strict=True)
        ]
        down = DIRECTION_LENGTH * torch.stack(directions)
        self.downs[-1].copy_(down.float())

    def _mark_directions_as_taken(self, context: TaskContext) -> None:
        """Step 3: close the directions of the trained task to later tasks."""
        moments = context.total(self.second_moments, "closing its directions")
        threshold = context.settings.threshold(context.number)
        projections = [
            extend_taken_directions(block_moments, taken, threshold, is_first_task=context.number == 1)
            for block_moments, taken in zip(moments, self.taken.cpu().double(), strict=True)
        ]
        self.taken.copy_(torch.stack(projections).float())

    def _low_rank_updates(self, vit: ViT, record_tokens: Callable[[Tensor], None] | None = None) -> Adapters:
        """Return the backbone hook that applies all tasks' updates, and shows each block's input to `record_tokens`."""
        down = torch.cat(list(self.downs), dim=2).unbind()
        up = torch.cat(list(self.ups), dim=1).unbind()

        def adapt(block: int, site: str, tokens: Tensor) -> Tensor | None:
            if site != "qkv":
                return None
            if record_tokens:
                record_tokens(tokens)
            update = vit.product(vit.product(tokens, down[block]), up[block])
            return F.pad(update, (vit.width, 0))  # the queries come first, and get no update

        return adapt

    def _add_update(self) -> None:
        blocks, width, _ = self.taken.shape
        self.downs.append(nn.Parameter(torch.zeros(blocks, width, self.rank)))
        self.ups.append(nn.Parameter(torch.zeros(blocks, self.rank, 2 * width)))


def strongest_free_directions(moments: Tensor, taken: Tensor, count: int) -> Tensor:
    """Return the `count` strongest directions of `moments`, (D, D), outside the projection `taken`, as (D, count).

    If fewer than `count` directions are free, the remaining columns are zero.
    """
    free_moments = moments - taken @ moments
    directions = torch.linalg.svd(free_moments).U[:, :count]
    return directions - taken @ directions


def extend_taken_directions(moments: Tensor, taken: Tensor, threshold: float, is_first_task: bool) -> Tensor:
    """Return the projection `taken`, (D, D), extended so that it holds the fraction `threshold` of a task's energy.

    This is DualGPM's rule, which adds as few directions as possible. A direction's energy is its squared singular value
    in the task's `moments`. As in the released code, the first task adds one direction fewer than the rule asks for.
    """
    free_moments = moments - taken @ moments
    directions, singular_values, _ = torch.linalg.svd(free_moments)
    energy_fractions = singular_values.square() / moments.square().sum()
    # Leave out the weakest directions for as long as they hold no more than 1 - threshold together.
    cumulative_from_weakest = energy_fractions.flip(0).cumsum(0)
    count = int((cumulative_from_weakest > 1 - threshold).sum())
    if is_first_task:
        count = max(1, count - 1)
    added = directions[:, :count]
    return taken + added @ added.T
