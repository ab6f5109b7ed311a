"""What class names add to their photos: a logit, as far as the photos show that the names mean something.

Images and texts lie in separate cones, so both are centred. The constants were chosen on validation images, and are
for SigLIP's cosines.
"""

import numpy as np

from evergrow.heads.arrays import Rows, in_parts, normalised, softmax, squared_lengths

WEIGHT, FADING = 100, 1 / 3
"""A name's weight is this times the agreement, over the class's photos to this power."""
SHARPNESS, OWN_NAME = 30, 6
"""A class takes a softmax of all names by how they fit its photos, in which its own has this start."""
STRANGENESS = 25


class NamePrior:
    def __init__(self, means: Rows, texts: Rows, counts: Rows) -> None:
        """Each row is a class with photos. `means` are of unit features, and a class without a text has zeros."""
        has_text, self._centre = squared_lengths(texts) > 0, means.mean(0)
        directions, named = normalised(means - self._centre), max(1, int(has_text.sum()))
        names = normalised(texts - texts.sum(0) / named, 1e-4) * has_text
        self.agreement = max(0, float((directions * names).sum()) / named)
        """This is the mean cosine of a class's photos to its name. It is near 0 for codes, and 0.3 for plain words."""

        # A class whose name means nothing would lose its photos to a similar class whose name does. So it borrows the
        # names that fit its photos, which leaves the choice between the two to the photos.
        borrowed = np.empty_like(names)
        for part in in_parts(len(means)):
            fits = SHARPNESS * directions[part] @ names.T
            fits[:, part][np.diag_indices(len(fits))] += OWN_NAME
            borrowed[part] = softmax(np.where(has_text.T, fits, -1e4)) @ names
        fit = (directions * borrowed).sum(1)
        weights = WEIGHT * self.agreement * counts**-FADING
        self._directions = weights[:, None] * borrowed
        self._bias = -weights * (0.7 * self.agreement + 0.4 * (fit - fit.mean()))
        self._texts, self._usual = texts, (means * texts).sum(1)

    def logits(self, images: Rows) -> Rows:
        """Take unit features in the texts' space, (batch, width), and give (batch, classes)."""
        return normalised(images - self._centre) @ self._directions.T + self._bias

    def strangeness(self, images: Rows) -> Rows:
        """Say how much less a photo fits each name than that class's photos do. It varies by about the agreement."""
        return STRANGENESS * self.agreement * (self._usual - images @ self._texts.T)
