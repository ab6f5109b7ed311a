"""Class names and descriptions as vectors in a backbone's own space."""

from collections.abc import Sequence

import numpy as np

from evergrow.encoders.names import means_nothing, plain_words
from evergrow.encoders.pretraining import Floats, TextTower
from evergrow.results import NONE_OF_THESE

TEMPLATES = "this is a photo of a {}", "{}"
BLANK = "blank image"


def words_for(name: str) -> str | None:
    """Give what a class's name says, or None for one such as class_07."""
    return None if name == NONE_OF_THESE or means_nothing(name) else plain_words(name)


def embed_classes(tower: TextTower, words: Sequence[str | None], width: int, cut: bool) -> Floats:
    """Give a unit vector for each text, or zeros for None. `cut` is as for `TextTower.embed`."""
    vectors = np.zeros((len(words), width), np.float32)
    if rows := [row for row, text in enumerate(words) if text]:
        embedded = tower.embed([template.format(words[row]) for row in rows for template in TEMPLATES], cut)
        sums = embedded.reshape(len(rows), len(TEMPLATES), width).sum(1)
        vectors[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return vectors
