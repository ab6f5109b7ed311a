"""Telling a resized or re-saved copy from another shot, which a backbone's features cannot do.

A sketch is a few sums over a picture's coarse colours, with random signs. It shows no picture, but the distance of two
sketches is about the root mean square of the two pictures' difference, out of 255.
"""

import hashlib
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import blank_pictures
from evergrow.utils.blas import on_one_thread

Sketches = NDArray[np.float16]
"""Each row has the picture's contrast, which is 0 if it is blank, and then its sums."""

SIDE, SUMS = 16, 32
MOST_DISTANCE, MOST_OF_CONTRAST = 2.2, 0.06
"""A copy differs by less than this, and by less than this share of the contrast. Another shot differs by 6 or more."""
CROWD, CROWD_RATIO = 5, 3
"""All shots of a fixed camera are alike. So a copy must also be so many times nearer than the photo of this rank."""
BLOCK, ROUNDING = 10**6, 0.1


@on_one_thread()
def sketched(pixels: NDArray[np.uint8]) -> Sketches:
    """Take square pictures, (batch, 3, side, side)."""
    side = pixels.shape[-1]
    cells = (np.arange(side) * SIDE // side == np.arange(SIDE)[:, None]).astype(np.float32)
    cells /= np.maximum(cells.sum(1, keepdims=True), 1)
    coarse = cells @ (pixels - np.float32(128)) @ cells.T
    contrast = np.sqrt(coarse.var((2, 3)).mean(1)) * ~blank_pictures(pixels)
    return np.column_stack([contrast, coarse.reshape(len(pixels), 3 * SIDE**2) @ _signs()]).astype(np.float16)


def is_blank(sketches: Sketches) -> NDArray[np.bool_]:
    return np.asarray(sketches[:, 0] == 0)


def copies_among(some: Sketches, all_: Sketches) -> Iterator[tuple[int, int]]:
    """Give each pair of rows, one of `some` and one of `all_`, that show the same photo."""
    own, sums = (each[:, 1:].astype(np.float32) for each in (some, all_))
    limits = np.minimum(MOST_DISTANCE, MOST_OF_CONTRAST * some[:, 0].astype(np.float32)) ** 2
    others, step = np.column_stack([-2 * sums, np.square(sums).sum(1)]).T, max(1, BLOCK // len(all_))
    for start in range(0, len(some), step):
        # These are the squared distances, less the squared length of each row's own sums, and with rounding errors.
        rough = np.pad(block := own[start : start + step], ((0, 0), (0, 1)), constant_values=1) @ others
        lengths = np.square(block).sum(1)
        near = rough <= (limits[start : start + step] + ROUNDING - lengths)[:, None]
        for row in np.flatnonzero(near.any(1)):
            found, limit = np.flatnonzero(near[row]), limits[start + row]
            squares = np.square(sums[found] - block[row]).sum(1)
            if squares.any() and len(all_) > CROWD:
                limit = min(limit, max(0, np.partition(rough[row], CROWD)[CROWD] + lengths[row]) / CROWD_RATIO**2)
            yield from ((start + int(row), other) for other in found[squares <= limit].tolist())


@cache
def _signs() -> NDArray[np.float32]:
    """Stored sketches depend on these, so they come from a hash and not from a generator that may change."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_256(b"sketch").digest(3 * SIDE**2 * SUMS // 8), np.uint8))
    return (2 * bits.astype(np.float32) - 1).reshape(-1, SUMS) / len(bits) ** 0.5
