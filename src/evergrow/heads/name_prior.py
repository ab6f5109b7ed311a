"""What class names add to their photos: a logit, as far as the photos show that the names mean something.

Images and texts lie in separate cones, so both are centred. The constants were chosen on validation images of the data
sets in docs/accuracy.md, and are for SigLIP's cosines.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

WEIGHT, FADING = 100, 1 / 3
"""A name's weight is this times the agreement, over the class's photos to this power."""
SHARPNESS, OWN_NAME = 30, 6
"""A class takes a softmax of all names by how they fit its photos, in which its own has this start."""
STRANGENESS = 25


class NamePrior:
    def __init__(self, means: Tensor, texts: Tensor, counts: Tensor) -> None:
        """Each row is a class with photos. `means` are of unit features, and a class without a text has zeros."""
        device = means.device
        means, texts, counts = means.cpu(), texts.cpu(), counts.cpu()
        has_text, centre = texts.any(1), means.mean(0)
        directions = F.normalize(means - centre, dim=1)
        names = F.normalize(texts - texts.sum(0) / max(1, int(has_text.sum())), dim=1, eps=1e-4) * has_text[:, None]
        self.agreement = max(0, float((directions * names).sum()) / max(1, int(has_text.sum())))
        """This is the mean cosine of a class's photos to its name. It is near 0 for codes, and 0.3 for plain words."""

        # A class whose name means nothing would lose its photos to a similar class whose name does. So it borrows the
        # names that fit its photos, which leaves the choice between the two to the photos.
        parts = []
        for rows in torch.arange(len(means)).split(1000):
            fits = SHARPNESS * directions[rows] @ names.T + OWN_NAME * F.one_hot(rows, len(means))
            parts.append(fits.masked_fill(~has_text, -1e4).softmax(1) @ names)
        borrowed = torch.cat(parts)
        fit = (directions * borrowed).sum(1)
        weights = WEIGHT * self.agreement * counts**-FADING
        self._centre, self._directions = centre.to(device), (weights[:, None] * borrowed).to(device)
        self._bias = (-weights * (0.7 * self.agreement + 0.4 * (fit - fit.mean()))).to(device)
        self._texts, self._usual = texts.to(device), (means * texts).sum(1).to(device)

    def logits(self, images: Tensor) -> Tensor:
        """Take unit features in the texts' space, (batch, width), and give (batch, classes)."""
        return F.normalize(images - self._centre, dim=1) @ self._directions.T + self._bias

    def strangeness(self, images: Tensor) -> Tensor:
        """Say how much less a photo fits each name than that class's photos do. It varies by about the agreement."""
        return STRANGENESS * self.agreement * (self._usual - images @ self._texts.T)
