"""The class whose mean feature has the highest cosine (SimpleCIL)."""

from pydantic import PositiveFloat

from evergrow.heads.arrays import normalised
from evergrow.heads.base import Scorer, with_doubt
from evergrow.heads.means import MeansHead
from evergrow.utils.settings import Settings


class PrototypeSettings(Settings):
    cosine_scale: PositiveFloat = 30
    """Cosines times this are the logits. It moves the confidences, and never the label."""


class PrototypeHead(MeansHead):
    settings_type = PrototypeSettings

    def scorer(self) -> Scorer:
        directions = self.settings.cosine_scale * normalised(self.means)
        return lambda embeddings: with_doubt(normalised(embeddings) @ directions.T)
