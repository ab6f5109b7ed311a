"""Where earlier classes' features have gone, judged by how training moved those of the new task's images."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evergrow.heads.arrays import Rows

PRIOR_IMAGES = 3
"""The fit is held to no change as firmly as if so many images had stayed put along every direction."""


@dataclass(frozen=True)
class Drift:
    """An affine map."""

    matrix: NDArray[np.float64]
    shift: NDArray[np.float64]

    @classmethod
    def between(cls, before: Rows, after: Rows) -> Self:
        """Fit a ridge regression of the moves on the features before, (images, width)."""
        moves, centre = (after - before).astype(np.float64), before.mean(0, np.float64)
        centred, identity = before - centre, np.eye(len(centre))
        penalty = PRIOR_IMAGES * np.square(centred).sum(1).mean() + 1e-12
        slope = np.linalg.solve(centred.T @ centred + penalty * identity, centred.T @ moves)
        return cls(identity + slope, moves.mean(0) - centre @ slope)

    def of_points(self, points: Rows) -> Rows:
        return (points @ self.matrix + self.shift).astype(np.float32)

    def of_scatter(self, scatter: Rows) -> Rows:
        return (self.matrix.T @ scatter @ self.matrix).astype(np.float32)
