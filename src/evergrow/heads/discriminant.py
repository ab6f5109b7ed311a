"""Class means under one shrunk, shared covariance: how close a feature is to each, and how close it should be.

Photos that the covariance was fitted to lie closer to their means than fresh ones will. Generalised cross-validation
gives the fresh ones' distance from the scatter alone, so nothing here needs a photo or depends on their order.
The constants were chosen on validation images.
"""

import math
from typing import NamedTuple

import numpy as np

from evergrow.heads.arrays import Indices, Rows, in_parts, normalised, sigmoid, squared_lengths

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

    embeddings: Rows  # (batch, 1): each with itself
    cross: Rows  # (batch, classes)
    means: Rows  # (classes) or (batch, classes): each with itself

    @property
    def cosines(self) -> Rows:
        return self.cross / np.maximum(np.sqrt(self.embeddings) * np.sqrt(self.means), 1e-12)

    @property
    def squared_distances(self) -> Rows:
        return np.maximum(self.embeddings - 2 * self.cross + self.means, 0)


class Discriminant:
    def __init__(
        self,
        means: Rows,
        counts: Indices,
        scatter: Rows,
        degrees_of_freedom: int,
        shrinkage: float,
        limit_shift: float = 0,
    ) -> None:
        """Every class has photos. `shrinkage` is a multiple of the scatter's mean diagonal."""
        (classes, width), degrees = means.shape, degrees_of_freedom
        self.counts, self._limit_shift = counts.astype(np.float32), limit_shift
        self._unit = max(1e-30, shrinkage * float(scatter.diagonal().mean()))
        (shape := scatter / self._unit)[np.diag_indices(width)] += 1
        self._whitening, self._centre = inverse_cholesky(shape).T, means.mean(0)
        self._means = (means - self._centre) @ self._whitening
        self._lengths = squared_lengths(self._means)[:, 0]
        length = float(self._lengths.mean())

        # This share of a class mean's sampling error is left once the centre has been taken away.
        error = (1 - 1 / classes) / self.counts
        explained = width - float(squared_lengths(self._whitening.T).sum(dtype=np.float64))
        leverage = min(0.99, max(0, explained) / max(1, degrees))
        guess = NOISE_OF_LENGTH * float(self._centre @ self._centre)
        if classes > 1:
            guess = NOISE_OF_GAPS * length / (1 - 1 / classes)
        variance = max(1e-12, (degrees * self._unit * leverage / (1 - leverage) + guess) / (degrees + 1))
        signal = max(1e-12, length - variance * float(error.mean()), 0.1 * length)
        self.own_cosines = signal / np.sqrt((signal + variance) * (signal + variance * error))
        """A fresh photo of each class is expected to have this cosine to it."""
        self._own_distances = variance * (1 + 1 / self.counts)

        self._directions = normalised(self._means)
        shrunk = float(squared_lengths(_some(self._directions, SAMPLED_CLASSES) @ self._whitening.T).mean())
        along = self._unit * max(0, 1 - shrunk) / (1 - leverage) ** 2
        measured, usual = along / (signal + variance), USUAL_DEVIATION_IMAGES * USUAL_DEVIATION**2
        deviation = ((measured + usual) / (degrees + USUAL_DEVIATION_IMAGES)) ** 0.5 / float(self.own_cosines.mean())
        self._cosine_deviation = min(deviation, MOST_RELATIVE_DEVIATION) if classes > 1 else 0
        """The cosine's part in a known photo's strangeness has this standard deviation."""
        self._cosine_weight = self._cosine_deviation / deviation

    def spacing(self, most: int | None = None) -> float:
        """Give the root mean square of the distance from a class's direction to the nearest other, over `most`."""
        directions = self._directions
        some, second = _some(directions, most or len(directions)), -min(2, len(directions))
        nearest = [np.partition(some[part] @ directions.T, second)[:, second] for part in in_parts(len(some))]
        return max(LEAST_SPACING**2, 2 - 2 * float(np.concatenate(nearest).mean())) ** 0.5

    def compare(self, embeddings: Rows) -> Comparison:
        whitened = (embeddings - self._centre) @ self._whitening
        return Comparison(squared_lengths(whitened), whitened @ self._means.T, self._lengths)

    def compare_left_out(self, embeddings: Rows, classes: Indices) -> Comparison:
        """Compare photos that were learned, each as if it alone had not been. Their classes have two photos or more.

        A photo moved its class's mean and the centre along its residual, and added that residual to the scatter. The
        Sherman-Morrison formula takes it out of the whitening again.
        """
        whitened = (embeddings - self._centre) @ self._whitening
        residuals, others = whitened - self._means[classes], self.counts[classes, None] - 1
        length = squared_lengths(residuals)
        feature_along, means_along = (whitened * residuals).sum(1, keepdims=True), residuals @ self._means.T
        feature_move = 1 / others / len(self._means)
        means_move = feature_move - (classes[:, None] == np.arange(len(self._means))) / others
        weight = (1 + 1 / others) / self._unit
        gain = weight / np.maximum(1 - weight * length, 1e-4)

        def product(plain: Rows, first: tuple[Rows, Rows], second: tuple[Rows, Rows]) -> Rows:
            (along, move), (other_along, other_move) = first, second
            moved = plain + move * other_along + other_move * along + move * other_move * length
            return moved + gain * (along + move * length) * (other_along + other_move * length)

        embedding, means = (feature_along, feature_move), (means_along, means_move)
        return Comparison(
            product(squared_lengths(whitened), embedding, embedding).clip(min=0),
            product(whitened @ self._means.T, embedding, means),
            product(self._lengths, means, means).clip(min=0),
        )

    def strangeness(self, comparison: Comparison) -> Rows:
        """Say how unlike each class each photo is, (batch, classes). A usual photo of the class has 0.

        The distance tells what is far from everything. The cosine tells what lies among the classes and is none.
        """
        distance = np.log(comparison.squared_distances / self._own_distances + 0.05)
        return 0.75 * distance + self._cosine_weight * (1 - comparison.cosines / self.own_cosines)

    def excess(self, strangeness: Rows, other_deviation: float = 0) -> Rows:
        """Say how far each photo is beyond the limit that one known photo in twenty is expected to pass.

        `other_deviation` is that of whatever the caller has added to the strangeness.
        """
        limit = 0.1 + (0.5**2 + (2.2 * self._cosine_deviation) ** 2 + (2.2 * other_deviation) ** 2) ** 0.5
        if len(self._means) > 1:
            limit = max(limit, LEAST_LIMIT)
        return strangeness.min(axis=1) - limit

    def novelty(self, excess: Rows) -> Rows:
        """Give a number from 0 to 1 for each photo, which is a half at the measured limit."""
        return sigmoid(2 * (excess - self._limit_shift))


def _some(rows: Rows, most: int) -> Rows:
    return rows[:: math.ceil(len(rows) / most)]


def inverse_cholesky(square: Rows) -> Rows:
    """Give the inverse of the lower Cholesky factor, by halves. NumPy's own solvers take several times as long."""
    half = len(square) // 2
    if half < 48:
        return np.linalg.inv(np.linalg.cholesky(square))
    inverse = np.zeros_like(square)
    inverse[:half, :half] = first = inverse_cholesky(square[:half, :half])
    below = square[half:, :half] @ first.T
    inverse[half:, half:] = second = inverse_cholesky(square[half:, half:] - below @ below.T)
    inverse[half:, :half] = -second @ (below @ first)
    return inverse
