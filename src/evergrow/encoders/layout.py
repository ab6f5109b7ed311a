"""Which columns of an embedding hold what. No other module relies on their order."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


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

    @property
    def text_columns(self) -> slice:
        return slice(0, self.text_width)

    def text_aligned(self, embeddings: NDArray[Any]) -> NDArray[Any]:
        """Return the part of each embedding that can be compared with texts, (images, text_width)."""
        return embeddings[:, self.text_columns]


@dataclass(frozen=True)
class EmbeddingOptions:
    """A recipe's settings for how a plain backbone computes its embeddings. `PlainSettings` describes them."""

    details: bool = False
    merged_share: float = 0
