"""Sketches: small pixel fingerprints that recognise a resized or re-saved copy of a photo.

Embeddings cannot do this, because a copy and another shot of the same subject have equally similar embeddings.

A sketch is a random projection of the image after it has been shrunk to 16 x 16 pixels. The image cannot be recovered
from it, but the distance between two sketches is close to the root mean square difference between the two shrunken
images, on a scale of 0 to 255.
"""

import hashlib
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import blank_pictures
from evergrow.utils.hardware import single_blas_thread

Sketches = NDArray[np.float16]
"""Shape (images, 1 + PROJECTIONS). Column 0 is the contrast, or 0 for a blank image. The rest is the projection."""

GRID_SIDE = 16
"""Images are shrunk to this many pixels per side."""
PROJECTIONS = 32
MAX_COPY_DISTANCE = 2.2
"""The sketch of a copy is at most this far from the original's. Another hand-held shot is usually at 6 or more."""
MAX_COPY_DISTANCE_PER_CONTRAST = 0.06
"""For an image of low contrast, the distance must also be within this fraction of the contrast."""
NEIGHBOUR_RATIO = 3
"""All shots from a fixed camera are alike, so a copy must also be this many times nearer than a typical neighbour."""
NEIGHBOUR_RANK = 5
"""That typical neighbour is the nearest one after skipping this many."""
MAX_DISTANCES_PER_BLOCK = 10**6
"""Limits the memory for comparing sketches."""
ROUNDING_TOLERANCE = 0.1
"""The error to allow for in a squared distance that comes from a matrix product."""


@single_blas_thread()
def sketch_images(pixels: NDArray[np.uint8]) -> Sketches:
    """Return the sketches of square images with shape (batch, 3, side, side)."""
    side = pixels.shape[-1]
    # Row i of `pooling`, which has shape (GRID_SIDE, side), averages the pixels that fall in grid cell i.
    cell_of_pixel = np.arange(side) * GRID_SIDE // side
    pooling = (cell_of_pixel == np.arange(GRID_SIDE)[:, None]).astype(np.float32)
    pooling /= np.maximum(pooling.sum(axis=1, keepdims=True), 1)
    shrunken = pooling @ (pixels - np.float32(128)) @ pooling.T

    contrast = np.sqrt(shrunken.var(axis=(2, 3)).mean(axis=1))
    contrast[blank_pictures(pixels)] = 0
    projections = shrunken.reshape(len(pixels), 3 * GRID_SIDE**2) @ _projection_matrix()
    return np.column_stack([contrast, projections]).astype(np.float16)


def is_blank(sketches: Sketches) -> NDArray[np.bool_]:
    """Return, for each sketch, whether its image is one flat colour."""
    return np.asarray(sketches[:, 0] == 0)


def copies_among(queries: Sketches, candidates: Sketches) -> Iterator[tuple[int, int]]:
    """Yield (query index, candidate index) for each pair of sketches that show the same photo."""
    query_points = queries[:, 1:].astype(np.float32)
    candidate_points = candidates[:, 1:].astype(np.float32)
    contrasts = queries[:, 0].astype(np.float32)
    squared_limits = np.minimum(MAX_COPY_DISTANCE, MAX_COPY_DISTANCE_PER_CONTRAST * contrasts) ** 2

    # |q - c|^2 = |q|^2 + [q, 1] . [-2c, |c|^2], so one matrix product compares a block of queries with all candidates.
    # That product has rounding errors, so it only makes a shortlist, whose distances are then computed directly.
    candidate_terms = np.column_stack([-2 * candidate_points, np.square(candidate_points).sum(axis=1)]).T
    block_size = max(1, MAX_DISTANCES_PER_BLOCK // len(candidates))
    for start in range(0, len(queries), block_size):
        block = query_points[start : start + block_size]
        block_limits = squared_limits[start : start + block_size]
        squared_norms = np.square(block).sum(axis=1)
        products = np.pad(block, ((0, 0), (0, 1)), constant_values=1) @ candidate_terms
        is_near = products <= (block_limits + ROUNDING_TOLERANCE - squared_norms)[:, None]

        for row in np.flatnonzero(is_near.any(axis=1)):
            shortlist = np.flatnonzero(is_near[row])
            squared_distances = np.square(candidate_points[shortlist] - block[row]).sum(axis=1)
            limit = block_limits[row]
            # An exact match passes any limit, so the search for the neighbour is needed only if there are others.
            if squared_distances.any() and len(candidates) > NEIGHBOUR_RANK:
                to_neighbour = np.partition(products[row], NEIGHBOUR_RANK)[NEIGHBOUR_RANK] + squared_norms[row]
                limit = min(limit, max(0, to_neighbour) / NEIGHBOUR_RATIO**2)
            for candidate in shortlist[squared_distances <= limit].tolist():
                yield start + int(row), candidate


@cache
def _projection_matrix() -> NDArray[np.float32]:
    """Return scaled random signs, with shape (3 * GRID_SIDE**2, PROJECTIONS).

    Stored sketches depend on these values, so they come from a hash. A random generator could change between versions.
    """
    random_bytes = hashlib.shake_256(b"sketch").digest(3 * GRID_SIDE**2 * PROJECTIONS // 8)
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8))
    signs = 2 * bits.astype(np.float32) - 1
    return signs.reshape(-1, PROJECTIONS) / len(bits) ** 0.5
