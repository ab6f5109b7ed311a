"""An estimate of how training has moved the embeddings of earlier classes, whose photos are no longer available."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evergrow.heads.arrays import Rows

PRIOR_IMAGES = 3
"""The ridge penalty of the fit equals the evidence of this number of unmoved images along every direction."""


@dataclass(frozen=True)
class Drift:
    """The affine map x @ matrix + shift, from an embedding before training to the same image's embedding after it."""

    matrix: NDArray[np.float64]
    shift: NDArray[np.float64]

    @classmethod
    def between(cls, before: Rows, after: Rows) -> Self:
        """Fit the map to the new task's images, by ridge regression of their movements on their earlier embeddings.

        Both arguments have the shape (images, width).
        """
        movements = (after - before).astype(np.float64)
        centre = before.mean(0, np.float64)
        centred = before - centre
        identity = np.eye(len(centre))
        penalty = PRIOR_IMAGES * np.square(centred).sum(1).mean() + 1e-12
        slope = np.linalg.solve(centred.T @ centred + penalty * identity, centred.T @ movements)
        return cls(identity + slope, movements.mean(0) - centre @ slope)

    def of_points(self, points: Rows) -> Rows:
        """Apply the map to embeddings or class means, (points, width)."""
        return (points @ self.matrix + self.shift).astype(np.float32)

    def of_scatter(self, scatter: Rows) -> Rows:
        """Apply the map to a scatter matrix, (width, width)."""
        return (self.matrix.T @ scatter @ self.matrix).astype(np.float32)
