"""The named outputs of an encoder, and the options that shape them.

This is the only module that knows the order of an embedding's columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Part = TypeVar("Part")


@dataclass(frozen=True)
class EmbeddingOptions:
    """A recipe's settings for how a plain backbone computes its embeddings. `PlainSettings` describes them.

    The `repr` of this class is part of an encoder's name, under which interrupted passes are stored.
    """

    details: bool = False
    merged_share: float = 0


@dataclass(frozen=True)
class EmbeddingLayout:
    """An embedding starts with its text-aligned part, if the backbone has one. Any statistics of the patches follow.

    Stored examples and heads have this order, so it must never change.

    Attributes:
        width: The number of columns of an embedding.
        text_width: The number of columns that can be compared with text embeddings. It is 0 without a text tower.
    """

    width: int
    text_width: int = 0

    @staticmethod
    def in_order(*, pooled: Part, details: Part) -> list[Part]:
        """Return the parts of an embedding in the order in which an encoder must concatenate them.

        Args:
            pooled: The backbone's own output, which is text-aligned if it has a text tower.
            details: The statistics of the patches.
        """
        return [pooled, details]

    @property
    def text_columns(self) -> slice:
        return slice(0, self.text_width)

    def text_aligned(self, embeddings: NDArray[Any]) -> NDArray[Any]:
        """Return the part of each embedding that can be compared with texts, (images, text_width)."""
        return embeddings[:, self.text_columns]


@dataclass(frozen=True, eq=False)
class Encoding:
    """What every encoder returns for a batch of images.

    Attributes:
        embeddings: (images, width).
        text_width: The width of `text_aligned`.
        patches: The patch embeddings after each block that was requested, as a grid, (images, rows, columns, width).
            Blocks are counted from 1, like `hidden_states` in transformers. Each patch is layer-normalised to a mean
            of 0 and a variance of 1, without a learned scale or shift.
    """

    embeddings: Floats
    text_width: int = 0
    patches: Mapping[int, Floats] = field(default_factory=dict)

    @property
    def text_aligned(self) -> Floats:
        """The part of each embedding that can be compared with texts. It has no columns without a text tower."""
        return EmbeddingLayout(self.embeddings.shape[1], self.text_width).text_aligned(self.embeddings)


class CachedEmbedding(NamedTuple):
    """A photo's embedding and sketch from earlier. With these, the photo need not be encoded again, or even be kept."""

    photo: int
    """The photo's hash."""
    embedding_space: str
    embedding: NDArray[np.float16]
    sketch: NDArray[np.float16]
