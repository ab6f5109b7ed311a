"""Synthetic images for checks that need photo-like input: overlapping shapes of all sizes, with blur and grain."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

SHAPE_COUNTS = (4, 16, 64, 256)
"""Consecutive seeds cycle through these numbers of shapes, so that any four images range from plain to busy."""
GRAIN_RESOLUTIONS = (4, 16, 64, 224)


def synthetic_pictures(seeds: range, size: int) -> NDArray[np.uint8]:
    """Return one image per seed, with shape (len(seeds), 3, size, size)."""
    pictures = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        shapes = _draw_shapes(rng, SHAPE_COUNTS[seed % len(SHAPE_COUNTS)], size)
        pictures.append(_add_blur_and_grain(rng, shapes))
    return np.stack(pictures).transpose(0, 3, 1, 2)


def _draw_shapes(rng: np.random.Generator, count: int, size: int) -> Image.Image:
    """Draw random ellipses and rectangles, the largest first."""
    saturation = rng.uniform(0.1, 1)

    def random_colour() -> tuple[int, ...]:
        grey = rng.uniform(0, 255)
        rgb = rng.uniform(0, 255, 3)
        return tuple(map(int, (1 - saturation) * grey + saturation * rgb))

    image = Image.new("RGB", (size, size), random_colour())
    draw = ImageDraw.Draw(image)
    radii = size * 0.01 * 35 ** rng.random(count)  # log-uniform, from 1 % to 35 % of the image
    for radius in sorted(radii, reverse=True):
        centre = rng.uniform(0, size, 2)
        half_sides = radius * rng.lognormal(0, 0.5, 2)
        draw_shape = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        draw_shape([*(centre - half_sides), *(centre + half_sides)], fill=random_colour())
    return image


def _add_blur_and_grain(rng: np.random.Generator, image: Image.Image) -> NDArray[np.uint8]:
    blurred = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.5)))
    pixels = np.asarray(blurred, np.float32)
    for resolution in GRAIN_RESOLUTIONS:
        noise = rng.integers(256, size=(resolution, resolution), dtype=np.uint8)
        grain = np.asarray(Image.fromarray(noise).resize(image.size), np.float32)
        pixels += (grain[..., None] - 128) * 0.3 / resolution**0.3
    return pixels.clip(0, 255).astype(np.uint8)
