"""Finding which photos look alike, where no class says so."""

import numpy as np

from evergrow.heads.arrays import Indices, Rows, normalised

LEAST_COSINE = 0.25
"""Two groups join if their photos' centred features have this cosine on average."""
LEAST_PHOTOS, LEAST_TO_DIVIDE, LEAST_SHARE = 3, 12, 0.6
"""A group has at least so many photos. One of so many is divided again if this share of them falls into groups."""


def alike(embeddings: Rows, centre: Rows) -> list[Indices]:
    """Give groups of rows: the largest first, and in each the most typical photo first. Lone photos are in none.

    `centre` is the feature of no photo in particular, such as the mean of all that are at hand. About its own mean, a
    group such as fruit shows that it holds several kinds. The constants were chosen on training images.
    """
    groups = []
    for rows in (rows for rows in _linked(embeddings, centre) if len(rows) >= LEAST_PHOTOS):
        own = embeddings[rows]
        inner = alike(own, own.mean(0)) if LEAST_TO_DIVIDE <= len(rows) < len(embeddings) else []
        is_divided = len(inner) > 1 and sum(map(len, inner)) >= LEAST_SHARE * len(rows)
        groups += [rows[each] for each in inner] if is_divided else [rows]
    return sorted(groups, key=len, reverse=True)


def _linked(embeddings: Rows, centre: Rows) -> list[Indices]:
    """Cluster by average linkage."""
    directions = normalised(embeddings - centre)
    groups = np.arange(len(embeddings))
    cosines, sizes = directions @ directions.T, np.ones(len(embeddings), np.float32)
    while len(sizes) > 1:
        np.fill_diagonal(cosines, -1)
        # Pairs that are each other's nearest can all join at once.
        nearest, own = cosines.argmax(1), np.arange(len(sizes))
        first = np.flatnonzero((nearest[nearest] == own) & (own < nearest) & (cosines[own, nearest] >= LEAST_COSINE))
        if not len(first):
            break
        second = nearest[first]
        share = (sizes[second] / (sizes[first] + sizes[second]))[:, None]
        for side in cosines, cosines.T:
            side[first] += share * (side[second] - side[first])
        sizes[first] += sizes[second]
        own[second], kept = first, np.setdiff1d(np.arange(len(sizes)), second)
        groups, cosines, sizes = np.searchsorted(kept, own[groups]), cosines[np.ix_(kept, kept)], sizes[kept]
    members = (np.flatnonzero(groups == group) for group in range(len(sizes)))
    return [rows[np.argsort(-directions[rows] @ directions[rows].sum(0), kind="stable")] for rows in members]
