"""The head `ridge`: shrinkage LDA and the novelty stage of the default head, without class names.

It corresponds to RanPAC's ridge regression without the random projection, written as linear discriminant analysis.
"""

from pydantic import PositiveFloat

from evergrow.heads.arrays import Indices, Rows
from evergrow.heads.lda import Comparison
from evergrow.heads.novelty import NoveltyDetector
from evergrow.heads.scatter import CentreScorer, ScatterHead
from evergrow.utils.settings import Settings


class RidgeSettings(Settings):
    cosine_scale: PositiveFloat = 25
    """The logits are the cosines times this, over the class spacing."""


class RidgeHead(ScatterHead):
    settings_type = RidgeSettings

    def centre_scorer(self) -> CentreScorer:
        return RidgeScorer(self)


class RidgeScorer:
    """Scores a class by its whitened cosine: logit_k = cosine_scale / spacing * cosine_k.

    A photo that is far from every class has only low cosines, and so a low confidence. The closer together the classes
    lie, the more a small difference in cosine means, so dividing by their spacing calibrates the confidences.
    """

    def __init__(self, head: RidgeHead) -> None:
        self._lda = head.fit_lda(head.config.shrinkage_samples_per_dim)
        self._scale = head.settings.cosine_scale / self._lda.class_spacing()
        self._detector = NoveltyDetector(self._lda, head.config, head.threshold_shift.item())

    def __call__(self, embeddings: Rows) -> tuple[Rows, Rows]:
        logits, excess = self.held_out(embeddings)
        return logits, self._detector.novelty(excess)

    def held_out(self, embeddings: Rows) -> tuple[Rows, Rows]:
        return self._logits_and_excess(self._lda.compare(embeddings))

    def left_out(self, embeddings: Rows, classes: Indices) -> tuple[Rows, Rows]:
        return self._logits_and_excess(self._lda.compare_left_out(embeddings, classes))

    def _logits_and_excess(self, comparison: Comparison) -> tuple[Rows, Rows]:
        novelty_scores = self._detector.scores(comparison)
        return self._scale * comparison.cosines, self._detector.excess(novelty_scores)
