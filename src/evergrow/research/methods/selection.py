"""How L2P and DualPrompt choose prompts by their keys."""

import torch
from torch import Tensor

from evergrow.utils.settings import Settings


class SelectionSettings(Settings):
    batch_vote: bool = False
    """Give a whole batch the prompts that most of its images chose, as the released codes do. For benchmarks only."""

    def leaks(self) -> list[str]:
        cause = "batch_vote leaks the task: the images of a test batch, all of one task, choose their prompts together"
        return [cause] if self.batch_vote else []


def select(scores: Tensor, count: int, batch_vote: bool) -> Tensor:
    """Turn each image's cosine to each key into the indices of its `count` prompts, (batch, count)."""
    chosen = scores.topk(count).indices
    if not batch_vote:
        return chosen
    votes = torch.zeros_like(scores).scatter(1, chosen, 1).sum(0)
    return votes.argsort(descending=True, stable=True)[:count].expand_as(chosen)
