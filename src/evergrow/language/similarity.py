"""Task similarity, and the number of generators that follows from it."""

import math

from torch import Tensor
from torch.nn import functional as F


def task_similarity(new: Tensor, earlier: Tensor) -> float:
    """The mean, over the new task's vectors, of the highest cosine to any earlier vector."""
    return (F.normalize(new, dim=1) @ F.normalize(earlier, dim=1).T).amax(dim=1).mean().item()


def generators_for(similarity: float, most: int) -> int:
    """The less a task is like the earlier ones, the more generators it gets, from 1 to `most`."""
    return min(most, max(1, math.ceil((1 - similarity) * most)))
