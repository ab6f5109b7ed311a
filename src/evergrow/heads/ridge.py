"""RanPAC's ridge head, in the form of linear discriminant analysis: class means, and one shrunk shared covariance.

A class is scored by its cosine once that covariance is whitened away; all are low for an image far from every class.
The closer the classes lie, the more a small difference in cosine means. Scaling by that calibrates the confidences.
"""

from pydantic import PositiveFloat

from evergrow.heads.arrays import Indices, Rows
from evergrow.heads.discriminant import Comparison, Discriminant
from evergrow.heads.scatter import ScatterHead, ScatterScorer
from evergrow.utils.settings import Settings

IMAGES_A_DIRECTION = 1


class RidgeSettings(Settings):
    cosine_scale: PositiveFloat = 25
    """Cosines times this, over the classes' spacing, are the logits. It moves the confidences, and never the label."""


class RidgeHead(ScatterHead):
    settings_type = RidgeSettings

    def whole_scorer(self) -> ScatterScorer:
        return _Scorer(self.discriminant(IMAGES_A_DIRECTION), self.settings.cosine_scale)


class _Scorer:
    def __init__(self, space: Discriminant, scale: float) -> None:
        self._space, self._scale = space, scale / space.spacing()

    def __call__(self, embeddings: Rows) -> tuple[Rows, Rows]:
        logits, excess = self._scored(self._space.compare(embeddings))
        return logits, self._space.novelty(excess)

    def left_out(self, embeddings: Rows, classes: Indices) -> tuple[Rows, Rows]:
        return self._scored(self._space.compare_left_out(embeddings, classes))

    def _scored(self, comparison: Comparison) -> tuple[Rows, Rows]:
        return self._scale * comparison.cosines, self._space.excess(self._space.strangeness(comparison))
