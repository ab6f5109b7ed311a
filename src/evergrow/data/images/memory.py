"""One budget of memory for all the pictures that a process decodes at a time."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

BYTES_A_PIXEL = {"WEBP": 20, "AVIF": 16, "HEIF": 16, "TIFF": 12}
"""Pillow holds a pixel in four bytes at most. These formats' decoders can hold whole copies of their own."""
BAND_PIXELS = 2**21
"""About so many pixels are converted at a time."""


class Budget:
    def __init__(self, size: int) -> None:
        self._size = self._free = size
        self._queue, self._returned = threading.Lock(), threading.Condition()

    @contextmanager
    def reserved(self, needed: int) -> Iterator[None]:
        """Wait until so many bytes are free. What needs more than the whole budget runs alone."""
        share = min(needed, self._size)
        with self._queue, self._returned:  # only the first in the queue waits here, so small ones cannot starve it
            self._returned.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        except Exception:
            require_memory(needed)
            raise
        finally:
            with self._returned:
                self._free += share
                self._returned.notify()


DECODING = Budget(10**9)


def require_memory(size: int) -> None:
    """Raise MemoryError unless so many bytes can be had. Decoders report a failed allocation as they do damage."""
    np.empty(size, np.uint8)


def reduction(size: tuple[int, int], short_side: int) -> int:
    """Give the whole factor that keeps `short_side`, or a larger one for a strip that would stay huge."""
    return max(1, min(size) // short_side, math.isqrt(math.prod(size)) // (4 * short_side))


def bytes_to_decode(image: Image.Image, short_side: int) -> int:
    """Estimate the peak for a file that is open: its pixels and rows, and the copies of a band and of the result."""
    pixels = image.width * image.height
    copied = min(pixels, max(BAND_PIXELS, image.width)) + pixels // reduction(image.size, short_side) ** 2
    return BYTES_A_PIXEL.get(image.format or "", 4) * pixels + 8 * image.height + 16 * copied
