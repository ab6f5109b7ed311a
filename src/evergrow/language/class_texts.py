"""Class names and descriptions as vectors in a backbone's own space."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbones.base import TextTower
from evergrow.language.names import means_nothing, plain_words

TEMPLATES = "this is a photo of a {}", "{}"
BLANK = "blank image"


def words_for(name: str) -> str | None:
    """Give what a class's name says, or None for one such as class_07."""
    return None if means_nothing(name) else plain_words(name)


def embed_classes(tower: TextTower, words: Sequence[str | None], width: int, cut: bool) -> Tensor:
    """Give a unit vector for each text, or zeros for None. `cut` is as for `TextTower.embed`."""
    vectors = torch.zeros(len(words), width)
    if rows := [row for row, text in enumerate(words) if text]:
        embedded = tower.embed([template.format(words[row]) for row in rows for template in TEMPLATES], cut)
        vectors[rows] = F.normalize(embedded.unflatten(0, (len(rows), -1)).sum(1), dim=1)
    return vectors
