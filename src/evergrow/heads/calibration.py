"""Calibration: adjusting a head to the model's own examples after every change.

Leave-one-out on the examples decides three things: which classes to split into subclusters, where to put the novelty
threshold, and how far to scale the logits down.

Calibration works on a sample of the examples, so its cost is bounded. The sample is chosen by the photos' hashes, so
the order of teaching does not affect it.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evergrow.data.labelled import max_per_class
from evergrow.heads.arrays import Indices, Mask
from evergrow.heads.base import Sample
from evergrow.heads.config import HeadConfig
from evergrow.heads.leave_one_out import ExampleView, LeaveOneOutResult, check_examples
from evergrow.heads.scatter import ScatterHead
from evergrow.heads.subclusters import Subclusters, complete_clusters, kmeans

NO_MEMBERS = np.empty((0, 2), np.int64)
"""The table of subcluster members for a head in which no example is in a subcluster."""


class _Split(NamedTuple):
    """One way of splitting the classes, and its leave-one-out result."""

    subclusters: Subclusters
    members: Indices
    result: LeaveOneOutResult | None


def calibrate(
    head: ScatterHead, examples: ExampleView, class_names: Sequence[str]
) -> tuple[LeaveOneOutResult | None, Indices]:
    """Set the head's subclusters, threshold shift and logit scale.

    The head must arrive with only those subclusters that have no examples, such as a snapshot's. They are kept.

    Returns:
        The leave-one-out result with the chosen subclusters, or None if no photo could be checked. And the pairs
        (example row, subcluster index) of all examples that are in a subcluster, (pairs, 2).
    """
    split = _choose_split(head, examples)
    head.subclusters = split.subclusters
    result = None
    if split.result is not None:
        result = split.result.without_unknowns(class_names)

    # If most photos have no example, as in a snapshot, the earlier calibration is the better one.
    if 2 * len(examples.classes) >= head.counts.sum():
        head.threshold_shift[0] = fit_threshold_shift(result, head.config) if result else 0
        head.logit_scale[0] = fit_logit_scale(result, head.config) if result else 1
    return result, split.members


def fit_threshold_shift(result: LeaveOneOutResult, config: HeadConfig) -> float:
    """Return the shift of the novelty threshold at which `false_alarm_rate` of known photos are called unknown.

    For n checked photos:

        q     = the quantile of the novelty excess at the level (1 - false_alarm_rate) (1 + 1 / n)
        shift = max(min_threshold_shift, q * n / (n + threshold_prior_photos))

    The factor 1 + 1 / n is the finite-sample correction of conformal prediction.
    """
    photos = len(result.rows)
    level = min(1, (1 - config.false_alarm_rate) * (1 + 1 / photos))
    quantile = float(np.quantile(result.novelty_excess, level))
    return max(config.min_threshold_shift, quantile * photos / (photos + config.threshold_prior_photos))


def fit_logit_scale(result: LeaveOneOutResult, config: HeadConfig) -> float:
    """Return the factor s on the logits that minimises sum(Brier scores) + logit_scale_penalty * log(s)².

    This is temperature scaling (Guo et al., "On calibration of modern neural networks", 2017) with s = 1 / temperature.
    """
    scales = np.array(config.logit_scales, np.float32)
    losses = result.brier_scores.sum(0) + config.logit_scale_penalty * np.log(scales) ** 2
    return float(scales[losses.argmin()])


def _choose_split(head: ScatterHead, examples: ExampleView) -> _Split:
    """Split all large classes if that is significantly better. Otherwise split only the dominant ones."""
    config = head.config
    class_count = len(head.counts)
    checked_rows = _sample_rows(examples.classes, examples.hashes, config.max_checked_photos)

    def try_split(should_split: Mask) -> _Split:
        trial = copy.copy(head)
        trial.subclusters, members = _find_subclusters(head, examples, should_split)
        return _Split(trial.subclusters, members, check_examples(trial, examples, members, checked_rows))

    unsplit = try_split(np.zeros(class_count, bool))
    if unsplit.result is None:
        return unsplit

    checked_counts = np.bincount(examples.classes[checked_rows], minlength=class_count)
    is_large = checked_counts >= 2 * config.photos_per_subcluster
    # With fewer mistakes than this, even correcting all of them would not be a significant gain.
    can_gain = (~unsplit.result.is_right).sum() >= config.min_split_gain**2
    if is_large.any() and can_gain:
        split = try_split(is_large)
        if split.result and _is_significant_gain(split.result, unsplit.result, head):
            return split

    # A small class has too few photos to show what it gains, so a class that dominates it is always split.
    is_dominant = is_large & _dominates_a_small_class(head, examples)
    if is_dominant.any():
        split = try_split(is_dominant)
        if split.result:
            return split
    return unsplit


def _dominates_a_small_class(head: ScatterHead, examples: ExampleView) -> Mask:
    """Return, for each class, whether the smallest class is small and this class has far more examples."""
    config = head.config
    smallest = head.counts[head.counts > 0].min()
    example_counts = np.bincount(examples.classes, minlength=len(head.counts))
    min_examples = max(config.min_dominant_class_photos, config.dominant_class_ratio * smallest)
    return (example_counts >= min_examples) & (smallest < config.small_class_photos)


def _is_significant_gain(split: LeaveOneOutResult, unsplit: LeaveOneOutResult, head: ScatterHead) -> bool:
    """Return whether the split corrects significantly more photos than it breaks, by a sign test.

    Photos that are predicted as a name-only class are ignored, so that a split cannot win by taking from such a class.
    """
    has_photos = head.counts > 0
    split = split.where(has_photos[split.predicted])
    unsplit = unsplit.where(has_photos[unsplit.predicted])
    _, in_split, in_unsplit = np.intersect1d(split.rows, unsplit.rows, return_indices=True)
    # A photo's gain is 1 if the split corrects it, -1 if the split breaks it, and otherwise 0.
    gains = split.is_right[in_split].astype(int) - unsplit.is_right[in_unsplit]
    standard_deviation = max(1, np.abs(gains).sum()) ** 0.5
    return bool(gains.sum() >= head.config.min_split_gain * standard_deviation)


def _find_subclusters(head: ScatterHead, examples: ExampleView, should_split: Mask) -> tuple[Subclusters, Indices]:
    """Return the head's subclusters followed by new ones, and the members of the new ones.

    The classes in `should_split` are clustered by k-means. Any other class that came from a merge gets one centre for
    each class that it was merged from.
    """
    config = head.config
    merged_classes = examples.classes[examples.former_classes >= 0]
    candidates = np.flatnonzero(should_split[examples.classes] | np.isin(examples.classes, merged_classes))
    if not len(candidates):
        return head.subclusters, NO_MEMBERS
    chosen = _sample_rows(examples.classes[candidates], examples.hashes[candidates], config.max_clustered_photos)
    sampled_rows = candidates[chosen]
    sampled_classes = examples.classes[sampled_rows]
    sampled_embeddings = examples.embeddings(sampled_rows)

    subclusters = head.subclusters
    members = [NO_MEMBERS]
    for index in np.unique(sampled_classes):
        positions = np.flatnonzero(sampled_classes == index)[: config.max_clustered_photos_per_class]
        rows = sampled_rows[positions]
        embeddings = sampled_embeddings[positions]
        if should_split[index]:
            clusters = kmeans(embeddings, config)
        else:
            clusters = complete_clusters(embeddings, examples.former_classes[rows])

        # The photos outside the sample form the class's remainder. If there are none, the first cluster does.
        if len(rows) == head.counts[index]:
            clusters -= 1
        in_subcluster = clusters >= 0
        if not in_subcluster.any():
            continue
        groups = Sample(embeddings, clusters).select(in_subcluster).by_class()
        members.append(np.column_stack([rows[in_subcluster], len(subclusters.classes) + clusters[in_subcluster]]))
        new = Subclusters(np.full(len(groups.counts), index), groups.counts, groups.means.astype(np.float32))
        subclusters = subclusters.joined(new)
    return subclusters, np.vstack(members)


def _sample_rows(classes: Indices, hashes: Indices, max_rows: int) -> Indices:
    """Choose at most `max_rows` photos, and return their rows sorted by class and hash.

    Up to half of the sample is shared out in proportion to the class sizes, and the rest equally. Each class
    contributes its photos with the lowest hashes.
    """
    counts = np.bincount(classes)
    proportional = counts * (max_rows // 2) // max(max_rows, counts.sum())
    quotas = proportional + max_per_class((counts - proportional).tolist(), max_rows - proportional.sum())

    order = np.lexsort((hashes, classes))
    class_starts = counts.cumsum() - counts
    rank_in_class = np.arange(len(order)) - np.repeat(class_starts, counts)
    rows = order[rank_in_class < np.repeat(quotas, counts)]
    if len(rows) <= max_rows:
        return rows
    # Every class has a quota of at least one photo, which is too much when there are very many classes.
    highest_hash = np.sort(hashes[rows])[max_rows - 1]
    return rows[hashes[rows] <= highest_hash]
