"""Telling a resized or re-saved copy from another shot, which a backbone's features cannot do.

A sketch is a few sums over a picture's coarse colours, with random signs. It shows no picture, but the distance of two
sketches is about the root mean square of the two pictures' difference, out of 255.
"""

import hashlib
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

Sketches = NDArray[np.float16]
"""Each row has the picture's contrast, and then its sums."""

SIDE, SUMS = 16, 32
MOST_DISTANCE, MOST_OF_CONTRAST = 2.2, 0.06
"""A copy differs by less than this, and by less than this share of the contrast. Another shot differs by 6 or more."""
CROWD, CROWD_RATIO = 5, 3
"""All shots of a fixed camera are alike. So a copy must also be so many times nearer than the photo of this rank."""
BLOCK = 4 * 10**6


def sketched(pixels: NDArray[np.uint8]) -> Sketches:
    """Take square pictures, (batch, 3, side, side)."""
    side = pixels.shape[-1]
    cells = (np.arange(side) * SIDE // side == np.arange(SIDE)[:, None]).astype(np.float32)
    cells /= np.maximum(cells.sum(1, keepdims=True), 1)
    coarse = cells @ (pixels - np.float32(128)) @ cells.T
    contrast = np.sqrt(coarse.var((2, 3)).mean(1))
    return np.column_stack([contrast, coarse.reshape(len(pixels), 3 * SIDE**2) @ _signs()]).astype(np.float16)


def copies_among(some: Sketches, all_: Sketches) -> Iterator[tuple[int, int]]:
    """Give each pair of rows, one of `some` and one of `all_`, that show the same photo."""
    sums, step = all_[:, 1:].astype(np.float64), max(1, BLOCK // max(1, len(all_)))
    lengths = np.square(sums).sum(1)
    for start in range(0, len(some), step):
        block = some[start : start + step].astype(np.float64)
        squares = np.square(block[:, 1:]).sum(1, keepdims=True) - 2 * block[:, 1:] @ sums.T + lengths
        near = squares <= np.minimum(MOST_DISTANCE, MOST_OF_CONTRAST * block[:, :1]) ** 2
        for row in np.flatnonzero(near.any(1)):
            found = np.flatnonzero(near[row])
            if len(all_) > CROWD:
                found = found[CROWD_RATIO**2 * squares[row, found] <= np.partition(squares[row], CROWD)[CROWD] + 1e-6]
            yield from ((start + int(row), other) for other in found.tolist())


@cache
def _signs() -> NDArray[np.float32]:
    """Stored sketches depend on these, so they come from a hash and not from a generator that may change."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_256(b"sketch").digest(3 * SIDE**2 * SUMS // 8), np.uint8))
    return (2 * bits.astype(np.float32) - 1).reshape(-1, SUMS) / len(bits) ** 0.5
