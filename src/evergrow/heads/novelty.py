"""The novelty stage: how unlike every taught class a photo is, and whether that makes it unknown."""

import numpy as np

from evergrow.heads.arrays import Rows, sigmoid
from evergrow.heads.config import HeadConfig
from evergrow.heads.lda import Comparison, ShrinkageLDA


class NoveltyDetector:
    """Scores photos by how far they fall short of a typical new photo of each class.

    For class k, with the squared distance d and the cosine from `ShrinkageLDA`:

        score_k = distance_weight * log(d_k / expected_d_k + distance_floor)
                + cosine_weight * (1 - cosine_k / expected_cosine_k)

    A typical photo of the class scores about 0. The distance term catches photos that are far from everything. The
    cosine term catches photos that lie between the classes. The default head adds a third term for the class's name,
    `NamePrior.novelty_scores`.

    The threshold is set so that about one known photo in twenty exceeds it. Each term contributes a margin, and the
    margins add as independent standard deviations do:

        threshold = threshold_offset + sqrt(distance_margin² + cosine_margin² + name_margin²)
        excess    = min_k(score_k) - threshold
        novelty   = sigmoid(novelty_slope * (excess - threshold_shift))

    A photo with a novelty above 0.5 is unknown.

    Args:
        threshold_shift: The correction to the threshold that `calibration` has measured on the examples.
        name_deviation: The standard deviation of the name term, if the caller adds that term to the scores.

    References:
        Lee et al., "A simple unified framework for detecting out-of-distribution samples and adversarial attacks",
        2018, for the Mahalanobis distance to the nearest class.
    """

    def __init__(
        self, lda: ShrinkageLDA, config: HeadConfig, threshold_shift: float, name_deviation: float = 0
    ) -> None:
        self._lda = lda
        self._config = config
        self._threshold_shift = threshold_shift

        # With one class, the centre is that class's mean, so the cosine says nothing and its weight is 0.
        has_several_classes = lda.class_count > 1
        unweighted_deviation = self._relative_cosine_deviation()
        cosine_deviation = min(unweighted_deviation, config.max_cosine_deviation) if has_several_classes else 0
        self._cosine_weight = cosine_deviation / unweighted_deviation

        cosine_margin = config.threshold_deviations * cosine_deviation
        name_margin = config.threshold_deviations * name_deviation
        margin = (config.distance_margin**2 + cosine_margin**2 + name_margin**2) ** 0.5
        self._threshold = config.threshold_offset + margin
        if has_several_classes:
            self._threshold = max(self._threshold, config.min_threshold)

    def scores(self, comparison: Comparison) -> Rows:
        """Return each photo's novelty score for each class, (batch, classes)."""
        relative_distances = comparison.squared_distances / self._lda.expected_squared_distances
        distance_term = np.log(relative_distances + self._config.distance_floor)
        cosine_term = 1 - comparison.cosines / self._lda.expected_cosines
        return self._config.distance_weight * distance_term + self._cosine_weight * cosine_term

    def excess(self, scores: Rows) -> Rows:
        """Return how far each photo's lowest score lies above the uncalibrated threshold, (batch,)."""
        return scores.min(axis=1) - self._threshold

    def novelty(self, excess: Rows) -> Rows:
        """Return a number from 0 to 1 for each photo, which is 0.5 at the calibrated threshold, (batch,)."""
        return sigmoid(self._config.novelty_slope * (excess - self._threshold_shift))

    def _relative_cosine_deviation(self) -> float:
        """Return the standard deviation of a known photo's cosine to its class, as a share of the expected cosine."""
        config = self._config
        measured_sum = self._lda.cosine_scatter(config.deviation_sample_size)
        prior_sum = config.prior_cosine_photos * config.prior_cosine_deviation**2
        variance = (measured_sum + prior_sum) / (self._lda.degrees_of_freedom + config.prior_cosine_photos)
        return variance**0.5 / float(self._lda.expected_cosines.mean())
