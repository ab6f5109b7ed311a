"""Position embeddings for another image size than a transformer was trained at."""

import math

import numpy as np
from numpy.typing import NDArray

from evergrow.encoders.pretraining import Floats
from evergrow.errors import SettingsError, as_option


def check_image_size(image_size: int, patch: int) -> None:
    if image_size % patch:
        below = max(patch, image_size // patch * patch)
        raise SettingsError(
            f"The image size {image_size} is not a multiple of the backbone's patch size, {patch}. "
            f"Use {as_option('image_size', below)} or {below + patch}."
        )


def resized_positions(positions: Floats, image_size: int, patch: int, antialias: bool) -> Floats:
    """Interpolate the patches' rows, and keep a class token's. Raises SettingsError."""
    check_image_size(image_size, patch)
    side, trained_side = image_size // patch, math.isqrt(len(positions))
    class_row, patches = np.split(positions, [len(positions) - trained_side**2])
    if side != trained_side:
        matrix = _bicubic(trained_side, side, antialias)
        rows = (matrix @ patches.reshape(trained_side, -1)).reshape(side, trained_side, -1)
        patches = (matrix @ rows).reshape(side**2, -1).astype(np.float32)
    return np.concatenate([class_row, patches])


def _bicubic(old: int, new: int, antialias: bool) -> NDArray[np.float64]:
    """Give the matrix, (new, old), that resizes one axis as PyTorch does.

    With antialiasing that is Pillow's filter, which widens as it shrinks and ends at the edges. Without, it is a
    sharper one, for which the edges repeat.
    """
    slope, stretch, margin = (-0.5, max(1, old / new), 0) if antialias else (-0.75, 1, 2)
    taps, centres = np.arange(-margin, old + margin), (np.arange(new) + 0.5) * old / new - 0.5
    distance = np.abs(taps - centres[:, None]) / stretch
    near, far = (slope + 2) * distance**3 - (slope + 3) * distance**2 + 1, slope * (distance - 1) * (distance - 2) ** 2
    weights = np.select([distance < 1, distance < 2], [near, far]) @ np.eye(old)[taps.clip(0, old - 1)]
    return weights / weights.sum(1, keepdims=True)
