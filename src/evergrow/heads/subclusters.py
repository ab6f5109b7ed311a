"""Subclusters: several centres for a class that holds dissimilar things, such as a class named "other".

Each subcluster is scored as if it were a class, and `pool_logits` then adds up the probabilities of a class's centres.
This is mixture discriminant analysis with hard assignments (Hastie and Tibshirani, "Discriminant analysis by Gaussian
mixtures", 1996). `calibration` decides which classes to split.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from evergrow.heads.arrays import Indices, Mask, Rows, logsumexp
from evergrow.heads.base import Sample
from evergrow.heads.config import HeadConfig


class Subclusters(NamedTuple):
    """Groups of photos that are scored apart from their classes.

    The photos of a class that are in no subcluster are its *remainder*, which is never empty. A head's *centres* are
    the remainders of all classes in order, followed by the subclusters.

    Attributes:
        classes: The class of each subcluster, (subclusters,).
        counts: The number of photos per subcluster, (subclusters,).
        means: The mean embedding per subcluster, (subclusters, width).
    """

    classes: Indices
    counts: Indices
    means: Rows

    @classmethod
    def none(cls, width: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, width), np.float32))

    def where(self, mask: Mask) -> "Subclusters":
        return Subclusters(self.classes[mask], self.counts[mask], self.means[mask])

    def joined(self, other: "Subclusters") -> "Subclusters":
        return Subclusters(
            np.concatenate([self.classes, other.classes]),
            np.concatenate([self.counts, other.counts]),
            np.concatenate([self.means, other.means]),
        )

    def centre_classes(self, class_count: int) -> Indices:
        """Return the class of each centre, (class_count + subclusters,)."""
        return np.concatenate([np.arange(class_count), self.classes])


def pool_logits(logits: Rows, subcluster_classes: Indices, class_count: int, config: HeadConfig) -> Rows:
    """Combine the logits of the centres, (batch, centres), into logits of the classes, (batch, class_count).

    For a class with c centres:

        logit = logsumexp(logits of its centres) - log(max(1, c / free_subclusters)) / 2

    Without the second term, a class with many centres would swallow a small class beside it.
    """
    if not len(subcluster_classes):
        return logits
    split_classes = np.unique(subcluster_classes)
    pooled = []
    for index in split_classes:
        columns = [index, *(class_count + np.flatnonzero(subcluster_classes == index))]
        penalty = math.log(max(1, len(columns) / config.free_subclusters)) / 2
        pooled.append(logsumexp(np.take(logits, columns, axis=1)) - penalty)

    # An ONNX graph cannot assign to columns, so the pooled logits are appended and then selected.
    column_of_class = np.arange(class_count)
    column_of_class[split_classes] = class_count + len(subcluster_classes) + np.arange(len(split_classes))
    return np.take(np.concatenate([logits, *pooled], axis=1), column_of_class, axis=1)


def kmeans(embeddings: Rows, config: HeadConfig) -> Indices:
    """Cluster one class's embeddings, (photos, width), and return each photo's cluster, numbered from 0.

    The same embeddings in the same order always give the same clusters. One iteration follows the choice of the
    starting centres, because more do not improve the accuracy. It works on the matrix of inner products, so its cost
    does not depend on the width.
    """
    centred = embeddings - embeddings.mean(0)
    products = centred @ centred.T
    squares = products.diagonal()
    squared_distances = (squares[:, None] - 2 * products + squares).clip(min=0)
    cluster_count = len(embeddings) // config.photos_per_subcluster
    seeds = _kmeans_plus_plus(squared_distances, cluster_count, config.kmeans_seed_trials)

    clusters = squared_distances[seeds].argmin(0)
    surviving = np.flatnonzero(np.bincount(clusters) >= config.min_subcluster_photos)
    is_member = clusters[:, None] == surviving
    weights = (is_member / is_member.sum(0)).astype(np.float32)
    products_with_centres = products @ weights
    centre_squares = (products_with_centres * weights).sum(0)
    clusters = (centre_squares - 2 * products_with_centres).argmin(1)
    return np.unique(clusters, return_inverse=True)[1]


def _kmeans_plus_plus(squared_distances: Rows, count: int, trials: int) -> list[int]:
    """Choose the photos that start as centres, by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Each step draws `trials` candidates, with probabilities proportional to their squared distance from the centres so
    far. It keeps the candidate that lowers the sum of those distances most.
    """
    rng = np.random.default_rng(0)
    seeds = [0]
    nearest = squared_distances[0]
    for _ in range(count - 1):
        cumulative = nearest.cumsum(dtype=np.float64)
        candidates = np.searchsorted(cumulative, cumulative[-1] * rng.random(trials))
        nearest_per_candidate = np.minimum(nearest, squared_distances[candidates])
        best = nearest_per_candidate.sum(1).argmin()
        seeds.append(candidates[best])
        nearest = nearest_per_candidate[best]
    return seeds


def complete_clusters(embeddings: Rows, groups: Indices) -> Indices:
    """Return each photo's cluster, numbered from 0, when some of the photos are already grouped.

    `groups` holds an id per photo, or -1 for a photo without a group. Such a photo joins the group whose mean is
    nearest. If no photo has a group, all photos form one cluster.
    """
    has_group = groups >= 0
    if not has_group.any():
        return np.zeros_like(groups)
    grouped = Sample(embeddings, groups).select(has_group).by_class()
    clusters = (np.square(grouped.means).sum(1) - 2 * embeddings @ grouped.means.T).argmin(1)
    clusters[has_group] = grouped.group_of_photo
    return clusters
