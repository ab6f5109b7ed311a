"""The two views of an image: a random crop for training, and the centre for everything else."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from evergrow.data.images.batches import View

MAX_ASPECT = 4 / 3


class Crop(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int
    mirrored: bool


def centre_view(
    image: Image.Image, size: int, short_side: int, resample: str = "bicubic", resize: str = "crop"
) -> Image.Image:
    """Scale to `short_side`, and cut out the centre. To `squash` scales both sides to it, whatever the aspect.

    Only the part that is kept gets resampled, so a long thin image costs no more than a square one.
    """
    short = min(image.size)
    starts, ends = [], []
    for side in image.size:
        scaled = short_side if resize == "squash" else short_side * side // short
        start = round((scaled - size) / 2)
        starts.append(start * side / scaled)
        ends.append((start + size) * side / scaled)
    return image.resize((size, size), Image.Resampling[resample.upper()], box=(starts[0], starts[1], ends[0], ends[1]))


def centred(image_size: int, short_side: int, resample: str, resize: str) -> View:
    return lambda image, _: centre_view(image, image_size, short_side, resample, resize)


def cropped(image: Image.Image, crop: Crop, size: int) -> Image.Image:
    """Give the crop scaled to `size`, bilinear."""
    view = image.crop(crop[:4]).resize((size, size), Image.Resampling.BILINEAR)
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if crop.mirrored else view


def random_crop(width: int, height: int, min_area: float, rng: np.random.Generator) -> Crop:
    """Draw a crop of `min_area` to all of the image, with an aspect of 3/4 to 4/3.

    After ten misses, take the largest in the centre.
    """
    for _ in range(10):
        area = width * height * rng.uniform(min_area, 1)
        aspect = MAX_ASPECT ** rng.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
            break
    else:
        across, down = min(width, round(height * MAX_ASPECT)), min(height, round(width * MAX_ASPECT))
        left, top = (width - across) // 2, (height - down) // 2
    return Crop(left, top, left + across, top + down, rng.random() < 0.5)
