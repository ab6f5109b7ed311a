"""Classes that are known only by name, alone or beside classes that have photos.

All embeddings in this module are text-aligned parts of unit length, (batch, text_width).
"""

import numpy as np

from evergrow.heads.arrays import Rows, logsumexp, sigmoid
from evergrow.heads.config import HeadConfig


class ZeroShotClassifier:
    """Scores photos against the names of classes that have no photos.

    For an embedding x and the text embedding t_j of class j:

        logit_j = text_scale * x · t_j
        novelty = sigmoid(name_novelty_slope * min_j(required_j - x · t_j))

    The required cosine is the largest of three: `min_name_cosine`, the photo's cosine to the text "blank image", and
    the cosine of the other classes' photos to t_j plus `name_cosine_margin`.

    Args:
        texts: The text embeddings of the name-only classes, (name_only_classes, text_width).
        text_scale: The backbone's factor from cosines to logits.
        blank: The embedding of the text "blank image", (text_width,).
        photo_means: The mean embeddings of the classes with photos, (photo_classes, text_width), if there are any.

    References:
        Radford et al., "Learning transferable visual models from natural language supervision", 2021.
    """

    def __init__(
        self, texts: Rows, text_scale: float, blank: Rows, photo_means: Rows | None, config: HeadConfig
    ) -> None:
        self.texts = texts
        self.text_scale = text_scale
        self._blank = blank
        self._config = config
        self._min_cosines = np.full(len(texts), config.min_name_cosine, np.float32)
        if photo_means is not None:
            taught_cosines = photo_means.mean(0) @ texts.T
            self._min_cosines = np.maximum(self._min_cosines, taught_cosines + config.name_cosine_margin)

    def __call__(self, text_aligned: Rows) -> tuple[Rows, Rows]:
        """Return the logits, (batch, name_only_classes), and the novelty, (batch,)."""
        cosines = text_aligned @ self.texts.T
        required = np.maximum(self._min_cosines, text_aligned @ self._blank[:, None])
        shortfall = (required - cosines).min(axis=1)
        return self.text_scale * cosines, sigmoid(self._config.name_novelty_slope * shortfall)


class ZeroShotMixer:
    """Divides the probability between the classes with photos and the name-only classes.

    The logits of the two groups are not comparable. Texts are the only evidence that both groups have, so texts decide
    between the groups, and each group's own logits decide within it. With s = group_scale * text_scale, classes with
    photos k and name-only classes j:

        evidence_k = s * x · t_k + bonus_k - novelty_penalty * novelty_score_k
        log_odds   = logsumexp_j(s * x · t_j) - logsumexp_k(evidence_k)

    The name-only classes share the probability sigmoid(log_odds). The bonus lets a class with photos win on its own
    mean embedding by `photo_class_lead`, however poor its name is.

    Args:
        photo_means: The mean embeddings of the classes with photos, (photo_classes, text_width).
        photo_texts: The text embeddings of those classes, (photo_classes, text_width).
    """

    def __init__(self, zero_shot: ZeroShotClassifier, photo_means: Rows, photo_texts: Rows, config: HeadConfig) -> None:
        self._zero_shot = zero_shot
        self._photo_texts = photo_texts
        self._config = config
        self._scale = config.group_scale * zero_shot.text_scale
        name_only_evidence = logsumexp(self._scale * photo_means @ zero_shot.texts.T)[:, 0]
        own_name_evidence = self._scale * (photo_means * photo_texts).sum(1)
        deficits = name_only_evidence - own_name_evidence
        self._bonuses = np.maximum(deficits + config.photo_class_lead, config.min_photo_class_bonus)

    def mix(self, text_aligned: Rows, logits: Rows, novelty_scores: Rows, novelty: Rows) -> tuple[Rows, Rows]:
        """Extend the results for the classes with photos to all classes.

        Args:
            logits: The logits of the classes with photos, (batch, photo_classes).
            novelty_scores: The novelty scores for those classes, (batch, photo_classes).
            novelty: The novelty among those classes, (batch,).

        Returns:
            The logits, with the name-only classes last, (batch, classes), and the novelty, (batch,). The novelty is the
            mean of the two groups' novelties, weighted by their probabilities.
        """
        name_logits, name_novelty = self._zero_shot(text_aligned)
        penalty: Rows | float = self._config.novelty_penalty
        if self._config.gate_novelty_penalty:
            # A photo that fits no name either is unknown. Its novelty must not push it towards the name-only classes.
            fits_a_name = np.minimum(2 - 2 * name_novelty, 1)
            penalty = penalty * fits_a_name[:, None]
        evidence = self._scale * text_aligned @ self._photo_texts.T + self._bonuses - penalty * novelty_scores
        log_odds = logsumexp(self._config.group_scale * name_logits) - logsumexp(evidence)

        photo_group = logits - logsumexp(logits)
        name_group = name_logits - logsumexp(name_logits) + log_odds
        name_probability = sigmoid(log_odds.sum(axis=1))
        mixed_novelty = novelty + name_probability * (name_novelty - novelty)
        return np.concatenate([photo_group, name_group], axis=1), mixed_novelty
