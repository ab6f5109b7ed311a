"""Class means under one shrunk, shared covariance: how close a feature is to each, and how close it should be.

Photos that the covariance was fitted to lie closer to their means than fresh ones will. Generalised cross-validation
gives the fresh ones' distance from the scatter alone, so nothing here needs a photo or depends on their order.
The constants were chosen on validation images of the data sets in docs/accuracy.md.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

NOISE_OF_GAPS, NOISE_OF_LENGTH = 0.65, 0.16
"""Until a class has two photos, its variance is taken as this share of that between the classes' photos. With only one
class, it is taken as this share of a feature's squared length."""
USUAL_DEVIATION, USUAL_DEVIATION_IMAGES = 0.12, 3
"""A photo's cosine to its class is taken to vary by this, as firmly as if so many photos had shown it."""
MOST_RELATIVE_DEVIATION = 0.4
"""Where that cosine varies by more than this share of its mean, it counts for less towards strangeness."""
LEAST_LIMIT = 0.9
"""Among several classes, a stranger has at least this strangeness. Some photos show their class only faintly, so each
class varies most along its own direction, and the scatter that all classes share hides that."""
SAMPLED_CLASSES = 64
LEAST_SPACING = 0.3


class Comparison(NamedTuple):
    """Inner products of features and class means, once both are centred and whitened."""

    features: Tensor  # (batch, 1): each with itself
    cross: Tensor  # (batch, classes)
    means: Tensor  # (classes) or (batch, classes): each with itself

    @property
    def cosines(self) -> Tensor:
        return self.cross / (self.features.sqrt() * self.means.sqrt()).clamp(min=1e-12)

    @property
    def squared_distances(self) -> Tensor:
        return (self.features - 2 * self.cross + self.means).clamp(min=0)


class Discriminant:
    def __init__(self, means: Tensor, counts: Tensor, scatter: Tensor, freedom: int, shrinkage: float) -> None:
        """Every class has photos. `scatter` is on the CPU, and `shrinkage` is a multiple of its mean diagonal."""
        device, width = means.device, means.shape[1]
        means, counts = means.cpu(), counts.cpu().float()
        self._unit = max(1e-30, shrinkage * float(scatter.diagonal().mean()))
        (shape := scatter / self._unit).diagonal().add_(1)
        whitening = _inverse(torch.linalg.cholesky(shape)).T
        centre = means.mean(0)
        whitened = (means - centre) @ whitening
        lengths = whitened.square().sum(1)

        # This share of a class mean's sampling error is left once the centre has been taken away.
        error = (1 - 1 / len(means)) / counts
        leverage = min(0.99, max(0, width - float(whitening.square().sum(1).double().sum())) / max(1, freedom))
        guess = NOISE_OF_LENGTH * float(centre.square().sum())
        if len(means) > 1:
            guess = NOISE_OF_GAPS * float(lengths.mean()) / (1 - 1 / len(means))
        variance = max(1e-12, (freedom * self._unit * leverage / (1 - leverage) + guess) / (freedom + 1))
        signal = max(1e-12, float(lengths.mean() - variance * error.mean()), 0.1 * float(lengths.mean()))
        own_cosines = signal / ((signal + variance) * (signal + variance * error)).sqrt()

        self._directions = F.normalize(whitened, dim=1)
        sample = _some(self._directions, SAMPLED_CLASSES)
        along = self._unit * max(0, 1 - float((sample @ whitening.T).square().sum(1).mean())) / (1 - leverage) ** 2
        measured, usual = along / (signal + variance), USUAL_DEVIATION_IMAGES * USUAL_DEVIATION**2
        deviation = ((measured + usual) / (freedom + USUAL_DEVIATION_IMAGES)) ** 0.5 / float(own_cosines.mean())

        self.cosine_deviation = min(deviation, MOST_RELATIVE_DEVIATION) if len(means) > 1 else 0
        """The cosine's part in a known photo's strangeness has this standard deviation."""
        self._cosine_weight = self.cosine_deviation / deviation
        self.own_cosines = own_cosines.to(device)
        """A fresh photo of each class is expected to have this cosine to it."""
        self.counts, self._own_distances = counts.to(device), (variance * (1 + 1 / counts)).to(device)
        self._centre, self._whitening = centre.to(device), whitening.to(device)
        self._means, self._lengths = whitened.to(device), lengths.to(device)

    def spacing(self, most: int | None = None) -> float:
        """Give the root mean square of the distance from a class's direction to the nearest other, over `most`."""
        directions = self._directions
        parts = _some(directions, most or len(directions)).split(1000)
        nearest = [(part @ directions.T).topk(min(2, len(directions))).values[:, -1] for part in parts]
        return max(LEAST_SPACING**2, 2 - 2 * float(torch.cat(nearest).mean())) ** 0.5

    def compare(self, features: Tensor) -> Comparison:
        whitened = (features - self._centre) @ self._whitening
        return Comparison(whitened.square().sum(1, keepdim=True), whitened @ self._means.T, self._lengths)

    def compare_left_out(self, features: Tensor, classes: Tensor) -> Comparison:
        """Compare photos that were learned, each as if it alone had not been. Their classes have two photos or more.

        A photo moved its class's mean and the centre along its residual, and added that residual to the scatter. The
        Sherman-Morrison formula takes it out of the whitening again.
        """
        whitened = (features - self._centre) @ self._whitening
        residuals, others = whitened - self._means[classes], self.counts[classes, None] - 1
        length = residuals.square().sum(1, keepdim=True)
        feature_along, means_along = (whitened * residuals).sum(1, keepdim=True), residuals @ self._means.T
        feature_move = 1 / others / len(self._means)
        means_move = feature_move - (classes[:, None] == torch.arange(len(self._means), device=classes.device)) / others
        weight = (1 + 1 / others) / self._unit
        gain = weight / (1 - weight * length).clamp(min=1e-4)

        def product(plain: Tensor, first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
            (along, move), (other_along, other_move) = first, second
            moved = plain + move * other_along + other_move * along + move * other_move * length
            return moved + gain * (along + move * length) * (other_along + other_move * length)

        feature, means = (feature_along, feature_move), (means_along, means_move)
        return Comparison(
            product(whitened.square().sum(1, keepdim=True), feature, feature).clamp(min=0),
            product(whitened @ self._means.T, feature, means),
            product(self._lengths, means, means).clamp(min=0),
        )

    def strangeness(self, comparison: Comparison) -> Tensor:
        """Say how unlike each class each photo is, (batch, classes). A usual photo of the class has 0.

        The distance tells what is far from everything. The cosine tells what lies among the classes and is none.
        """
        distance = (comparison.squared_distances / self._own_distances + 0.05).log()
        return 0.75 * distance + self._cosine_weight * (1 - comparison.cosines / self.own_cosines)

    def novelty(self, strangeness: Tensor, other_deviation: float = 0) -> Tensor:
        """Give a number from 0 to 1 for each photo. About one known photo in twenty has more than a half.

        `other_deviation` is that of whatever the caller has added to the strangeness.
        """
        limit = 0.1 + (0.5**2 + (2.2 * self.cosine_deviation) ** 2 + (2.2 * other_deviation) ** 2) ** 0.5
        if len(self._means) > 1:
            limit = max(limit, LEAST_LIMIT)
        return (2 * (strangeness.amin(1) - limit)).sigmoid()


def _some(rows: Tensor, most: int) -> Tensor:
    return rows[:: math.ceil(len(rows) / most)]


def _inverse(lower: Tensor) -> Tensor:
    """Invert a lower triangle by halves. A solver cannot know that half of the answer is zeros, and takes longer."""
    half = len(lower) // 2
    if half < 128:
        return torch.linalg.solve_triangular(lower, torch.eye(len(lower)), upper=False)
    first, second = _inverse(lower[:half, :half]), _inverse(lower[half:, half:])
    inverse = torch.block_diag(first, second)
    inverse[half:, :half] = -second @ (lower[half:, :half] @ first)
    return inverse
