"""Random photos to time with."""

from pathlib import Path

import numpy as np
from PIL import Image


def write_photos(folder: Path, count: int, sides: tuple[int, int] = (500, 375), classes: int = 2) -> Path:
    """JPEG files in class folders, by default of ImageNet's usual size."""
    rng = np.random.default_rng(0)
    for number in range(count):
        (place := folder / str(number % classes)).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(rng.integers(256, size=(sides[1] // 8, sides[0] // 8, 3), dtype=np.uint8))
        coarse.resize(sides, Image.Resampling.BICUBIC).save(place / f"{number}.jpg", quality=90)
    return folder
