"""The head `projected`: ridge regression on a wide, fixed, random projection (RanPAC; McDonnell et al., NeurIPS 2023).

With a Gaussian matrix P, embeddings x and one-hot labels y:

    h       = relu(x P)
    weights = (sum(hᵀ h) + penalty I)⁻¹ sum(hᵀ y)
    logits  = LOGIT_SCALE * h weights

The head keeps only the two sums. As long as the embeddings stay fixed, only the penalty depends on how the photos were
divided into tasks.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from evergrow.heads.arrays import Indices, Rows, batch_slices, padded
from evergrow.heads.base import Sample, Scorer, StatisticsHead, Tensors, with_softmax_novelty
from evergrow.utils.settings import Settings

PENALTIES = [10.0**power for power in range(-8, 9)]
"""The ridge penalties that a task chooses from."""
FOLDS = 5
"""A task's images are divided into this number of parts, and the last part is held out to choose the penalty."""
MIN_IMAGES_TO_CHOOSE_PENALTY = 50
"""A task with fewer images cannot tell the penalties apart, so it keeps the current one."""
INITIAL_PENALTY_SHARE = 0.01
"""Until a task has chosen a penalty, the penalty is this share of the mean squared length of h."""
LOGIT_SCALE = 10
"""The regression's targets are 0 and 1. This factor turns its outputs into logits, and changes no label."""


class ProjectedSettings(Settings):
    projected_width: int = Field(10_000, ge=1, le=20_000)
    """The number of random features. The model's size grows with its square."""


class ProjectedHead(StatisticsHead):
    """Keeps the sums of the ridge regression.

    Attributes:
        projection: The random matrix P, which the first task draws, (width, projected_width).
        penalty: The ridge penalty, (1,).
        gram: The lower triangle of sum(hᵀ h) over all images.
        sums: The sum of h over each class's images, (classes, projected_width).
    """

    settings_type = ProjectedSettings
    parameter_names = ("gram", "sums")
    buffer_names = ("projection", "penalty")

    def __init__(self, settings: ProjectedSettings, width: int) -> None:
        super().__init__(settings, width)
        self.size = settings.projected_width
        self.projection = np.zeros((width, self.size), np.float32)
        self.penalty = np.ones(1, np.float32)
        self.gram = np.zeros(self.size * (self.size + 1) // 2, np.float32)
        self.sums = np.empty((0, self.size), np.float32)

    @classmethod
    def width_of(cls, tensors: Tensors) -> int:
        return len(tensors["projection"])

    def grow(self, class_count: int) -> None:
        self.sums = padded(self.sums, class_count)

    def start_task(self, sample: Sample, rng: np.random.Generator) -> None:
        """Draw the projection if this is the first task, and choose the penalty if the task is large enough."""
        if not self.projection.any():
            self.projection = rng.standard_normal(self.projection.shape, np.float32)
            hidden = self._hidden(sample.embeddings[:1000])
            self.penalty[0] = INITIAL_PENALTY_SHARE * np.square(hidden).sum(1).mean()
        if len(sample.classes) >= MIN_IMAGES_TO_CHOOSE_PENALTY:
            shuffled = sample.select(rng.permutation(len(sample.classes)))
            self.penalty[0] = best_penalty(self._hidden(shuffled.embeddings), shuffled.classes)

    def add(self, sample: Sample) -> None:
        self._add_to_sums(sample, sign=1)

    def forget(self, sample: Sample) -> None:
        self._add_to_sums(sample, sign=-1)

    def merge(self, index: int, into: int) -> None:
        self.sums[into] += self.sums[index]

    def keep(self, class_indices: Sequence[int]) -> None:
        self.sums = self.sums[list(class_indices)]

    def scorer(self) -> Scorer:
        matrix = np.empty((self.size, self.size))
        lower = np.tri(self.size, dtype=bool)
        matrix[lower] = self.gram
        matrix.T[lower] = self.gram
        # A smaller penalty than this would be outweighed by the error from storing the sums in float32.
        min_penalty = 2 * float(np.finfo(np.float32).eps) * float(np.linalg.norm(self.gram.astype(np.float64)))
        matrix[np.diag_indices(self.size)] += max(self.penalty.item(), min_penalty)
        weights = (LOGIT_SCALE * np.linalg.solve(matrix, self.sums.T)).astype(np.float32)
        projection = self.projection

        def score(embeddings: Rows) -> tuple[Rows, Rows]:
            hidden = np.maximum(embeddings @ projection, 0)
            return with_softmax_novelty(hidden @ weights)

        return score

    def _hidden(self, embeddings: Rows) -> NDArray[np.float64]:
        return np.maximum(embeddings @ self.projection, 0).astype(np.float64)

    def _add_to_sums(self, sample: Sample, sign: int) -> None:
        gram = np.zeros((self.size, self.size))
        for batch in batch_slices(len(sample.classes), 5000):
            hidden = self._hidden(sample.embeddings[batch])
            gram += hidden.T @ hidden
            groups = Sample(hidden.astype(np.float32), sample.classes[batch]).by_class()
            self.sums[groups.classes] += sign * groups.counts[:, None] * groups.means
        self.gram += sign * gram[np.tri(self.size, dtype=bool)]


def best_penalty(hidden: NDArray[np.float64], classes: Indices) -> float:
    """Return the penalty with the lowest squared error on the last fifth of the rows, after fitting to the other rows.

    One eigendecomposition serves all penalties. It uses the dual form of ridge regression when there are fewer images
    than random features, because that form then has the smaller Gram matrix.
    """
    targets = (classes[:, None] == np.unique(classes)).astype(np.float64)
    train_count = len(hidden) * (FOLDS - 1) // FOLDS
    train, held_out = np.split(hidden, [train_count])
    train_targets, held_out_targets = np.split(targets, [train_count])

    # In both forms, the predictions are left @ inverse(gram + penalty I) @ right.
    if train_count <= train.shape[1]:
        gram = train @ train.T
        left = held_out @ train.T
        right = train_targets
    else:
        gram = train.T @ train
        left = held_out
        right = train.T @ train_targets
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues = eigenvalues.clip(min=0)[:, None]
    left = left @ eigenvectors
    right = eigenvectors.T @ right

    def held_out_error(penalty: float) -> float:
        predictions = left @ (right / (eigenvalues + penalty))
        return float(np.square(predictions - held_out_targets).mean())

    return min(PENALTIES, key=held_out_error)
