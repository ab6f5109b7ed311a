"""A memory budget that is shared by all the threads that decode images."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

PILLOW_BYTES_PER_PIXEL = 4
BYTES_PER_PIXEL_BY_FORMAT = {"WEBP": 20, "AVIF": 16, "HEIF": 16, "TIFF": 12}
"""Peak use for the formats whose decoders can hold whole copies of the image in addition to Pillow's."""
BAND_PIXELS = 2**21
"""A large image is converted in horizontal bands of about this many pixels."""
MAX_WORKING_COPIES = 4
"""An allowance for the temporary copies of a band and of the result, while their mode and orientation are converted."""


class MemoryBudget:
    """A number of bytes that threads reserve in turn, like a semaphore."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._free = size
        self._queue = threading.Lock()
        self._released = threading.Condition()

    @contextmanager
    def reserve(self, needed: int) -> Iterator[None]:
        """Wait until `needed` bytes are free, and hold them. A request larger than the whole budget runs alone."""
        share = min(needed, self._size)
        # Only the first thread in the queue waits for memory, so small requests cannot starve a large one.
        with self._queue, self._released:
            self._released.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        except Exception:
            require_memory(needed)
            raise
        finally:
            with self._released:
                self._free += share
                self._released.notify()


DECODING_BUDGET = MemoryBudget(10**9)


def require_memory(size: int) -> None:
    """Raise MemoryError unless `size` bytes can be allocated.

    Decoders report a failed allocation in the same way as a damaged file. Call this after a failure to tell them apart.
    """
    np.empty(size, np.uint8)


def reduction_factor(size: tuple[int, int], short_side: int) -> int:
    """Return the largest whole factor by which an image can shrink while its shorter side stays at least `short_side`.

    A long, thin strip would still be huge after that, so it gets a larger factor, based on its area.
    """
    by_side = min(size) // short_side
    by_area = math.isqrt(math.prod(size)) // (4 * short_side)
    return max(1, by_side, by_area)


def bytes_to_decode(image: Image.Image, short_side: int) -> int:
    """Estimate the peak memory for decoding an open image file and reducing it to `short_side`."""
    pixels = image.width * image.height
    pixel_bytes = BYTES_PER_PIXEL_BY_FORMAT.get(image.format or "", PILLOW_BYTES_PER_PIXEL) * pixels
    row_pointer_bytes = 8 * image.height
    band_pixels = min(pixels, max(BAND_PIXELS, image.width))
    result_pixels = pixels // reduction_factor(image.size, short_side) ** 2
    copy_bytes = MAX_WORKING_COPIES * PILLOW_BYTES_PER_PIXEL * (band_pixels + result_pixels)
    return pixel_bytes + row_pointer_bytes + copy_bytes
