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
from evergrow.heads.clustering import kmeans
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


def split_evenly(embeddings: Rows, config: HeadConfig) -> Indices:
    """Divide one class's embeddings, (photos, width), by k-means. Return each photo's cluster, numbered from 0.

    There is only one iteration, because more do not improve the accuracy.
    """
    count = len(embeddings) // config.photos_per_subcluster
    min_size = config.min_subcluster_photos
    return kmeans(embeddings, count, iterations=1, min_size=min_size, seed_trials=config.kmeans_seed_trials)


def split_into_kinds(embeddings: Rows, usual_variance: float, config: HeadConfig) -> Indices:
    """Divide photos that need not look alike into clearly different kinds. Return each one's kind, numbered from 0.

    Many photos are first split evenly. Each cluster is then halved again and again, while its halves are far apart.

    Args:
        usual_variance: The variance within the model's classes. It counts as one photo in the variance within a kind.
    """
    is_large = len(embeddings) >= 2 * config.photos_per_subcluster
    clusters = split_evenly(embeddings, config) if is_large else np.zeros(len(embeddings), np.int64)
    unchecked = list(range(clusters.max() + 1))
    while unchecked:
        rows = np.flatnonzero(clusters == unchecked[-1])
        halves = kmeans(embeddings[rows], 2)
        if halves.any() and _separation(Sample(embeddings[rows], halves), usual_variance) > config.min_kind_separation:
            new_cluster = clusters.max() + 1
            clusters[rows[halves == 1]] = new_cluster
            unchecked.append(new_cluster)
        else:
            unchecked.pop()
    return clusters


def _separation(halves: Sample, usual_variance: float) -> float:
    """Return the squared distance between the means of two groups, in units of their variance, without its error."""
    groups = halves.by_class()
    scatter = np.square(halves.embeddings - groups.means[groups.group_of_photo]).sum()
    variance = max(1e-12, (scatter + usual_variance) / (len(halves.classes) - 1))
    return np.square(groups.means[0] - groups.means[1]).sum() / variance - (1 / groups.counts).sum()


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
