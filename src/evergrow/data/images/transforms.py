"""The two views of an image that a model sees: a random crop for training, and a centre crop otherwise."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from evergrow.data.images.batches import View

MAX_ASPECT_RATIO = 4 / 3
MAX_CROP_ATTEMPTS = 10


class Crop(NamedTuple):
    """A rectangle in pixels, and whether to flip it from left to right."""

    left: int
    top: int
    right: int
    bottom: int
    mirrored: bool


def centre_view(
    image: Image.Image, size: int, short_side: int, resample: str = "bicubic", resize: str = "crop"
) -> Image.Image:
    """Scale an image so that its shorter side is `short_side`, and cut a square of `size` from the centre.

    With `resize="squash"`, both sides are scaled to `short_side`, whatever the aspect ratio. Only the pixels that are
    kept get resampled, so a long, thin image costs no more than a square one.
    """

    def kept_range(side: int) -> tuple[float, float]:
        """Return where the square starts and ends along one side, in the original pixels."""
        scaled_side = short_side if resize == "squash" else short_side * side // min(image.size)
        start = round((scaled_side - size) / 2)
        return start * side / scaled_side, (start + size) * side / scaled_side

    left, right = kept_range(image.width)
    top, bottom = kept_range(image.height)
    return image.resize((size, size), Image.Resampling[resample.upper()], box=(left, top, right, bottom))


def centred(image_size: int, short_side: int, resample: str, resize: str) -> View:
    """Return `centre_view` with these settings, as a `View` for `batches`."""
    return lambda image, _index: centre_view(image, image_size, short_side, resample, resize)


def cropped(image: Image.Image, crop: Crop, size: int) -> Image.Image:
    """Apply a crop, and scale the result to `size` by `size` pixels with bilinear resampling."""
    view = image.crop((crop.left, crop.top, crop.right, crop.bottom))
    view = view.resize((size, size), Image.Resampling.BILINEAR)
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if crop.mirrored else view


def random_crop(width: int, height: int, min_area: float, rng: np.random.Generator) -> Crop:
    """Draw a crop as torchvision's RandomResizedCrop does, and mirror it half of the time.

    The crop covers between `min_area` and all of the image, with an aspect ratio between 3/4 and 4/3. If none of the
    attempts fits in the image, the largest central crop with such a ratio is used.
    """
    for _ in range(MAX_CROP_ATTEMPTS):
        area = width * height * rng.uniform(min_area, 1)
        aspect_ratio = MAX_ASPECT_RATIO ** rng.uniform(-1, 1)
        crop_width = round(math.sqrt(area * aspect_ratio))
        crop_height = round(math.sqrt(area / aspect_ratio))
        if 0 < crop_width <= width and 0 < crop_height <= height:
            left = int(rng.integers(width - crop_width + 1))
            top = int(rng.integers(height - crop_height + 1))
            break
    else:
        crop_width = min(width, round(height * MAX_ASPECT_RATIO))
        crop_height = min(height, round(width * MAX_ASPECT_RATIO))
        left = (width - crop_width) // 2
        top = (height - crop_height) // 2
    return Crop(left, top, left + crop_width, top + crop_height, mirrored=rng.random() < 0.5)
