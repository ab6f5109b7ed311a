"""Leave-one-out validation: classifying each taught photo as if it had not been taught.

`ShrinkageLDA.compare_left_out` does this in closed form, so checking a photo costs about as much as predicting it. The
results drive calibration, the accuracy estimate and the search for wrong labels.
"""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evergrow.data.labelled import max_per_class
from evergrow.heads.arrays import Indices, Mask, Rows, batch_slices, softmax, squared_lengths
from evergrow.heads.base import Sample
from evergrow.heads.scatter import ScatterHead
from evergrow.heads.subclusters import Subclusters, pool_logits
from evergrow.results import NONE_OF_THESE


class LeaveOneOutResult(NamedTuple):
    """One row per checked photo. The only photo of a class cannot be left out, so it has no row.

    Attributes:
        rows: The photo's index in the sample or the example table that was checked.
        classes: The class that the photo was taught as.
        predicted: The class that the other photos predict for it.
        confidences: The probability of the predicted class.
        is_suspect: Whether the photo's own class is so improbable that its label may be wrong.
        novelty_excess: The photo's novelty score minus the uncalibrated threshold.
        brier_scores: The photo's Brier score under each of `HeadConfig.logit_scales`, (photos, scales).
    """

    rows: Indices
    classes: Indices
    predicted: Indices
    confidences: Rows
    is_suspect: Mask
    novelty_excess: Rows
    brier_scores: Rows

    @property
    def is_right(self) -> Mask:
        return self.classes == self.predicted

    def where(self, mask: Mask) -> "LeaveOneOutResult":
        columns: list[Any] = [column[mask] for column in self]
        return LeaveOneOutResult(*columns)

    def without_classes(self, classes: Indices) -> "LeaveOneOutResult | None":
        """Drop the photos of these classes. Return None if no others remain."""
        result = self.where(~np.isin(self.classes, classes))
        return result if len(result.rows) else None

    def without_unknowns(self, class_names: Sequence[str]) -> "LeaveOneOutResult | None":
        """Drop the photos that were taught as unknown, which need not look alike. Return None if no others remain."""
        return self.without_classes(np.flatnonzero([name == NONE_OF_THESE for name in class_names]))

    def accuracy_per_class(self) -> dict[int, float]:
        checked = np.bincount(self.classes)
        right = np.bincount(self.classes, self.is_right)
        return {index: float(right[index] / checked[index]) for index in np.flatnonzero(checked).tolist()}

    def confusions(self) -> list[tuple[tuple[int, int], int]]:
        """Return ((true class, predicted class), count) for each kind of mistake, with the most common first."""
        wrong = self.where(~self.is_right)
        return Counter(zip(wrong.classes.tolist(), wrong.predicted.tolist(), strict=True)).most_common()


@dataclass(frozen=True)
class ExampleView:
    """What leave-one-out and calibration need to know about a model's examples. Embeddings are read only on demand.

    Attributes:
        classes: The index of each example's class, (examples,).
        hashes: The hash of each example's photo, (examples,).
        former_classes: The id of the class that each example had before a merge, or -1, (examples,).
        embeddings: A function from rows to their embeddings, (rows, width).
        surplus_copies: A function from some rows, and a group for every example, to the rows that repeat the photo of
            one of those rows within its group.
        in_capture_order: A function that sorts some rows into the order in which their photos were taken, as far as
            that is known.
        whole_photos: A function from some rows to a number for each, which the boxes of one photo have in common.
    """

    classes: Indices
    hashes: Indices
    former_classes: Indices
    embeddings: Callable[[Indices], Rows]
    surplus_copies: Callable[[Indices, Indices], Indices]
    in_capture_order: Callable[[Indices], Indices]
    whole_photos: Callable[[Indices], Indices]

    def centres(self, members: Indices, class_count: int) -> Indices:
        """Return each example's centre, given the pairs (example row, subcluster index) of the subclusters' members."""
        centres = self.classes.copy()
        centres[members[:, 0]] = class_count + members[:, 1]
        return centres

    def sample_rows(self, candidates: Indices, max_rows: int) -> Indices:
        """Choose at most `max_rows` of these rows, and return them sorted by class and hash.

        Up to half of the sample is shared out in proportion to the class sizes, and the rest equally. Each class
        contributes its photos with the lowest hashes, so the order of teaching does not affect the sample.
        """
        classes = self.classes[candidates]
        counts = np.bincount(classes)
        proportional = counts * (max_rows // 2) // max(max_rows, counts.sum())
        quotas = proportional + max_per_class((counts - proportional).tolist(), max_rows - proportional.sum())

        sorted_rows = candidates[np.lexsort((self.hashes[candidates], classes))]
        class_starts = counts.cumsum() - counts
        rank_in_class = np.arange(len(sorted_rows)) - np.repeat(class_starts, counts)
        rows = sorted_rows[rank_in_class < np.repeat(quotas, counts)]
        if len(rows) <= max_rows:
            return rows
        # Every class has a quota of at least one photo, which is too much when there are very many classes.
        highest_hash = np.sort(self.hashes[rows])[max_rows - 1]
        return rows[self.hashes[rows] <= highest_hash]


def check_examples(
    head: ScatterHead, examples: ExampleView, members: Indices, rows: Indices, distrusted: Sequence[int] = ()
) -> LeaveOneOutResult | None:
    """Run leave-one-out on some of a model's examples, using the head's subclusters.

    A copy of a photo would vouch for the original, so copies are removed from the head and are not checked.

    Args:
        members: The pairs (example row, subcluster index) of all examples that are in a subcluster, (pairs, 2).
        rows: The rows of the examples to check.
        distrusted: Those of `rows` that must not influence any result, as for `check_sample`.
    """
    centres = examples.centres(members, len(head.counts))
    centre_head = head.with_subclusters_as_classes()

    copies = examples.surplus_copies(rows, centres)
    if len(copies):
        centre_head = _without(centre_head, Sample(examples.embeddings(copies), centres[copies]))
    rows = np.setdiff1d(rows, copies)

    sample = Sample(examples.embeddings(rows), centres[rows])
    result = check_sample(centre_head, sample, head.subclusters, np.searchsorted(rows, distrusted).tolist())
    if result is None:
        return None
    return result._replace(rows=rows[result.rows])


def check_sample(
    head: ScatterHead, sample: Sample, subclusters: Subclusters | None = None, distrusted: Sequence[int] = ()
) -> LeaveOneOutResult | None:
    """Run leave-one-out on photos that the head has learned. The head's own subclusters are ignored.

    Args:
        subclusters: If given, `head` comes from `with_subclusters_as_classes`, and its last classes are these
            subclusters. `sample.classes` then holds centres, and the result holds the classes that they belong to.
        distrusted: Rows of the sample that are removed from the head for the whole check, as long as their classes
            keep at least two photos. They are still classified.

    Returns:
        None if there are fewer than two classes, or if no photo can be left out.
    """
    if subclusters is None:
        subclusters = Subclusters.none(head.width)
    class_count = len(head.counts) - len(subclusters.classes)
    checkable_rows = np.flatnonzero(head.counts[sample.classes] > 1)
    if class_count < 2 or not len(checkable_rows):
        return None

    is_removed = np.isin(np.arange(len(sample.classes)), distrusted)
    remaining_counts = head.counts - np.bincount(sample.classes[is_removed], minlength=len(head.counts))
    is_removed &= remaining_counts[sample.classes] > 1
    if is_removed.any():
        head = _without(head, sample.select(is_removed))

    scorer = head.centre_scorer()
    centre_classes = subclusters.centre_classes(class_count)
    results = []
    for batch in batch_slices(len(checkable_rows)):
        rows = checkable_rows[batch]
        logits, novelty_excess = scorer.left_out(sample.embeddings[rows], sample.classes[rows])
        already_removed = is_removed[rows]
        if already_removed.any():
            logits[already_removed] = scorer(sample.embeddings[rows[already_removed]])[0]
        logits = pool_logits(logits, subclusters.classes, class_count, head.config)
        results.append(judge(head, rows, centre_classes[sample.classes[rows]], logits, novelty_excess))
    columns = [np.concatenate(batches) for batches in zip(*results, strict=True)]
    return LeaveOneOutResult(*columns)


def judge(head: ScatterHead, rows: Indices, classes: Indices, logits: Rows, novelty_excess: Rows) -> LeaveOneOutResult:
    """Compare left-out logits, (photos, classes), with the classes that the photos were taught as."""
    config = head.config
    class_count = logits.shape[1]
    is_own_class = classes[:, None] == np.arange(class_count)
    probabilities = softmax(head.logit_scale * logits)
    suspect_below = min(config.max_suspect_probability, config.max_suspect_share_per_rival / (class_count - 1))
    scales = np.array(config.logit_scales, np.float32)
    return LeaveOneOutResult(
        rows=rows,
        classes=classes,
        predicted=probabilities.argmax(1),
        confidences=probabilities.max(1),
        is_suspect=probabilities[is_own_class] < suspect_below,
        novelty_excess=novelty_excess,
        brier_scores=np.hstack([squared_lengths(softmax(scale * logits) - is_own_class) for scale in scales]),
    )


def _without(head: ScatterHead, sample: Sample) -> ScatterHead:
    """Return a copy of the head that has forgotten these photos."""
    head = copy.deepcopy(head)
    head.forget(sample)
    return head
