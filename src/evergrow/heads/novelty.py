"""The novelty stage: how unlike every taught class a photo is, and whether that makes it unknown."""

import numpy as np

from evergrow.heads.arrays import Indices, Rows, normalised, sigmoid, squared_lengths
from evergrow.heads.config import HeadConfig
from evergrow.heads.lda import Comparison, ShrinkageLDA
from evergrow.heads.photo_prior import PhotoPrior


class NoveltyDetector:
    """Scores photos by how far they fall short of a typical new photo of each class.

    For class k, with the squared distance d and the cosine from `ShrinkageLDA`:

        score_k = distance_weight * log(d_k / expected_d_k + distance_floor)
                + cosine_weight * (1 - cosine_k / expected_cosine_k)

    A typical photo of the class scores about 0. The distance term catches photos that are far from everything. The
    cosine term catches photos that lie between the classes. The default head adds a third term for the class's name,
    `NamePrior.novelty_scores`, and two more if it has a photo prior, in `PriorNovelty`.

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


class PriorNovelty:
    """The two terms that the photo prior adds to the novelty score of an embedding x for class k.

    The *quality term* is an allowance for a photo that is noisier, blurrier, more compressed or worse lit than the
    taught ones. Damping removes the effect that such a fault has on all photos. The rest of its effect differs from
    photo to photo, so the probes estimate its size, and the score is lowered to match. With the mean c of the class
    means, and LDA's variance within a class:

        degradation = |max(0, probes (x - c))|²
        floor       = quality_variance_share * variance
        quality     = -quality_weight * log((floor + degradation) / (floor + the mean degradation within a class))

    The *subject term* catches a photo of something else entirely, which a class of very varied photos would otherwise
    accept. After the prior's mean embedding g is subtracted, such a photo has a cosine near 0 with every class. A mean
    of few photos is noisy, so a lower cosine to it is required:

        required_k = min_subject_cosine * n_k / (n_k + 1)
        subject_k  = subject_weight * max(0, required_k - cosine(damped(x - g), damped(μ_k - g)))

    Args:
        means: The class means μ_k, (classes, width).
        lda: The LDA of those classes, which has their numbers of photos n_k.
    """

    def __init__(self, prior: PhotoPrior, means: Rows, lda: ShrinkageLDA, config: HeadConfig) -> None:
        self._prior = prior
        self._config = config
        self._counts = lda.counts
        self._required_cosines = config.min_subject_cosine * lda.counts / (lda.counts + 1)
        self._usual_probe_values = means.mean(0) @ prior.probes.T
        self._floor = config.quality_variance_share * lda.variance
        # Only values that are worse than usual count, which is half of each probe's variance.
        degradation_sum = lda.probe_scatter / 2
        self._usual_degradation = (degradation_sum + config.prior_degradation) / (lda.degrees_of_freedom + 1)
        self._means = prior.damped(means - prior.centre, config)
        self._unit_means = normalised(self._means)

    def scores(self, embeddings: Rows) -> Rows:
        """Return the sum of both terms, (batch, classes)."""
        cosines = normalised(self._from_centre(embeddings)) @ self._unit_means.T
        return self._quality_term(embeddings) + self._subject_term(cosines)

    def scores_left_out(self, embeddings: Rows, classes: Indices) -> Rows:
        """Score taught photos, each as if it had not gone into the mean of its class."""
        photos = self._from_centre(embeddings)
        cosines = normalised(photos) @ self._unit_means.T
        sum_of_others = self._counts[classes, None] * self._means[classes] - photos
        cosines[np.arange(len(classes)), classes] = (normalised(photos) * normalised(sum_of_others)).sum(1)
        return self._quality_term(embeddings) + self._subject_term(cosines)

    def _from_centre(self, embeddings: Rows) -> Rows:
        return self._prior.damped(embeddings - self._prior.centre, self._config)

    def _quality_term(self, embeddings: Rows) -> Rows:
        degradation = squared_lengths(np.maximum(embeddings @ self._prior.probes.T - self._usual_probe_values, 0))
        return -self._config.quality_weight * np.log(
            (self._floor + degradation) / (self._floor + self._usual_degradation)
        )

    def _subject_term(self, cosines: Rows) -> Rows:
        return self._config.subject_weight * np.maximum(self._required_cosines - cosines, 0)
