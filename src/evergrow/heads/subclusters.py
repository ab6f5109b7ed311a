"""A class that holds unlike things has several centres. Each part then competes as a class of its own."""

import math
from typing import NamedTuple, Self

import numpy as np

from evergrow.heads.arrays import Indices, Rows, logsumexp
from evergrow.heads.base import Sample

PART_PHOTOS, LEAST_PHOTOS = 8, 3
"""A part has about so many photos, and at least so many."""
SEED_TRIALS, ROUNDS = 8, 10
FREE_PARTS = 4
"""With more parts, a class's odds fall by the root of their number, or it would swallow a small class beside it."""


class Parts(NamedTuple):
    """Groups of photos that are set apart from their classes. What is left of a class is its first part."""

    classes: Indices
    counts: Indices
    means: Rows

    @classmethod
    def none(cls, width: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, width), np.float32))

    def where(self, chosen: np.typing.NDArray[np.bool_]) -> Self:
        return type(self)(*(column[chosen] for column in self))

    def owners(self, classes: int) -> Indices:
        """Give the class of each of so many classes' first parts, and then that of each of these parts."""
        return np.concatenate([np.arange(classes), self.classes])

    def joined(self, other: "Parts") -> Self:
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))


def clustered(embeddings: Rows) -> Indices:
    """Give each feature its cluster, by k-means from a greedy k-means++ start. The same rows give the same clusters."""
    products = (centred := embeddings - embeddings.mean(0)) @ centred.T
    distances = (products.diagonal()[:, None] - 2 * products + products.diagonal()).clip(min=0)
    rng, seeds, nearest = np.random.default_rng(0), [0], distances[0]
    for _ in range(len(embeddings) // PART_PHOTOS - 1):
        reach = nearest.cumsum(dtype=np.float64)
        trials = np.searchsorted(reach, reach[-1] * rng.random(SEED_TRIALS))
        options = np.minimum(nearest, distances[trials])
        seeds.append(trials[best := options.sum(1).argmin()])
        nearest = options[best]
    clusters = distances[seeds].argmin(0)
    for _ in range(ROUNDS):
        members = clusters[:, None] == np.flatnonzero(np.bincount(clusters) >= LEAST_PHOTOS)
        weights = (members / members.sum(0)).astype(np.float32)
        along = products @ weights
        clusters, before = ((along * weights).sum(0) - 2 * along).argmin(1), clusters
        if np.array_equal(clusters, before):
            break
    return np.unique(clusters, return_inverse=True)[1]


def completed(embeddings: Rows, groups: Indices) -> Indices:
    """Give each feature its cluster: its group, or the nearest if its group is -1."""
    if (known := groups >= 0).any():
        _, clusters, _, means = Sample(embeddings[known], groups[known]).by_class()
        (groups := (np.square(means).sum(1) - 2 * embeddings @ means.T).argmin(1))[known] = clusters
    return groups.clip(min=0)


def pooled(logits: Rows, owners: Indices, classes: int) -> Rows:
    """Take the logits of all classes' first parts and then of the other parts, whose classes are `owners`."""
    if not len(owners):
        return logits
    split = np.unique(owners)
    columns = [[index, *(classes + np.flatnonzero(owners == index))] for index in split]
    sums = [logsumexp(np.take(logits, own, axis=1)) - math.log(max(1, len(own) / FREE_PARTS)) / 2 for own in columns]
    places = np.arange(classes)
    places[split] = classes + len(owners) + np.arange(len(split))
    return np.take(np.concatenate([logits, *sums], axis=1), places, axis=1)
