"""Where earlier classes' features have gone, judged by how training moved those of the new task's images."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

PRIOR_IMAGES = 3
"""The fit is held to no change as firmly as if so many images had stayed put along every direction."""


@dataclass(frozen=True)
class Drift:
    """An affine map, in float64."""

    matrix: Tensor
    shift: Tensor

    @classmethod
    def between(cls, before: Tensor, after: Tensor) -> Self:
        """Fit a ridge regression of the moves on the features before, (images, width)."""
        before, moves = before.double(), (after - before).double()
        centre, identity = before.mean(0), torch.eye(before.shape[1], dtype=torch.float64)
        centred = before - centre
        penalty = PRIOR_IMAGES * centred.square().sum(1).mean() + 1e-12
        slope = torch.linalg.solve(centred.T @ centred + penalty * identity, centred.T @ moves)
        return cls(identity + slope, moves.mean(0) - centre @ slope)

    def of_points(self, points: Tensor) -> Tensor:
        return (points.double() @ self.matrix + self.shift).to(points.dtype)

    def of_scatter(self, scatter: Tensor) -> Tensor:
        return self.matrix.T @ scatter @ self.matrix
