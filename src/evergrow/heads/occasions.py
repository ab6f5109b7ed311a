"""Validation by occasion: estimating how a head will do on photos that are taken later.

Photos are often taken in bursts or sessions. Leave-one-out then checks each photo against almost identical ones,
and overestimates the accuracy on later photos. This module recognises such examples by their order, since consecutive
photos are then more alike than others. It validates them in two stricter ways, and pools the results:

- The earlier half of the photos and the later half are left out in turn. That shows the effect of time, but only for
  classes that occur in both halves.
- Each class is divided into clusters of similar photos, and one cluster of every class is left out at a time.

Leaving out only single bursts is not enough, because the bursts of one day resemble each other too.

The boxes of one photo are an occasion as well, and often show copies of one product. If there are no bursts, such
examples are validated by leaving out whole photos.

References:
    Roberts et al., "Cross-validation strategies for data with temporal, spatial, hierarchical, or phylogenetic
    structure", 2017.
"""

from typing import NamedTuple

import numpy as np

from evergrow.heads.arrays import Indices, Mask, Rows, squared_lengths
from evergrow.heads.base import Sample
from evergrow.heads.clustering import kmeans
from evergrow.heads.config import HeadConfig
from evergrow.heads.leave_one_out import ExampleView
from evergrow.heads.name_prior import MASKED_LOGIT
from evergrow.heads.scatter import ScatterHead
from evergrow.heads.subclusters import pool_logits


class OccasionFolds(NamedTuple):
    """A sample of examples that come in occasions, and the groups to leave out.

    Attributes:
        rows: The examples' rows in the table, (photos,).
        embeddings: Their embeddings, (photos, width).
        folds: For each round of the validation, which of those examples are left out, (photos,).
        are_bursts: Whether the occasions are bursts or sessions. Otherwise each is one photo with its boxes.
        photos_per_sample: The number of consecutive photos that is worth one independent photo.
    """

    rows: Indices
    embeddings: Rows
    folds: list[Mask]
    are_bursts: bool
    photos_per_sample: float = 1


class HeldOutScores(NamedTuple):
    """The scores of some examples from heads that have not learned them, as `leave_one_out.judge` takes them."""

    rows: Indices
    classes: Indices
    logits: Rows
    novelty_excess: Rows


def find_occasions(examples: ExampleView, candidates: Indices, config: HeadConfig) -> OccasionFolds | None:
    """Look for occasions among these rows. Return None if there are none, so that leave-one-out can be trusted."""
    # A series is the photos of one class. A class that was merged from several has one series for each of those.
    merged_series_offset = examples.classes.max() + 1
    series = np.where(examples.former_classes >= 0, merged_series_offset + examples.former_classes, examples.classes)
    candidates = _limit_series(candidates, series, examples.hashes, config.max_occasion_classes)
    if not len(candidates):
        return None
    rows = examples.sample_rows(candidates, config.max_checked_photos)
    # A photo and its copy are alike because they are one photo, and not because they were taken together.
    copies = examples.surplus_copies(rows, series)
    rows = rows[~np.isin(rows, copies)]
    correlation = _neighbour_correlation(examples, series, np.setdiff1d(candidates, copies), rows, config)
    if correlation >= config.min_neighbour_correlation:
        return _burst_folds(examples, series, rows, correlation, config)
    return _photo_folds(examples, rows, config)


def classes_from_one_photo(examples: ExampleView, rows: Indices) -> Indices:
    """Return the classes that have several of these rows, all of which are boxes of the same photo."""
    classes = examples.classes[rows]
    with_several_rows = np.flatnonzero(np.bincount(classes) > 1)
    with_several_photos = classes[_photo_ranks(examples, rows) > 0]
    return np.setdiff1d(with_several_rows, with_several_photos)


def score_by_occasion(
    head: ScatterHead, examples: ExampleView, members: Indices, occasions: OccasionFolds
) -> HeldOutScores:
    """Score the sampled examples in every fold. A photo can occur twice: left out by time, and by cluster.

    Args:
        members: The pairs (example row, subcluster index) of all examples that are in a subcluster, (pairs, 2).
    """
    rows = occasions.rows
    sample = Sample(occasions.embeddings, examples.centres(members, len(head.counts))[rows])
    centre_head = head.with_subclusters_as_classes()
    results = [_score_fold(head, centre_head, sample, rows, is_left_out) for is_left_out in occasions.folds]
    scored_folds = [result for result in results if result]
    columns = [np.concatenate(column) for column in zip(*scored_folds, strict=True)]
    return HeldOutScores(*columns)


def _burst_folds(
    examples: ExampleView, series: Indices, rows: Indices, correlation: float, config: HeadConfig
) -> OccasionFolds:
    """Leave out the two halves in time, and then the clusters of similar photos."""
    is_later = np.isin(rows, examples.in_capture_order(rows)[len(rows) // 2 :])
    embeddings = examples.embeddings(rows)
    clusters = np.zeros(len(rows), np.int64)
    for index in np.unique(series[rows]):
        is_in_series = series[rows] == index
        clusters[is_in_series] = kmeans(embeddings[is_in_series], config.clusters_per_class)
    folds = [is_later, ~is_later, *(clusters == cluster for cluster in np.unique(clusters))]
    # This is the usual correction of the sample size for a series in which each value depends on the one before it.
    photos_per_sample = (1 + correlation) / max(1e-6, 1 - correlation)
    photos_per_sample = min(photos_per_sample, config.max_photos_per_sample)
    return OccasionFolds(rows, embeddings, folds, are_bursts=True, photos_per_sample=photos_per_sample)


def _photo_folds(examples: ExampleView, rows: Indices, config: HeadConfig) -> OccasionFolds | None:
    """Deal each class's photos out to the folds. Return None if few examples share a photo, or none can be left out."""
    ranks = _photo_ranks(examples, rows)
    photo_count = len(np.unique(np.column_stack([examples.classes[rows], ranks]), axis=0))
    if len(rows) < config.min_examples_per_photo * photo_count or not ranks.any():
        return None
    folds = [ranks % config.photo_folds == fold for fold in range(config.photo_folds)]
    return OccasionFolds(rows, examples.embeddings(rows), folds, are_bursts=False)


def _photo_ranks(examples: ExampleView, rows: Indices) -> Indices:
    """Number the photos of each class from 0, and return the number of each row's photo."""
    classes = examples.classes[rows]
    photos = examples.whole_photos(rows)
    ranks = np.empty(len(rows), np.int64)
    for index in np.unique(classes):
        _, ranks[classes == index] = np.unique(photos[classes == index], return_inverse=True)
    return ranks


def _limit_series(rows: Indices, series: Indices, hashes: Indices, max_series: int) -> Indices:
    """Keep the rows of at most `max_series` series. Series with fewer than three photos are dropped first.

    The series are chosen by their photos' lowest hash, so the order of teaching does not affect the choice.
    """
    rows = rows[np.bincount(series[rows])[series[rows]] >= 3]
    series_by_hash = series[rows[np.argsort(hashes[rows])]]
    _, first_positions = np.unique(series_by_hash, return_index=True)
    chosen = series_by_hash[np.sort(first_positions)[:max_series]]
    return rows[np.isin(series[rows], chosen)]


def _neighbour_correlation(
    examples: ExampleView, series: Indices, candidates: Indices, rows: Indices, config: HeadConfig
) -> float:
    """Return the correlation between the sampled `rows` and the next photo of each, or 0 if it is not significant."""
    correlations: list[float] = []
    rows_by_hash = rows[np.argsort(examples.hashes[rows])]
    distinct_series = dict.fromkeys(series[rows_by_hash].tolist())
    for index in distinct_series:
        if len(correlations) >= config.max_neighbour_pairs:
            break
        ordered = examples.in_capture_order(candidates[series[candidates] == index])
        sampled = rows[series[rows] == index]
        positions = np.flatnonzero(np.isin(ordered[:-1], sampled[: config.max_neighbour_pairs_per_class]))
        if len(positions):
            mean = examples.embeddings(sampled[: config.max_neighbour_pairs]).mean(0)
            photos = examples.embeddings(ordered[positions]) - mean
            next_photos = examples.embeddings(ordered[positions + 1]) - mean
            correlations += _correlations(photos, next_photos).tolist()

    if len(correlations) < config.min_neighbour_pairs:
        return 0
    correlation = float(np.mean(correlations))
    standard_error = np.std(correlations, ddof=1) / len(correlations) ** 0.5
    return correlation if correlation > config.min_neighbour_significance * standard_error else 0


def _correlations(first: Rows, second: Rows) -> Rows:
    """Return 1 for each pair of equal vectors, and about 0 for each pair of independent ones, (pairs,)."""
    return 2 * (first * second).sum(1) / np.maximum(squared_lengths(first) + squared_lengths(second), 1e-12)[:, 0]


def _score_fold(
    head: ScatterHead, centre_head: ScatterHead, sample: Sample, rows: Indices, is_left_out: Mask
) -> HeldOutScores | None:
    """Teach the sample without some of its photos, and classify those.

    `sample.classes` holds the index of each photo's centre, which is its subcluster or else its class.

    The sampled classes are taught from the sample alone, so the cost does not grow with the model. A photo is skipped
    if no photo of its class remains.
    """
    class_count = len(head.counts)
    centre_classes = head.subclusters.centre_classes(class_count)
    classes = centre_classes[sample.classes]
    is_checked = is_left_out & np.isin(classes, classes[~is_left_out])
    if not is_checked.any():
        return None

    fold_head = centre_head.emptied(np.unique(sample.classes))
    fold_head.add(sample.select(~is_left_out))
    # A centre that has lost all its photos must not turn into a class that is known by name.
    remaining = np.flatnonzero((fold_head.counts > 0) | (centre_head.counts == 0))
    fold_head.keep(remaining.tolist())

    centre_logits = np.full((is_checked.sum(), len(centre_classes)), MASKED_LOGIT, np.float32)
    centre_logits[:, remaining], novelty_excess = fold_head.centre_scorer().held_out(sample.embeddings[is_checked])
    logits = pool_logits(centre_logits, head.subclusters.classes, class_count, head.config)
    return HeldOutScores(rows[is_checked], classes[is_checked], logits, novelty_excess)
