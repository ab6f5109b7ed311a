"""The default head, `language`: shrinkage LDA on the photos, with the class names as a prior.

A photo's embedding is scored in these steps. `LanguageScorer` performs the first five.

1. `lda`: The embedding and the class means are whitened by the covariance that all classes share. That yields the
   photo's cosine and distance to each class. Before that, `photo_prior` damps the effects of the camera and the light.
2. The cosines are scaled into logits, by `CosineLogits` below.
3. `name_prior`: Each class gains a logit for how well the photo fits its name. This matters most with few photos.
4. `novelty`: The distance, the cosine and the fit to the name are compared with those of a typical photo of each class.
   A photo that falls too far short for every class is unknown. A photo of poor quality gets an allowance.
5. `zero_shot`: If some classes have a name but no photos, they receive a share of the probability.
6. `subclusters`: A class of dissimilar things may have been split. Its subclusters went through the steps above as
   separate classes, and their probabilities are now added up.
7. `calibration`: The logits are multiplied by a factor of at most 1, which was measured on the model's examples.

`ScatterHead.scorer` performs the last two steps. A backbone without a text tower skips steps 3 and 5.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from evergrow.encoders.embeddings import EmbeddingLayout
from evergrow.heads.arrays import Indices, Rows, normalised, padded, squared_lengths
from evergrow.heads.base import Texts
from evergrow.heads.config import HeadConfig
from evergrow.heads.lda import Comparison, ShrinkageLDA
from evergrow.heads.name_prior import NamePrior
from evergrow.heads.novelty import NoveltyDetector, PriorNovelty
from evergrow.heads.scatter import CentreScorer, ScatterHead
from evergrow.heads.zero_shot import ZeroShotClassifier, ZeroShotMixer
from evergrow.utils.settings import Settings


class LanguageSettings(Settings):
    cosine_scale: PositiveFloat = HeadConfig.cosine_scale
    """The logits of classes with photos are proportional to this."""
    lone_cost: NonNegativeFloat = 0
    """A class's logit is lowered by this over its number of photos, so that a class with one photo takes fewer photos
    from its neighbours."""


class LanguageHead(ScatterHead):
    """Keeps a text embedding per class, besides the statistics of `ScatterHead`.

    Attributes:
        texts: A unit vector per class, or zeros for a meaningless name, (classes, text_width). Without a text tower,
            text_width is 0.
        blank: The embedding of the text "blank image", (text_width,). It is empty until a name-only class is added.
        text_scale: The backbone's factor from image-text cosines to logits, (1,).
        shrinkage_samples_per_dim: The value from `HeadConfig` that suits this model's backbone, (1,).
    """

    settings_type = LanguageSettings
    reads_names = True
    parameter_names = (*ScatterHead.parameter_names, "texts", "blank")
    buffer_names = (*ScatterHead.buffer_names, "text_scale", "shrinkage_samples_per_dim")
    # The weights file keeps the name that this array had when the file format was fixed.
    stored_names: ClassVar = {**ScatterHead.stored_names, "shrinkage_samples_per_dim": "images_a_direction"}

    def __init__(self, settings: LanguageSettings, width: int, config: HeadConfig | None = None) -> None:
        super().__init__(settings, width, config)
        self.texts = np.empty((0, 0), np.float32)
        self.blank = np.empty(0, np.float32)
        self.text_scale = np.zeros(1, np.float32)
        self.shrinkage_samples_per_dim = np.full(1, self.config.shrinkage_samples_per_dim, np.float32)

    @property
    def layout(self) -> EmbeddingLayout:
        return EmbeddingLayout(self.width, text_width=self.texts.shape[1])

    def grow(self, class_count: int) -> None:
        super().grow(class_count)
        self.texts = padded(self.texts, class_count)

    def keep(self, class_indices: Sequence[int]) -> None:
        super().keep(class_indices)
        self.texts = self.texts[list(class_indices)]

    def absorb(self, other: Self, class_indices: Sequence[int]) -> None:
        """Add another head's photos and texts. A class that already has a text here keeps that text."""
        super().absorb(other, class_indices)
        if not other.has_texts():
            return
        texts = other.texts
        if self.has_texts():
            existing = self.texts[list(class_indices)]
            texts = np.where(existing.any(1, keepdims=True), existing, other.texts)
        self.set_texts(class_indices, Texts(texts, other.text_scale.item(), other.blank))

    def set_texts(self, class_indices: Sequence[int], texts: Texts) -> None:
        # The array has no columns until the first texts arrive.
        new_columns = texts.embeddings.shape[1] - self.texts.shape[1]
        self.texts = np.pad(self.texts, ((0, 0), (0, new_columns)))
        self.texts[list(class_indices)] = texts.embeddings
        self.text_scale[0] = texts.scale
        self.shrinkage_samples_per_dim[0] = self.config.shrinkage_samples_per_dim_with_texts
        if texts.blank is not None and texts.blank.size:
            self.blank = texts.blank

    def has_texts(self) -> bool:
        return self.layout.text_width > 0

    def centre_scorer(self) -> CentreScorer:
        if self.counts.any():
            return LanguageScorer(self)
        return NameOnlyScorer(self)

    def text_aligned_means(self) -> Rows:
        """Return the text-aligned means of the classes with photos, (photo_classes, text_width).

        They are scaled as if every embedding had been normalised before averaging. The embeddings' typical squared
        length is recovered from the running sums, as the squared length of the means plus the variance around them.
        """
        has_photos = self.counts > 0
        means = self.layout.text_aligned(self.means[has_photos])
        text_scatter = self.scatter_diagonal()[self.layout.text_columns]
        variance = float(text_scatter.sum()) / max(1, self.degrees_of_freedom.item())
        share_outside_means = float((1 - 1 / self.counts[has_photos]).mean())
        squared_length = float(squared_lengths(means).mean()) + variance * share_outside_means
        return means / max(1e-12, squared_length) ** 0.5


class CosineLogits:
    """Turns the whitened cosines of `ShrinkageLDA` into logits.

    For class k with n_k photos, and the cosine e_k that a new photo of that class is expected to have:

        logit_k = scale * e_k / mean(e) * (cosine_k - e_k) - lone_cost / n_k
        scale   = cosine_scale * exp(f) / spacing ** spacing_exponent
        f       = log_scale_offset - log_scale_per_agreement * agreement - log_scale_per_inverse_count * mean(1 / n)

    A mean of few photos is noisy, so new photos have a lower cosine to it. Subtracting e_k makes small and large
    classes compete fairly. The scale is larger when classes lie close together, since a small difference in cosine then
    means more. It is smaller when the means are noisy, and when the names already supply the same evidence.
    """

    def __init__(self, lda: ShrinkageLDA, agreement: float, lone_cost: float, config: HeadConfig) -> None:
        log_factor = (
            config.log_scale_offset
            - config.log_scale_per_agreement * agreement
            - config.log_scale_per_inverse_count * float((1 / lda.counts).mean())
        )
        spacing = lda.class_spacing(config.spacing_sample_size)
        scale = config.cosine_scale * math.exp(log_factor) / spacing**config.spacing_exponent
        expected = lda.expected_cosines
        if not config.class_size_correction:
            expected = np.full_like(expected, expected.mean())
        self._weights = scale * (expected / expected.mean())
        self._bias = -self._weights * expected - lone_cost / lda.counts

    def __call__(self, cosines: Rows) -> Rows:
        return self._weights * cosines + self._bias


class _Scores(NamedTuple):
    logits: Rows
    """(batch, classes)"""
    novelty: Rows
    """From 0 to 1, (batch,)."""
    novelty_excess: Rows
    """The lowest novelty score among the classes with photos, minus the uncalibrated threshold, (batch,)."""


class LanguageScorer:
    """Scores embeddings for a head in which at least one class has photos. The constructor fits every stage."""

    def __init__(self, head: LanguageHead) -> None:
        config = head.config
        has_photos = head.counts > 0
        self._layout = head.layout
        # The stages use the standard cosine scale. If the recipe sets another, all logits are rescaled by the ratio.
        self._user_scale = head.settings.cosine_scale / config.cosine_scale
        # The stages put the classes with photos first, and the name-only classes last. This is each class's column.
        self._columns = np.argsort(np.argsort(~has_photos, kind="stable"))

        self._lda = head.fit_lda(head.shrinkage_samples_per_dim.item())
        self._name_prior = None
        self._mixer = None
        agreement = 0.0
        if head.has_texts():
            means = head.text_aligned_means()
            # A model that has trained must keep its answers, and is never calibrated on its examples.
            limits_borrowing = config.limit_borrowed_names and head.calibrated_on_examples.item()
            self._name_prior = NamePrior(means, head.texts[has_photos], self._lda.counts, config, limits_borrowing)
            agreement = self._name_prior.agreement
            if not has_photos.all():
                names = head.texts[~has_photos]
                zero_shot = ZeroShotClassifier(names, head.text_scale.item(), head.blank, means, config)
                self._mixer = ZeroShotMixer(zero_shot, means, head.texts[has_photos], config)
        lone_cost = head.settings.lone_cost + config.occasion_lone_cost * (1 - 1 / head.photos_per_sample.item())
        self._cosine_logits = CosineLogits(self._lda, agreement, lone_cost, config)
        # `NamePrior.novelty_scores` is scaled so that its standard deviation is about equal to the agreement.
        self._detector = NoveltyDetector(self._lda, config, head.threshold_shift.item(), name_deviation=agreement)
        self._prior_novelty = None
        if prior := head.prior:
            self._prior_novelty = PriorNovelty(prior, head.means[has_photos], self._lda, config)

    def __call__(self, embeddings: Rows) -> tuple[Rows, Rows]:
        scores = self._score_new(embeddings)
        return scores.logits, scores.novelty

    def held_out(self, embeddings: Rows) -> tuple[Rows, Rows]:
        scores = self._score_new(embeddings)
        return scores.logits, scores.novelty_excess

    def left_out(self, embeddings: Rows, classes: Indices) -> tuple[Rows, Rows]:
        columns = self._columns[classes]
        comparison = self._lda.compare_left_out(embeddings, columns)
        novelty_scores = self._detector.scores(comparison)
        if self._prior_novelty:
            novelty_scores = novelty_scores + self._prior_novelty.scores_left_out(embeddings, columns)
        # Remove each photo from its class's mean text similarity. Its gap to that mean then grows by n / (n - 1).
        is_own_class = columns[:, None] == np.arange(self._lda.class_count)
        name_novelty_factors = 1 + is_own_class / (self._lda.counts[columns, None] - 1)
        scores = self._score(embeddings, comparison, novelty_scores, name_novelty_factors)
        return scores.logits, scores.novelty_excess

    def _score_new(self, embeddings: Rows) -> _Scores:
        comparison = self._lda.compare(embeddings)
        novelty_scores = self._detector.scores(comparison)
        if self._prior_novelty:
            novelty_scores = novelty_scores + self._prior_novelty.scores(embeddings)
        return self._score(embeddings, comparison, novelty_scores)

    def _score(
        self, embeddings: Rows, comparison: Comparison, novelty_scores: Rows, name_novelty_factors: Rows | float = 1
    ) -> _Scores:
        """Compute the logits, and add the names' part to them and to the novelty scores."""
        logits = self._cosine_logits(comparison.cosines)
        if self._name_prior:
            text_aligned = normalised(self._layout.text_aligned(embeddings))
            logits = logits + self._name_prior.logits(text_aligned)
            novelty_scores = novelty_scores + name_novelty_factors * self._name_prior.novelty_scores(text_aligned)

        logits = self._user_scale * logits
        excess = self._detector.excess(novelty_scores)
        novelty = self._detector.novelty(excess)

        if self._mixer:
            logits, novelty = self._mixer.mix(text_aligned, logits, novelty_scores, novelty)
            logits = np.take(logits, self._columns, axis=1)
        return _Scores(logits, novelty, excess)


class NameOnlyScorer:
    """Scores embeddings for a head in which no class has photos."""

    def __init__(self, head: LanguageHead) -> None:
        self._layout = head.layout
        self._zero_shot = ZeroShotClassifier(head.texts, head.text_scale.item(), head.blank, None, head.config)

    def __call__(self, embeddings: Rows) -> tuple[Rows, Rows]:
        return self._zero_shot(normalised(self._layout.text_aligned(embeddings)))

    def held_out(self, embeddings: Rows) -> tuple[Rows, Rows]:
        raise ValueError("The head has no photos to validate against.")

    def left_out(self, embeddings: Rows, classes: Indices) -> tuple[Rows, Rows]:
        raise ValueError("The head has no photos to leave out.")
