"""The name prior: evidence from the names of classes that also have photos."""

import numpy as np

from evergrow.heads.arrays import Rows, batch_slices, normalised, softmax, squared_lengths
from evergrow.heads.config import HeadConfig

MASKED_LOGIT = -1e4
"""The logit that removes a class without a text from a softmax."""


class NamePrior:
    """Adds a logit for how well a photo fits each class's name, as far as the names have proved to be meaningful.

    Image embeddings and text embeddings lie in two separate cones, so each kind is centred on its own mean and then
    normalised. Call the results u for a photo, p_k for the mean photo of class k, and t_k for its name. If that class
    has n_k photos:

        agreement = max(0, mean_k(p_k · t_k))
        s_kj      = softmax_j(name_mixing_scale * p_k · t_j + own_name_bonus * [j = k])
        b_k       = sum_j s_kj t_j
        w_k       = name_weight * agreement / n_k ** name_weight_decay
        weight_k  = sum_j s_kj min(w_k, w_j)
        offset_k  = name_offset_per_agreement * agreement + name_offset_per_fit * (p_k · b_k - mean_j(p_j · b_j))
        logit_k   = weight_k * (u · b_k - offset_k)

    The agreement is about 0.3 for plain words and near 0 for product codes, so meaningless names switch the prior off.

    b_k is usually just t_k. But a class with a meaningless name would lose its photos to a similar class with a good
    name. It therefore borrows the names that fit its photos, which leaves the choice between the two to the photos.
    A borrowed name weighs no more than it does for its owner. Otherwise a class with one photo, whose w_k is high,
    would use a large class's own name to take that class's photos.

    Args:
        means: Each class's mean of unit-length, text-aligned embeddings, (classes, text_width).
        texts: Each class's text embedding, or zeros if it has none, (classes, text_width).
        counts: The number of photos per class, which is at least 1, (classes,).
        limits_borrowing: If False, weight_k is just w_k.

    References:
        Liang et al., "Mind the gap: understanding the modality gap in multi-modal contrastive representation
        learning", 2022, for the two cones.
    """

    def __init__(self, means: Rows, texts: Rows, counts: Rows, config: HeadConfig, limits_borrowing: bool) -> None:
        self._config = config
        self._texts = texts
        self._centre = means.mean(0)
        self._mean_similarities = (means * texts).sum(1)

        has_text = squared_lengths(texts) > 0
        text_count = max(1, int(has_text.sum()))
        photo_directions = normalised(means - self._centre)
        name_directions = normalised(texts - texts.sum(0) / text_count, min_length=1e-4) * has_text
        self.agreement = max(0, float((photo_directions * name_directions).sum()) / text_count)

        own_weights = config.name_weight * self.agreement * counts**-config.name_weight_decay
        borrowed_names, limited_weights = self._borrow_names(photo_directions, name_directions, has_text, own_weights)
        weights = limited_weights if limits_borrowing else own_weights
        fits = (photo_directions * borrowed_names).sum(1)
        offsets = config.name_offset_per_agreement * self.agreement + config.name_offset_per_fit * (fits - fits.mean())
        self._weighted_names = weights[:, None] * borrowed_names
        self._bias = -weights * offsets

    def logits(self, text_aligned: Rows) -> Rows:
        """Return the logits to add, (batch, classes), for unit-length text-aligned embeddings, (batch, text_width)."""
        return normalised(text_aligned - self._centre) @ self._weighted_names.T + self._bias

    def novelty_scores(self, text_aligned: Rows) -> Rows:
        """Return how much worse each photo fits each name than that class's own photos do, (batch, classes).

        For known photos, the standard deviation of this term is roughly equal to the agreement.
        """
        shortfall = self._mean_similarities - text_aligned @ self._texts.T
        return self._config.name_novelty_weight * self.agreement * shortfall

    def _borrow_names(
        self, photo_directions: Rows, name_directions: Rows, has_text: Rows, own_weights: Rows
    ) -> tuple[Rows, Rows]:
        """Return b_k, (classes, text_width), and weight_k, (classes,), given each class's w_k."""
        borrowed = np.empty_like(name_directions)
        weights = np.empty_like(own_weights)
        for batch in batch_slices(len(photo_directions)):
            logits = self._config.name_mixing_scale * photo_directions[batch] @ name_directions.T
            rows = np.arange(len(logits))
            logits[rows, batch.start + rows] += self._config.own_name_bonus
            shares = softmax(np.where(has_text.T, logits, MASKED_LOGIT))
            borrowed[batch] = shares @ name_directions
            weights[batch] = (shares * np.minimum(own_weights[batch, None], own_weights)).sum(1)
        return borrowed, weights
