"""Linear discriminant analysis (LDA) with shrinkage, and its leave-one-out form.

This is the first stage of the heads `language` and `ridge`. It needs only running sums, so it never reads a photo and
does not depend on the order in which photos were taught.
"""

import math
from typing import NamedTuple

import numpy as np

from evergrow.heads.arrays import Indices, Rows, batch_slices, normalised, squared_lengths
from evergrow.heads.config import HeadConfig
from evergrow.heads.photo_prior import PhotoPrior

MAX_LEVERAGE = 0.99
"""The cap on the mean leverage, which keeps 1 / (1 - leverage) finite."""
MIN_BLOCK_SIZE = 48
"""`inverse_cholesky` does not split a matrix into blocks that are smaller than this."""


class Comparison(NamedTuple):
    """The inner products between whitened embeddings z and whitened class means m.

    Attributes:
        embedding_squares: z · z, (batch, 1).
        products: z · m, (batch, classes).
        mean_squares: m · m, (classes,). With leave-one-out, each photo has its own means, so it is (batch, classes).
    """

    embedding_squares: Rows
    products: Rows
    mean_squares: Rows

    @property
    def cosines(self) -> Rows:
        """The cosine between each embedding and each class mean, (batch, classes)."""
        return self.products / np.maximum(np.sqrt(self.embedding_squares) * np.sqrt(self.mean_squares), 1e-12)

    @property
    def squared_distances(self) -> Rows:
        """The squared Mahalanobis distance from each embedding to each class mean, (batch, classes)."""
        return np.maximum(self.embedding_squares - 2 * self.products + self.mean_squares, 0)


class ShrinkageLDA:
    """Compares embeddings with class means, after whitening by a shrunk covariance that all classes share.

    With the within-class scatter S, the class means μ_k and their unweighted mean c:

        ridge = shrinkage * mean(diag(S))
        W Wᵀ  = (I + S / ridge)⁻¹
        z     = (x - c) W        an embedding x, whitened
        m_k   = (μ_k - c) W      a class mean, whitened

    Later stages also need to know how close a new photo of class k should be to m_k. The taught photos are too close,
    because S was fitted to them. Generalised cross-validation corrects for that, using the scatter alone:

        leverage = trace(S (S + ridge I)⁻¹) / degrees_of_freedom
        variance ≈ ridge * leverage / (1 - leverage)

    Args:
        means: The class means, (classes, width). Every class must have photos.
        counts: The number of photos per class, (classes,).
        scatter: The sum over all photos of (x - μ)ᵀ (x - μ), where μ is the photo's class mean, (width, width).
        degrees_of_freedom: The number of photos minus the number of classes.
        shrinkage: The ridge, as a multiple of the mean diagonal of `scatter`.
        prior: If there is one, all of the above applies to embeddings that it has damped.

    Attributes:
        variance: The expected squared whitened distance from a new photo to the true mean of its class.
        signal: The mean squared length of the whitened class means, without their sampling error.
        expected_cosines: The expected cosine between a new photo of each class and that class's mean, (classes,).
        expected_squared_distances: The expected squared distance between the two, (classes,).
        probe_scatter: The scatter along the prior's probes before damping, summed over the probes.

    References:
        Friedman, "Regularized discriminant analysis", 1989.
        Golub, Heath and Wahba, "Generalized cross-validation as a method for choosing a good ridge parameter", 1979.
    """

    def __init__(
        self,
        means: Rows,
        counts: Indices,
        scatter: Rows,
        degrees_of_freedom: int,
        shrinkage: float,
        config: HeadConfig,
        prior: PhotoPrior | None = None,
    ) -> None:
        self._config = config
        self.class_count = len(means)
        self.counts = counts.astype(np.float32)
        self.degrees_of_freedom = degrees_of_freedom

        self._prior = prior
        self.probe_scatter = 0.0
        if prior:
            self.probe_scatter = float((prior.probes @ scatter * prior.probes).sum())
            scatter = prior.damped_scatter(scatter, config)
        self._ridge = max(1e-30, shrinkage * float(scatter.diagonal().mean()))
        shrunk_scatter = scatter / self._ridge
        shrunk_scatter[np.diag_indices(len(scatter))] += 1
        self._whitening = inverse_cholesky(shrunk_scatter).T
        self._centre = means.mean(0)
        self._means = self._whiten(means)
        self._mean_squares = squared_lengths(self._means)[:, 0]
        self._directions = normalised(self._means)

        self._leverage = self._mean_leverage()
        self.variance = self._variance_of_new_photos()
        # Subtracting the centre removes a share of 1 / classes from each class mean's sampling error.
        error_shares = (1 - 1 / self.class_count) / self.counts
        spread = float(self._mean_squares.mean())
        self.signal = max(1e-12, spread - self.variance * float(error_shares.mean()), config.min_signal_share * spread)
        photo_square = self.signal + self.variance
        mean_squares = self.signal + self.variance * error_shares
        self.expected_cosines = self.signal / np.sqrt(photo_square * mean_squares)
        self.expected_squared_distances = self.variance * (1 + 1 / self.counts)

    def compare(self, embeddings: Rows) -> Comparison:
        """Compare embeddings, (batch, width), with every class mean."""
        whitened = self._whiten(embeddings)
        return Comparison(squared_lengths(whitened), whitened @ self._means.T, self._mean_squares)

    def compare_left_out(self, embeddings: Rows, classes: Indices) -> Comparison:
        """Compare taught photos with every class mean, each as if that one photo had not been taught.

        Take a photo of a class with n photos, whose whitened residual from its class mean is r. Removing it changes
        three things, all along r, so nothing has to be fitted again:

        - Its class mean moves by -r / (n - 1).
        - The centre moves by that amount over the number of classes, which shifts every centred vector the other way.
        - The scatter loses n / (n - 1) rᵀr. By the Sherman-Morrison formula, an inner product a · b then becomes
          a · b + gain (a · r) (b · r), where gain = w / (1 - w r · r) and w = n / (n - 1) / ridge.

        Args:
            embeddings: The photos' embeddings, (batch, width).
            classes: The index of each photo's class, (batch,). Each of these classes needs at least two photos.
        """
        whitened = self._whiten(embeddings)
        residuals = whitened - self._means[classes]
        residual_squares = squared_lengths(residuals)
        remaining_photos = self.counts[classes, None] - 1

        centre_shift = 1 / remaining_photos / self.class_count
        is_own_class = classes[:, None] == np.arange(self.class_count)
        photo = _Shifted((whitened * residuals).sum(1, keepdims=True), centre_shift)
        means = _Shifted(residuals @ self._means.T, centre_shift - is_own_class / remaining_photos)

        weight = (1 + 1 / remaining_photos) / self._ridge
        gain = weight / np.maximum(1 - weight * residual_squares, 1e-4)

        def without_photo(product: Rows, a: _Shifted, b: _Shifted) -> Rows:
            shifted = product + a.shift * b.along + b.shift * a.along + a.shift * b.shift * residual_squares
            a_along = a.along + a.shift * residual_squares
            b_along = b.along + b.shift * residual_squares
            return shifted + gain * a_along * b_along

        return Comparison(
            without_photo(squared_lengths(whitened), photo, photo).clip(min=0),
            without_photo(whitened @ self._means.T, photo, means),
            without_photo(self._mean_squares, means, means).clip(min=0),
        )

    def class_spacing(self, sample_size: int | None = None) -> float:
        """Return the root mean square distance from a class's unit direction to the nearest other class's.

        With `sample_size`, the mean is taken over at most that number of classes.
        """
        sampled = _evenly_spaced(self._directions, sample_size or self.class_count)
        # The largest cosine is that of a class to itself, so the nearest other class has the second largest.
        rank = -min(2, self.class_count)
        nearest_cosines = [
            np.partition(sampled[batch] @ self._directions.T, rank)[:, rank] for batch in batch_slices(len(sampled))
        ]
        squared_spacing = 2 - 2 * float(np.concatenate(nearest_cosines).mean())
        return max(self._config.min_class_spacing**2, squared_spacing) ** 0.5

    def cosine_scatter(self, sample_size: int) -> float:
        """Estimate the sum, over all photos, of the squared deviation of a photo's cosine to its class.

        The whitened scatter along a unit direction u is ridge * (1 - |u Wᵀ|²). This is averaged over the directions of
        at most `sample_size` classes, corrected for the leverage, and divided by a photo's squared length.
        """
        sampled = _evenly_spaced(self._directions, sample_size)
        unexplained = float(squared_lengths(sampled @ self._whitening.T).mean())
        scatter_along_classes = self._ridge * max(0, 1 - unexplained) / (1 - self._leverage) ** 2
        return scatter_along_classes / (self.signal + self.variance)

    def _whiten(self, embeddings: Rows) -> Rows:
        centred = embeddings - self._centre
        if self._prior:
            centred = self._prior.damped(centred, self._config)
        return centred @ self._whitening

    def _mean_leverage(self) -> float:
        """Return how strongly the average photo has pulled the covariance towards itself, from 0 to 1."""
        trace_of_inverse = float(squared_lengths(self._whitening.T).sum(dtype=np.float64))
        effective_dimensions = len(self._whitening) - trace_of_inverse
        return min(MAX_LEVERAGE, max(0, effective_dimensions) / max(1, self.degrees_of_freedom))

    def _variance_of_new_photos(self) -> float:
        """Combine the cross-validated variance with a prior that counts as one photo.

        Until some class has two photos there is no scatter, and the prior is all that is known.
        """
        if self.class_count > 1:
            spread = float(self._mean_squares.mean())
            prior = self._config.prior_variance_share * spread / (1 - 1 / self.class_count)
        else:
            prior = self._config.single_class_variance_share * float(self._centre @ self._centre)
        measured_sum = self.degrees_of_freedom * self._ridge * self._leverage / (1 - self._leverage)
        return max(1e-12, (measured_sum + prior) / (self.degrees_of_freedom + 1))


class _Shifted(NamedTuple):
    """A whitened vector v that becomes v + shift * r when the photo with the residual r is left out."""

    along: Rows
    """v · r"""
    shift: Rows


def _evenly_spaced(rows: Rows, max_count: int) -> Rows:
    return rows[:: math.ceil(len(rows) / max_count)]


def inverse_cholesky(matrix: Rows) -> Rows:
    """Return the inverse of the lower Cholesky factor of a positive definite matrix.

    The matrix is split into blocks recursively, so that most of the work is matrix multiplication. NumPy's own solvers
    take several times as long.
    """
    half = len(matrix) // 2
    if half < MIN_BLOCK_SIZE:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    top_inverse = inverse_cholesky(matrix[:half, :half])
    lower_left = matrix[half:, :half] @ top_inverse.T
    bottom_inverse = inverse_cholesky(matrix[half:, half:] - lower_left @ lower_left.T)

    inverse = np.zeros_like(matrix)
    inverse[:half, :half] = top_inverse
    inverse[half:, half:] = bottom_inverse
    inverse[half:, :half] = -bottom_inverse @ (lower_left @ top_inverse)
    return inverse
