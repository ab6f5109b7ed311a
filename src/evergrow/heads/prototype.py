"""The head `prototype`: the class whose mean embedding has the highest cosine to the photo wins (SimpleCIL)."""

from pydantic import PositiveFloat

from evergrow.heads.arrays import Rows, normalised
from evergrow.heads.base import Scorer, with_softmax_novelty
from evergrow.heads.means import MeansHead
from evergrow.utils.settings import Settings


class PrototypeSettings(Settings):
    cosine_scale: PositiveFloat = 30
    """The logits are the cosines times this. It changes confidences, but never a label."""


class PrototypeHead(MeansHead):
    settings_type = PrototypeSettings

    def scorer(self) -> Scorer:
        weights = self.settings.cosine_scale * normalised(self.means)

        def score(embeddings: Rows) -> tuple[Rows, Rows]:
            return with_softmax_novelty(normalised(embeddings) @ weights.T)

        return score
