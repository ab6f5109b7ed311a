"""The head of `default` and `fast`: discriminant analysis with class names as a prior, and classes by name alone.

Classes with photos compete by those and by their names. Classes with a name alone compete by their texts. The texts,
the one scale that both kinds share, then divide the probability between the two groups. Without a text tower there are
only photos. The constants were chosen on validation images.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from evergrow.heads.arrays import Indices, Rows, logsumexp, normalised, sigmoid, squared_lengths
from evergrow.heads.base import Texts, padded
from evergrow.heads.discriminant import Comparison
from evergrow.heads.name_prior import NamePrior
from evergrow.heads.scatter import ScatterHead, ScatterScorer
from evergrow.utils.settings import Settings

IMAGES_A_DIRECTION, WITHOUT_TEXTS = 1 / 12, 1
"""The covariance is half trusted at so many images a direction. Other backbones than SigLIP gain from more caution."""
USUAL_SCALE, SPACED_CLASSES = 25, 256
GROUP_SHARPNESS, LEAD, STRANGENESS_COST = 0.45, 2, 1.6
"""Between the groups, a text's logit counts at this share. A class with photos leads by so much on its usual photo,
and loses so much for each unit of a photo's strangeness."""
LEAST_COSINE, ABOVE_KNOWN, NOVELTY_SHARPNESS = 0.06, 0.01, 50
"""A photo is of a class known by name if its cosine is at least this, and this much above that of the known photos."""


class LanguageSettings(Settings):
    cosine_scale: PositiveFloat = USUAL_SCALE
    """The logits of classes with photos grow with this. Without classes by name alone, it never moves the label."""
    lone_cost: NonNegativeFloat = 0
    """A class's logit is lower by this over its photos, so a class of one photo takes fewer from its neighbours."""


class LanguageHead(ScatterHead):
    settings_type = LanguageSettings
    reads_names = True
    learned = (*ScatterHead.learned, "texts", "blank")
    counters = (*ScatterHead.counters, "text_scale", "images_a_direction")

    def __init__(self, settings: LanguageSettings, width: int) -> None:
        super().__init__(settings, width)
        self.texts = np.empty((0, 0), np.float32)
        """Each class has a unit vector, or zeros. The start of a feature, as wide as they are, shares their space."""
        self.blank = np.empty(0, np.float32)
        """This is the text of a blank frame, which is no class's photo."""
        self.text_scale = np.zeros(1, np.float32)
        self.images_a_direction = np.full(1, WITHOUT_TEXTS, np.float32)

    def grow(self, classes: int) -> None:
        super().grow(classes)
        self.texts = padded(self.texts, classes)

    def keep(self, class_indices: Sequence[int]) -> None:
        super().keep(class_indices)
        self.texts = self.texts[list(class_indices)]

    def absorb(self, other: Self, class_indices: Sequence[int]) -> None:
        """A class that both have keeps the text that it has here."""
        super().absorb(other, class_indices)
        if other.has_texts():
            own = self.texts[list(class_indices)] if self.has_texts() else other.texts
            vectors = np.where(own.any(1, keepdims=True), own, other.texts)
            self.set_texts(class_indices, Texts(vectors, other.text_scale.item(), other.blank))

    def set_texts(self, class_indices: Sequence[int], texts: Texts) -> None:
        self.texts = padded(self.texts.T, texts.classes.shape[1]).T.copy()
        self.texts[list(class_indices)] = texts.classes
        self.text_scale[0], self.images_a_direction[0] = texts.scale, IMAGES_A_DIRECTION
        if texts.blank is not None and texts.blank.size:
            self.blank = texts.blank

    def has_texts(self) -> bool:
        return bool(self.texts.shape[1])

    def whole_scorer(self) -> ScatterScorer:
        return _Scorer(self)

    def text_means(self) -> Rows:
        """Give the means of the classes with photos in the texts' space, as if each feature were of unit length."""
        width, filled = self.texts.shape[1], self.counts > 0
        means, diagonal = self.means[filled, :width], np.arange(1, width + 1).cumsum() - 1
        variance = float(self.scatter[diagonal].sum()) / max(1, self.degrees_of_freedom.item())
        squared = float(squared_lengths(means).mean()) + variance * float((1 - 1 / self.counts[filled]).mean())
        return means / max(1e-12, squared) ** 0.5


class _Scorer:
    """The head's work that depends on no image."""

    def __init__(self, head: LanguageHead) -> None:
        filled = head.counts > 0
        self._places = np.argsort(np.argsort(~filled, kind="stable"))
        """Each class has this place once those with photos are put first."""
        self._width, self._text_scale = head.texts.shape[1], head.text_scale.item()
        self._texts, self._names, self._blank = head.texts[filled], head.texts[~filled], head.blank
        self._least_cosines = np.full(len(self._names), LEAST_COSINE, np.float32)
        self._space = space = head.discriminant(head.images_a_direction.item()) if filled.any() else None
        if not space:
            return
        means = head.text_means()
        self._prior = NamePrior(means, self._texts, space.counts) if self._width else None
        self._agreement = self._prior.agreement if self._prior else 0
        self._scale = head.settings.cosine_scale / USUAL_SCALE
        # A cosine says more where classes lie close and their means are sure, and less where names say the same.
        sureness = math.exp(0.3 - 0.6 * self._agreement - float((1 / space.counts).mean()))
        sharpness = USUAL_SCALE * sureness / space.spacing(SPACED_CLASSES) ** 2
        # A photo has a lower cosine to a mean of few photos, so such a class is judged by a lower standard.
        relative = space.own_cosines / space.own_cosines.mean()
        self._weights, self._bias = sharpness * relative, -sharpness * relative * space.own_cosines
        self._bias -= head.settings.lone_cost / space.counts
        if len(self._names):
            sharpness = GROUP_SHARPNESS * self._text_scale
            behind = logsumexp(sharpness * means @ self._names.T)[:, 0] - sharpness * (means * self._texts).sum(1)
            self._lifts = np.maximum(behind + LEAD, 0.5)
            self._least_cosines = np.maximum(means.mean(0) @ self._names.T + ABOVE_KNOWN, LEAST_COSINE)

    def __call__(self, embeddings: Rows) -> tuple[Rows, Rows]:
        if not self._space:
            return self._by_name(self._images(embeddings))
        return self._scored(embeddings, self._space.compare(embeddings))[:2]

    def left_out(self, embeddings: Rows, classes: Indices) -> tuple[Rows, Rows]:
        assert self._space
        places = self._places[classes]
        # A photo has drawn its class's usual fit to the name towards its own.
        stretch = 1 + (places[:, None] == np.arange(len(self._space.counts))) / (self._space.counts[places, None] - 1)
        return self._scored(embeddings, self._space.compare_left_out(embeddings, places), stretch)[::2]

    def _images(self, embeddings: Rows) -> Rows:
        return normalised(embeddings[:, : self._width]) if self._width else embeddings

    def _scored(self, embeddings: Rows, comparison: Comparison, stretch: Rows | float = 1) -> tuple[Rows, Rows, Rows]:
        """Give the logits, the novelty, and the strangeness beyond the limit among the classes with photos."""
        assert self._space
        images = self._images(embeddings)
        logits, strangeness = self._weights * comparison.cosines + self._bias, self._space.strangeness(comparison)
        if self._prior:
            logits = logits + self._prior.logits(images)
            strangeness = strangeness + stretch * self._prior.strangeness(images)
        logits, excess = self._scale * logits, self._space.excess(strangeness, self._agreement)
        novelty = self._space.novelty(excess)
        if not len(self._names):
            return logits, novelty, excess

        named_logits, named_novelty = self._by_name(images)
        with_photos = GROUP_SHARPNESS * self._text_scale * images @ self._texts.T + self._lifts
        # A photo that does not fit the names either is a stranger, and is no likelier for that to be of a named class.
        fits_names = np.minimum(2 - 2 * named_novelty, 1)
        with_photos = with_photos - STRANGENESS_COST * fits_names[:, None] * strangeness
        odds = logsumexp(GROUP_SHARPNESS * named_logits) - logsumexp(with_photos)
        joined = np.concatenate([logits - logsumexp(logits), named_logits - logsumexp(named_logits) + odds], axis=1)
        novelty = novelty + sigmoid(odds.sum(axis=1)) * (named_novelty - novelty)
        return np.take(joined, self._places, axis=1), novelty, excess

    def _by_name(self, images: Rows) -> tuple[Rows, Rows]:
        cosines = images @ self._names.T
        least = np.maximum(self._least_cosines, images @ self._blank[:, None])
        return self._text_scale * cosines, sigmoid(NOVELTY_SHARPNESS * (least - cosines).min(axis=1))
