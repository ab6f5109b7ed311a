"""What predicting, evaluating, sorting and watching need. Both a loaded model and an ONNX file provide it."""

from typing import NamedTuple, Protocol, Self

from numpy.typing import ArrayLike

from evergrow.encoders.encoder import Encoder
from evergrow.heads.arrays import Rows
from evergrow.locate.search import Search
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.model.photos import PhotoRegister
from evergrow.storage.model_state import Summary

UNKNOWN_ABOVE = 0.5
"""A photo is unknown if its novelty score is above this."""


class Scores(NamedTuple):
    """A model's confidences, (images, classes), and novelty scores, (images,)."""

    confidences: Rows
    novelty: Rows


class HeadFacts(NamedTuple):
    """What users can rely on with a model's head. An ONNX file stores these under the same names."""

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
    def learned_photos(self) -> PhotoRegister: ...

    @property
    def head_facts(self) -> HeadFacts: ...

    @property
    def encoder(self) -> Encoder: ...

    @property
    def caching_encoder(self) -> Encoder:
        """An encoder that takes a learned photo's embedding from its example, which is stored in float16."""

    @property
    def embedding_space(self) -> str:
        """A hash that is equal for two predictors if they compute the same embeddings."""

    @property
    def search(self) -> Search | None:
        """The model's locators, if it has any."""

    def load(self) -> Self:
        """Load everything that predicting needs. Raises ModelError if nothing has been learned."""

    def score(self, embeddings: Rows, blank: ArrayLike = False) -> Scores:
        """Score the embeddings from `encoder`. `blank` says for each image whether it is one flat colour."""
