"""What the prompt methods share."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.errors import SettingsError
from evergrow.research.backbones.vit import Stem, ViT


def query(vit: ViT, images: Tensor | Stem) -> Tensor:
    """Give the unprompted backbone's class token. Nothing in that pass has a gradient."""
    return vit(images)[:, 0]


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Give the cosines between the rows of (batch, width) and of (count, width), as (batch, count).

    A matrix product would round differently with the batch's size, and that could change which prompt an image gets.
    """
    return (F.normalize(first, dim=1)[:, None] * F.normalize(second, dim=1)).sum(2)


def heaviest_task(weights: Sequence[Tensor], counts: Sequence[int]) -> Tensor:
    """Give, for each image, the task whose components have the greatest mean absolute weight.

    `weights` are (batch, components) for each block, and `counts` says how many components each task added.
    """
    sizes = torch.stack(list(weights)).abs().mean(0)
    return torch.stack([part.mean(1) for part in sizes.split(list(counts), dim=1)]).argmax(0)


def block_count(key: str, asked: int | None, published: int, available: int) -> int:
    """Give the number that is asked for, or else the published one, or as many as a shallow backbone has left."""
    if (asked or 1) > available:
        raise SettingsError(f"{key} cannot be {asked or published}: the backbone has only {available} for it.")
    return asked or min(published, available)
