"""Code that the prompt methods share: the query, the matching of queries to keys, and the choice of prompted blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.errors import SettingsError
from evergrow.research.backbones.vit import Stem, ViT
from evergrow.utils.settings import Settings


class SelectionSettings(Settings):
    """The settings of the methods that select prompts by their keys, which are L2P and DualPrompt."""

    batch_vote: bool = False
    """Whether a whole batch uses the prompts that most of its images chose, as in the authors' released code.

    This leaks the task at test time, so only benchmarks may turn it on.
    """

    def leaks(self) -> list[str]:
        if not self.batch_vote:
            return []
        return ["batch_vote leaks the task: the images of a test batch, all of one task, choose their prompts together"]


def query(vit: ViT, images: Tensor | Stem) -> Tensor:
    """Return the papers' query q(x): the class token of the unprompted backbone, (batch, width). It has no gradient."""
    return vit(images)[:, 0]


def cosines(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the cosine between each query, (batch, width), and each key, (keys, width), as (batch, keys).

    This avoids a matrix product, whose rounding depends on the batch size and could change an image's prompt.
    """
    unit_queries = F.normalize(queries, dim=1)[:, None]
    unit_keys = F.normalize(keys, dim=1)
    return (unit_queries * unit_keys).sum(2)


def select_prompts(scores: Tensor, count: int, batch_vote: bool) -> Tensor:
    """Return the indices of each image's `count` best prompts, (batch, count), given its scores, (batch, prompts).

    With `batch_vote`, every image instead gets the `count` prompts that were chosen most often in the batch.
    """
    chosen = scores.topk(count).indices
    if not batch_vote:
        return chosen
    votes = torch.zeros_like(scores).scatter(1, chosen, 1).sum(0)
    winners = votes.argsort(descending=True, stable=True)[:count]
    return winners.expand_as(chosen)


def dominant_task(weights_by_block: Sequence[Tensor], components_by_task: Sequence[int]) -> Tensor:
    """Return, for each image, the index of the task whose components have the largest mean absolute weight.

    ConvPrompt and CODA-Prompt mix the components of all tasks, so this is the closest they come to choosing a task.

    Args:
        weights_by_block: For each prompted block, the components' weights, (batch, components).
        components_by_task: How many components each task added.
    """
    magnitudes = torch.stack(list(weights_by_block)).abs().mean(0)
    magnitudes_by_task = magnitudes.split(list(components_by_task), dim=1)
    task_means = torch.stack([task_magnitudes.mean(1) for task_magnitudes in magnitudes_by_task])
    return task_means.argmax(0)


def prompted_block_count(setting: str, requested: int | None, published: int, available: int) -> int:
    """Return how many blocks get a prompt: the requested number, or by default the published one.

    The default shrinks to fit a shallow backbone. Raises SettingsError, naming `setting`, if the requested number does
    not fit or no block is available.
    """
    needed = requested or 1
    if needed > available:
        raise SettingsError(
            f"{setting} cannot be {requested or published}: the backbone has only {available} blocks available for it."
        )
    return requested or min(published, available)
