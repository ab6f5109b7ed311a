"""The photo prior: what a backbone does with photos in general, measured once on photos of unrelated subjects.

A model's own photos often come from one camera in one light, so they cannot show that the camera and the light say
nothing about the class. The prior supplies that knowledge. `benchmarks/photo_prior.py` measures it, and evergrow
includes one for the default backbone.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open

from evergrow.heads.arrays import Rows
from evergrow.heads.config import HeadConfig

PACKAGED_FILE = Path(__file__).with_name("photo_prior.safetensors")


class PhotoPrior(NamedTuple):
    """Statistics of embeddings that do not depend on a model's classes.

    Attributes:
        centre: The mean embedding of the unrelated photos, (width,).
        directions: The main directions in which an embedding moves when only the camera, the light or the framing
            changes. They are orthonormal, (directions, width).
        variances: The mean squared movement along each of those directions, (directions,).
        probes: Linear estimates of how far an embedding has been moved by noise, by compression, by blur and by the
            light. A higher value means a worse photo, (4, width).
    """

    centre: Rows
    directions: Rows
    variances: Rows
    probes: Rows

    @classmethod
    def packaged(cls, backbone_fingerprint: str, width: int) -> "PhotoPrior | None":
        """Return the prior that comes with evergrow, if it was measured for this backbone and kind of embedding."""
        fingerprint, prior = _read_packaged()
        return prior if (backbone_fingerprint, width) == (fingerprint, len(prior.centre)) else None

    def as_type(self, dtype: type[np.floating]) -> "PhotoPrior":
        return PhotoPrior(*(array.astype(dtype) for array in self))

    def damped(self, rows: Rows, config: HeadConfig) -> Rows:
        """Shrink vectors, (batch, width), along the prior's directions.

        This is whitening by I + damping_strength * C, where C is the covariance with those directions and variances.
        """
        return rows - (rows @ self.directions.T * self._removed_shares(config)) @ self.directions

    def damped_scatter(self, scatter: Rows, config: HeadConfig) -> Rows:
        """Return the scatter matrix, (width, width), that the embeddings have after damping.

        Damping multiplies by I - Uᵀ V, where U holds the directions and V is U times the removed shares. So S becomes
        S - Uᵀ G - Gᵀ U, with G = V S - V S Vᵀ U / 2. That needs only one product that is as large as S.
        """
        weighted = self._removed_shares(config)[:, None] * self.directions
        weighted_scatter = weighted @ scatter
        g = weighted_scatter - weighted_scatter @ weighted.T @ self.directions / 2
        return scatter - np.vstack([self.directions, g]).T @ np.vstack([g, self.directions])

    def _removed_shares(self, config: HeadConfig) -> Rows:
        return 1 - (1 + config.damping_strength * self.variances) ** -0.5


@cache
def _read_packaged() -> tuple[str, PhotoPrior]:
    with safe_open(PACKAGED_FILE, "numpy") as file:
        return file.metadata()["backbone"], PhotoPrior(*map(file.get_tensor, PhotoPrior._fields))
