"""Calibration: adjusting a head to the model's own examples after every change.

Validation on the examples decides three things: which classes to split into subclusters, where to put the novelty
threshold, and how far to scale the logits down. It leaves out single photos. If the photos were taken in bursts or
sessions, it also leaves out whole occasions, and the covariance is shrunk more.

Calibration works on a sample of the examples, so its cost is bounded. The sample is chosen by the photos' hashes, so
the order of teaching does not affect it.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evergrow.heads.arrays import Indices, Mask
from evergrow.heads.base import Sample
from evergrow.heads.config import HeadConfig
from evergrow.heads.leave_one_out import ExampleView, LeaveOneOutResult, check_examples, judge
from evergrow.heads.occasions import classes_from_one_photo, find_occasions, score_by_occasion
from evergrow.heads.photo_prior import PhotoPrior
from evergrow.heads.scatter import ScatterHead
from evergrow.heads.subclusters import Subclusters, complete_clusters, split_evenly, split_into_kinds
from evergrow.results import NONE_OF_THESE

NO_MEMBERS = np.empty((0, 2), np.int64)
"""The table of subcluster members for a head in which no example is in a subcluster."""


class Calibration(NamedTuple):
    """What calibration has found. Neither result includes photos that were taught as unknown.

    Attributes:
        members: The pairs (example row, subcluster index) of all examples that are in a subcluster, (pairs, 2).
        by_photo: The result of leave-one-out, or None if no photo could be checked.
        by_occasion: The result of leaving out whole occasions, or None if the examples do not come in occasions.
    """

    members: Indices = NO_MEMBERS
    by_photo: LeaveOneOutResult | None = None
    by_occasion: LeaveOneOutResult | None = None


class _Split(NamedTuple):
    """One way of splitting the classes, and its leave-one-out result."""

    subclusters: Subclusters
    members: Indices
    result: LeaveOneOutResult | None


def calibrate(
    head: ScatterHead, examples: ExampleView, class_names: Sequence[str], prior: PhotoPrior | None = None
) -> Calibration:
    """Set the head's photo prior, shrinkage, subclusters, threshold shift and logit scale.

    The head must arrive with only those subclusters that have no examples, such as a snapshot's. They are kept.
    """
    config = head.config
    holds_unknowns = np.array([name == NONE_OF_THESE for name in class_names])
    known_rows = np.flatnonzero(~holds_unknowns[examples.classes])
    occasions = find_occasions(examples, known_rows, config) if len(class_names) > 1 else None
    # If most photos have no example, as in a snapshot, the earlier calibration is the better one.
    replaces_calibration = 2 * len(examples.classes) >= head.counts.sum()
    if replaces_calibration:
        head.calibrated_on_examples[0] = True
        head.prior = prior
        head.photos_per_sample[0] = occasions.photos_per_sample if occasions else 1

    has_bursts = occasions is not None and occasions.are_bursts
    split = _choose_split(head, examples, holds_unknowns, has_bursts)
    head.subclusters = split.subclusters
    by_photo = split.result.without_unknowns(class_names) if split.result else None
    if replaces_calibration:
        head.threshold_shift[0] = fit_threshold_shift(by_photo, config.false_alarm_rate, config) if by_photo else 0
        head.logit_scale[0] = fit_logit_scale(by_photo, config) if by_photo else 1

    by_occasion = None
    if occasions:
        scores = score_by_occasion(head, examples, split.members, occasions)
        if replaces_calibration:
            false_alarm_rate = config.burst_false_alarm_rate if has_bursts else config.false_alarm_rate
            _make_cautious(head, judge(head, *scores), false_alarm_rate)
        # The confidences depend on the logit scale, which may just have changed, so the scores are judged again.
        by_occasion = judge(head, *scores)

    # Boxes that can be checked only against each other say nothing about other photos.
    from_one_photo = classes_from_one_photo(examples, examples.sample_rows(known_rows, config.max_checked_photos))
    if by_photo:
        by_photo = by_photo.without_classes(from_one_photo)
    if replaces_calibration:
        _allow_for_other_photos(head, np.bincount(examples.classes)[from_one_photo])
    return Calibration(split.members, by_photo, by_occasion)


def _allow_for_other_photos(head: ScatterHead, box_counts: Indices) -> None:
    """Raise the novelty threshold for classes whose boxes are all from one photo, given each one's number of boxes.

    The boxes of one photo are often near twins, so their scatter understates how much a class varies. No validation can
    measure by how much. The shift therefore moves towards a constant, by the share of the scatter's degrees of freedom
    that comes from these classes.
    """
    share = (box_counts - 1).sum() / max(1, head.degrees_of_freedom.item())
    shortfall = max(0, head.config.one_photo_shift - head.threshold_shift.item())
    head.threshold_shift[0] += share * shortfall


def _make_cautious(head: ScatterHead, by_occasion: LeaveOneOutResult, false_alarm_rate: float) -> None:
    """Raise the novelty threshold and lower the confidences, as far as validation by occasion calls for that."""
    config = head.config
    threshold_shift = fit_threshold_shift(by_occasion, false_alarm_rate, config)
    head.threshold_shift[0] = max(head.threshold_shift[0], min(threshold_shift, config.max_occasion_shift))
    logit_scale = fit_logit_scale(by_occasion, config)
    head.logit_scale[0] = min(head.logit_scale[0], max(logit_scale, config.min_occasion_logit_scale))


def fit_threshold_shift(result: LeaveOneOutResult, false_alarm_rate: float, config: HeadConfig) -> float:
    """Return the shift of the novelty threshold at which `false_alarm_rate` of known photos are called unknown.

    For n checked photos:

        q     = the quantile of the novelty excess at the level (1 - false_alarm_rate) (1 + 1 / n)
        shift = max(min_threshold_shift, q * n / (n + threshold_prior_photos))

    The factor 1 + 1 / n is the finite-sample correction of conformal prediction.
    """
    photos = len(result.rows)
    level = min(1, (1 - false_alarm_rate) * (1 + 1 / photos))
    quantile = float(np.quantile(result.novelty_excess, level))
    return max(config.min_threshold_shift, quantile * photos / (photos + config.threshold_prior_photos))


def fit_logit_scale(result: LeaveOneOutResult, config: HeadConfig) -> float:
    """Return the factor s on the logits that minimises sum(Brier scores) + logit_scale_penalty * log(s)².

    This is temperature scaling (Guo et al., "On calibration of modern neural networks", 2017) with s = 1 / temperature.
    """
    scales = np.array(config.logit_scales, np.float32)
    losses = result.brier_scores.sum(0) + config.logit_scale_penalty * np.log(scales) ** 2
    return float(scales[losses.argmin()])


def _choose_split(head: ScatterHead, examples: ExampleView, holds_unknowns: Mask, has_bursts: bool) -> _Split:
    """Split all large classes if that is significantly better. Otherwise split only the dominant ones.

    If the photos come in bursts, subclusters mostly memorise single bursts. Leave-one-out rewards that, but later
    photos do not. So then only a dominant class is split, and only if it has most of the model's photos.
    """
    config = head.config
    class_count = len(head.counts)
    checked_rows = examples.sample_rows(np.arange(len(examples.classes)), config.max_checked_photos)

    def try_split(should_split: Mask) -> _Split:
        trial = copy.copy(head)
        trial.subclusters, members = _find_subclusters(head, examples, should_split, holds_unknowns)
        return _Split(trial.subclusters, members, check_examples(trial, examples, members, checked_rows))

    unsplit = try_split(np.zeros(class_count, bool))
    if unsplit.result is None:
        return unsplit

    checked_counts = np.bincount(examples.classes[checked_rows], minlength=class_count)
    is_large = (checked_counts >= 2 * config.photos_per_subcluster) & ~holds_unknowns
    # With fewer mistakes than this, even correcting all of them would not be a significant gain.
    can_gain = (~unsplit.result.is_right).sum() >= config.min_split_gain**2
    if is_large.any() and can_gain and not has_bursts:
        split = try_split(is_large)
        if split.result and _is_significant_gain(split.result, unsplit.result, head):
            return split

    # A small class has too few photos to show what it gains, so a class that dominates it is always split.
    is_dominant = is_large & _dominates_a_small_class(head, examples)
    if has_bursts:
        is_dominant &= 2 * head.counts > head.counts.sum()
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


def _find_subclusters(
    head: ScatterHead, examples: ExampleView, should_split: Mask, holds_unknowns: Mask
) -> tuple[Subclusters, Indices]:
    """Return the head's subclusters followed by new ones, and the members of the new ones.

    The classes in `should_split` are clustered by k-means, and the photos that were taught as unknown are split into
    kinds. Any other class that came from a merge gets one centre for each class that it was merged from.
    """
    config = head.config
    merged_classes = examples.classes[examples.former_classes >= 0]
    is_clustered = should_split | holds_unknowns
    candidates = np.flatnonzero(is_clustered[examples.classes] | np.isin(examples.classes, merged_classes))
    if not len(candidates):
        return head.subclusters, NO_MEMBERS
    sampled_rows = examples.sample_rows(candidates, config.max_clustered_photos)
    sampled_classes = examples.classes[sampled_rows]
    sampled_embeddings = examples.embeddings(sampled_rows)

    subclusters = head.subclusters
    members = [NO_MEMBERS]
    for index in np.unique(sampled_classes):
        positions = np.flatnonzero(sampled_classes == index)[: config.max_clustered_photos_per_class]
        rows = sampled_rows[positions]
        embeddings = sampled_embeddings[positions]
        if holds_unknowns[index]:
            usual_variance = head.scatter_diagonal().sum() / max(1, head.degrees_of_freedom.item())
            clusters = split_into_kinds(embeddings, usual_variance, config)
        elif should_split[index]:
            clusters = split_evenly(embeddings, config)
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
