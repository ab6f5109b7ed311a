"""RanPAC's ridge head, in the form of linear discriminant analysis: class means, and one shrunk shared covariance.

A class is scored by its cosine once that covariance is whitened away; all are low for an image far from every class.
The closer the classes lie, the more a small difference in cosine means. Scaling by that calibrates the confidences.
"""

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from evergrow.heads.base import FinishedTask, RevisableHead, Scorer, frozen_parameter
from evergrow.heads.means import MeansHead
from evergrow.utils.settings import Settings

LEAST_SHRINKAGE, LEAST_SPACING = 0.1, 0.3


class RidgeSettings(Settings):
    cosine_scale: PositiveFloat = 25
    """Cosines times this, over the classes' spacing, are the logits. It moves the confidences, and never the label."""


class RidgeHead(MeansHead, RevisableHead):
    settings_type = RidgeSettings
    freedom: Tensor
    """These are the scatter's degrees of freedom: images less classes, removed ones included."""

    def __init__(self, settings: RidgeSettings, width: int) -> None:
        super().__init__(settings, width)
        self.scale, self.width = settings.cosine_scale, width
        self.scatter = frozen_parameter(torch.zeros(width * (width + 1) // 2))
        """This is the scatter of all images about their classes' means. Only the lower triangle is kept."""
        self.register_buffer("freedom", torch.zeros(1, dtype=torch.int64))

    def add_task(self, task: FinishedTask) -> None:
        sample, scatter = task.features(), self._square()
        means, counts, known = sample.means(), sample.counts(), self._known_means(task)
        if task.drift:
            scatter = task.drift.of_scatter(scatter)
        # A known class's images also scatter by as much as its new mean lies from its old one.
        apart = [
            (means[label] - known[index]) * (1 / counts[label] + 1 / self.counts[index]).rsqrt()
            for label, index in enumerate(task.class_indices)
            if index < len(known)
        ]
        rows = torch.vstack([sample.features - means[sample.labels], *apart]).double()
        self.scatter = frozen_parameter((scatter + rows.T @ rows)[self._lower()].float())
        self.freedom += len(rows) - len(means)
        super().add_task(task)

    def scorer(self) -> Scorer:
        scatter, identity = self._square(), torch.eye(self.width, dtype=torch.float64)
        # The fewer images there are for each direction, the less their covariance is trusted.
        shrinkage = LEAST_SHRINKAGE + self.width / max(1, int(self.freedom))
        shape = scatter / scatter.diagonal().mean().clamp(min=1e-30) + shrinkage * identity
        whitening = torch.linalg.solve_triangular(torch.linalg.cholesky(shape), identity, upper=False).T
        whitening, centre = whitening.float().to(self.means.device), self.means.mean(0)
        directions = F.normalize((self.means - centre) @ whitening, dim=1)
        directions = self.scale / _spacing(directions) * directions
        return lambda features: F.normalize((features - centre) @ whitening, dim=1) @ directions.T

    def is_calibrated(self) -> bool:
        return True

    def _lower(self) -> Tensor:
        return torch.ones(self.width, self.width, dtype=torch.bool).tril()

    def _square(self) -> Tensor:
        lower = torch.zeros(self.width, self.width, dtype=torch.float64)
        lower[self._lower()] = self.scatter.cpu().double()
        return lower + lower.tril(-1).T


def _spacing(directions: Tensor) -> Tensor:
    """Give the root mean square of the distance from a class's direction to the nearest other."""
    nearest = [(part @ directions.T).topk(min(2, len(directions))).values[:, -1] for part in directions.split(1000)]
    return (2 - 2 * torch.cat(nearest).mean()).clamp(min=LEAST_SPACING**2).sqrt()
