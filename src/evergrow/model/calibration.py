"""What each change measures anew on a model's examples: its parts, confidence, limit for unknowns, and figures.

It works on samples, so its cost is bounded. They go by the photos' hashes, so the order of teaching plays no part.
The constants were chosen on validation images.
"""

import copy

import numpy as np

from evergrow.data.labelled import most_per_class
from evergrow.heads.arrays import Indices
from evergrow.heads.base import Sample
from evergrow.heads.scatter import ScatterHead
from evergrow.heads.subclusters import PART_PHOTOS, Parts, clustered, completed
from evergrow.model.classes import FEW_IMAGES, ClassTable
from evergrow.model.examples import Examples
from evergrow.model.leave_one_out import SHARPNESSES, Check, LeaveOneOut
from evergrow.storage.examples import PHOTO

CHECKED, CLUSTERED, CLUSTERED_A_CLASS = 1500, 3000, 1500
LEAST_GAIN, MOST_LOSS = 2, 0.02
"""Parts must put right more photos than chance would, by so many standard deviations, and cost the mean class at most
this much accuracy."""
SMALL_PHOTOS, DWARFING, LEAST_DWARFING_PHOTOS = 10, 8, 80
"""A class with fewer photos than this is small. Another dwarfs it with so many times its photos, and so many in all."""
FALSE_ALARMS, PRIOR_PHOTOS = 0.06, 10
"""So many known photos are to be called unknown. The expected limit counts as much as so many photos do."""
LEAST_SHIFT = -0.15
"""Taught photos are often of one day and place, and so more alike than later ones. So the limit falls only this far,
and the confidences never rise."""
SHARPNESS_PRIOR = 3
"""A sharpness must lower the summed Brier score by this times its squared logarithm."""
NO_MEMBERS = np.empty((0, 2), np.int64)


def measure(head: ScatterHead, examples: Examples, classes: ClassTable) -> tuple[ClassTable, Indices]:
    """Change the head, and give the classes with their figures, and the members of the subclusters.

    The head comes with only such parts as have no examples, as those of a snapshot. They stay.
    """
    own, photos = examples.class_indices(classes), examples.keys[: len(examples), PHOTO]
    counts = np.bincount(own, minlength=len(head.counts))
    rows, given = _sampled(own, photos, CHECKED), copy.copy(head)
    head.parts, members = _split(given, examples, own, np.zeros(len(counts), bool))
    check = LeaveOneOut.of(head, examples, classes, members).check(rows)
    large = np.bincount(own[rows], minlength=len(counts)) >= 2 * PART_PHOTOS
    smallest = head.counts[head.counts > 0].min()
    dwarfing = large & (smallest < SMALL_PHOTOS) & (counts >= max(LEAST_DWARFING_PHOTOS, DWARFING * smallest))
    # A class that is too small to check cannot show what it gains, so one that dwarfs it is split unless that harms.
    for chosen, needs_gain in (large, True), (dwarfing, False):
        if check and chosen.any() and (not needs_gain or (~check.is_right).sum() >= LEAST_GAIN**2):
            trial = copy.copy(head)
            trial.parts, tried = _split(given, examples, own, chosen)
            split = LeaveOneOut.of(trial, examples, classes, tried).check(rows)
            if split and _is_better(split, check, head.counts, needs_gain):
                head.parts, members, check = trial.parts, tried, split
                break
    check = check and check.of_classes(classes.names)
    if 2 * counts.sum() >= head.counts.sum():
        head.limit_shift[0] = _limit_shift(check) if check else 0
        head.sharpness[0] = _sharpness(check) if check else 1
    stale = {classes.rows[index].name for index in np.flatnonzero((counts == head.counts) | (counts > 1))}
    classes = classes.changed({name: {"checked": 0, "right": 0, "rival": None} for name in stale})
    return check.where(counts[check.classes] > 1).tallied(classes) if check else classes, members


def _sampled(classes: Indices, photos: Indices, total: int) -> Indices:
    """Give rows by class and hash. A class gets an equal share of them, or one by its size where that is more."""
    counts, order = np.bincount(classes), np.lexsort((photos, classes))
    by_size = counts * (total // 2) // max(total, counts.sum())
    quotas = by_size + most_per_class((counts - by_size).tolist(), total - by_size.sum())
    rows = order[np.arange(len(order)) - np.repeat(counts.cumsum() - counts, counts) < np.repeat(quotas, counts)]
    return rows if len(rows) <= total else rows[photos[rows] <= np.sort(photos[rows])[total - 1]]


def _split(
    head: ScatterHead, examples: Examples, own: Indices, chosen: np.typing.NDArray[np.bool_]
) -> tuple[Parts, Indices]:
    """Give the head's parts with those of the chosen classes and of the merged ones, and their members."""
    former = examples.former_classes
    if not len(candidates := np.flatnonzero(chosen[own] | np.isin(own, own[former >= 0]))):
        return head.parts, NO_MEMBERS
    sample = candidates[_sampled(own[candidates], examples.keys[candidates, PHOTO], CLUSTERED)]
    parts, members, all_embeddings = head.parts, [NO_MEMBERS], examples.embeddings(sample)
    for index in np.unique(own[sample]):
        places = np.flatnonzero(own[sample] == index)[:CLUSTERED_A_CLASS]
        rows, embeddings = sample[places], all_embeddings[places]
        clusters = clustered(embeddings) if chosen[index] else completed(embeddings, former[rows])
        # Photos outside the sample are the class's first part. Without any, the first cluster is.
        clusters -= len(rows) == head.counts[index]
        if (apart := clusters >= 0).any():
            _, _, counts, means = Sample(embeddings[apart], clusters[apart]).by_class()
            members.append(np.column_stack([rows[apart], len(parts.classes) + clusters[apart]]))
            parts = parts.joined(Parts(np.full(len(counts), index), counts, means.astype(np.float32)))
    return parts, np.vstack(members)


def _is_better(split: Check, whole: Check, counts: Indices, needs_gain: bool) -> bool:
    """Parts must not win by taking from a class without photos, nor lose by giving to a small one that they are for."""
    least = 1 if needs_gain else SMALL_PHOTOS
    split, whole = (check.where(counts[check.predicted] >= least) for check in (split, whole))
    split, whole = split.where(np.isin(split.rows, whole.rows)), whole.where(np.isin(whole.rows, split.rows))
    gains = split.is_right.astype(int) - whole.is_right
    checked = np.bincount(whole.classes)
    by_class = (np.bincount(whole.classes, gains) / np.maximum(checked, 1))[checked >= FEW_IMAGES]
    is_significant = gains.sum() >= LEAST_GAIN * max(1, np.abs(gains).sum()) ** 0.5
    return bool(by_class.sum() >= -MOST_LOSS * len(by_class) and (is_significant or not needs_gain))


def _limit_shift(check: Check) -> float:
    photos = len(check.rows)
    measured = np.quantile(check.strangeness, min(1, (1 - FALSE_ALARMS) * (1 + 1 / photos)))
    return max(LEAST_SHIFT, float(measured) * photos / (photos + PRIOR_PHOTOS))


def _sharpness(check: Check) -> float:
    return float(SHARPNESSES[(check.losses.sum(0) + SHARPNESS_PRIOR * np.log(SHARPNESSES) ** 2).argmin()])
