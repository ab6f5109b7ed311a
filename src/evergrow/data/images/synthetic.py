"""Pictures that stand in for photos: overlapping shapes of all sizes, with a photo's edges, blur and grain."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter


def synthetic_pictures(seeds: range, size: int) -> NDArray[np.uint8]:
    """Give (pictures, 3, size, size). Any four in a row go from a few shapes to hundreds."""
    pictures = [_picture(np.random.default_rng(seed), 4 * 4 ** (seed % 4), size) for seed in seeds]
    return np.stack(pictures).transpose(0, 3, 1, 2)


def _picture(rng: np.random.Generator, shapes: int, size: int) -> NDArray[np.uint8]:
    saturation = rng.uniform(0.1, 1)

    def colour() -> tuple[int, ...]:
        return tuple(map(int, (1 - saturation) * rng.uniform(0, 255) + saturation * rng.uniform(0, 255, 3)))

    draw = ImageDraw.Draw(image := Image.new("RGB", (size, size), colour()))
    for radius in sorted(size * 0.01 * 35 ** rng.random(shapes), reverse=True):
        centre, radii = rng.uniform(0, size, 2), radius * rng.lognormal(0, 0.5, 2)
        (draw.ellipse if rng.random() < 0.5 else draw.rectangle)([*centre - radii, *centre + radii], fill=colour())
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.5))), np.float32)
    for side in 4, 16, 64, 224:
        grain = Image.fromarray(rng.integers(256, size=(side, side), dtype=np.uint8)).resize((size, size))
        pixels += (np.asarray(grain, np.float32)[..., None] - 128) * 0.3 / side**0.3
    return pixels.clip(0, 255).astype(np.uint8)
