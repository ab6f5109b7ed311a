"""RanPAC's ridge head, in the form of linear discriminant analysis: class means, and one shrunk shared covariance.

A class is scored by its cosine once that covariance is whitened away; all are low for an image far from every class.
The closer the classes lie, the more a small difference in cosine means. Scaling by that calibrates the confidences.
"""

from pydantic import PositiveFloat
from torch import Tensor

from evergrow.heads.base import Judge
from evergrow.heads.scatter import LeftOutScorer, ScatterHead
from evergrow.utils.settings import Settings

IMAGES_A_DIRECTION = 1


class RidgeSettings(Settings):
    cosine_scale: PositiveFloat = 25
    """Cosines times this, over the classes' spacing, are the logits. It moves the confidences, and never the label."""


class RidgeHead(ScatterHead):
    settings_type = RidgeSettings

    def __init__(self, settings: RidgeSettings, width: int) -> None:
        super().__init__(settings, width)
        self.scale = settings.cosine_scale

    def judge(self) -> Judge:
        space = self.discriminant(IMAGES_A_DIRECTION)

        def judged(features: Tensor) -> tuple[Tensor, Tensor]:
            comparison = space.compare(features)
            return self.scale / space.spacing * comparison.cosines, space.novelty(space.strangeness(comparison))

        return judged

    def _left_out_scorer(self) -> LeftOutScorer:
        space = self.discriminant(IMAGES_A_DIRECTION)
        return lambda features, classes: self.scale / space.spacing * space.compare_left_out(features, classes).cosines
