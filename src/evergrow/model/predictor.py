"""What answers questions about images: a model, or its exported file."""

from typing import NamedTuple, Protocol, Self

from numpy.typing import ArrayLike

from evergrow.encoders.encoder import Encoder
from evergrow.heads.arrays import Rows
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.storage.state import Summary

UNKNOWN_ABOVE = 0.5
"""A photo of more novelty is unknown."""


class HeadFacts(NamedTuple):
    name: str
    tells_unknowns: bool
    is_calibrated: bool


class Predictor(Protocol):
    @property
    def state(self) -> Summary: ...
    @property
    def classes(self) -> ClassTable: ...
    @property
    def examples(self) -> Examples: ...
    @property
    def head_facts(self) -> HeadFacts: ...
    @property
    def encoder(self) -> Encoder: ...

    @property
    def recalling_encoder(self) -> Encoder:
        """This takes a taught photo's feature from its example, which has half the precision."""

    @property
    def embedding_space(self) -> str:
        """This is the same for two that give an image the same feature."""

    def load(self) -> Self:
        """Load all that predicting needs. Raises ModelError where nothing has been learned."""

    def scored(self, embeddings: Rows, blank: ArrayLike = False) -> tuple[Rows, Rows]:
        """Give a softmax over all classes for each feature, and its novelty. `blank` marks flat pictures."""
