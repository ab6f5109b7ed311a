"""The class whose mean feature has the highest cosine (SimpleCIL)."""

from pydantic import PositiveFloat
from torch.nn import functional as F

from evergrow.heads.base import RevisableHead, Scorer
from evergrow.heads.means import MeansHead
from evergrow.utils.settings import Settings


class PrototypeSettings(Settings):
    cosine_scale: PositiveFloat = 30
    """Cosines times this are the logits. It moves the confidences, and never the label."""


class PrototypeHead(MeansHead, RevisableHead):
    settings_type = PrototypeSettings

    def __init__(self, settings: PrototypeSettings, width: int) -> None:
        super().__init__(settings, width)
        self.scale = settings.cosine_scale

    def scorer(self) -> Scorer:
        directions = self.scale * F.normalize(self.means, dim=1)
        return lambda features: F.normalize(features, dim=1) @ directions.T
