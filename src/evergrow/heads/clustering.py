"""k-means on embeddings. The same embeddings in the same order always give the same clusters."""

import numpy as np

from evergrow.heads.arrays import Indices, Rows

SEED_TRIALS = 8
ITERATIONS = 10


def _squared_distances(embeddings: Rows) -> Rows:
    """Return the squared distance between each two embeddings, (photos, photos)."""
    centred = embeddings - embeddings.mean(0)
    products = centred @ centred.T
    squares = products.diagonal()
    return (squares[:, None] - 2 * products + squares).clip(min=0)


def kmeans(
    embeddings: Rows, count: int, *, iterations: int = ITERATIONS, min_size: int = 1, seed_trials: int = SEED_TRIALS
) -> Indices:
    """Divide embeddings, (photos, width), into at most `count` clusters. Return each one's cluster, numbered from 0.

    The iterations work on the matrix of distances, so their cost does not depend on the width.

    Args:
        min_size: Each iteration dissolves the clusters that have fewer photos than this.
        seed_trials: The number of candidates that greedy k-means++ compares for each starting centre.
    """
    squared_distances = _squared_distances(embeddings)
    clusters = squared_distances[_kmeans_plus_plus(squared_distances, count, seed_trials)].argmin(0)
    for _ in range(iterations):
        is_member = clusters[:, None] == np.flatnonzero(np.bincount(clusters) >= min_size)
        weights = (is_member / is_member.sum(0)).astype(np.float32)
        # The squared distance to a centre is the mean of those to its members, minus the variance of the members.
        # That variance is half of the mean squared distance among them.
        to_members = squared_distances @ weights
        variances = (to_members * weights).sum(0) / 2
        clusters = (to_members - variances).argmin(1)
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
