"""Classifying learned photos, each as if it alone had not been learned."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from evergrow.heads.arrays import Indices, Rows, in_parts, softmax, squared_lengths
from evergrow.heads.base import Sample
from evergrow.heads.scatter import ScatterHead
from evergrow.heads.subclusters import Parts, pooled
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.results import NONE_OF_THESE

MOST_CHANCE, MOST_CHANCE_TIMES_RIVALS = 0.02, 0.15
"""A photo is a suspect if the other photos give its label less than this chance. A hard photo gets more than that."""
SHARPNESSES = np.array([1, 0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.03], np.float32)


class Check(NamedTuple):
    """It has a row for each photo that could be left out, which a class's only photo cannot."""

    rows: Indices
    """These are the photos' places among all that were given."""
    classes: Indices
    predicted: Indices
    confidences: Rows
    is_suspect: np.typing.NDArray[np.bool_]
    strangeness: Rows
    """A photo would be unknown from 0 up, by the limit that is expected before any is measured."""
    losses: Rows
    """This is its Brier score under each of `SHARPNESSES`."""

    @property
    def is_right(self) -> np.typing.NDArray[np.bool_]:
        return self.classes == self.predicted

    def where(self, chosen: np.typing.NDArray[np.bool_]) -> Self:
        columns: list[Any] = [column[chosen] for column in self]
        return type(self)(*columns)

    def of_classes(self, names: Sequence[str]) -> Self | None:
        """Leave out the photos of no class, which need not be like each other. `names` are the model's."""
        check = self.where(np.array([name != NONE_OF_THESE for name in names])[self.classes])
        return check if len(check.rows) else None

    def confusions(self) -> list[tuple[tuple[int, int], int]]:
        """Give each class with one that its photos were taken for, and how often. The commonest are first."""
        wrong = self.where(~self.is_right)
        return Counter(zip(wrong.classes.tolist(), wrong.predicted.tolist(), strict=True)).most_common()

    def tallied(self, classes: ClassTable) -> ClassTable:
        """Add these answers to each class's count of checked and right photos."""
        checked, right = Counter(self.classes.tolist()), Counter(self.classes[self.is_right].tolist())
        rivals = {own: classes.rows[other].id for (own, other), _ in reversed(self.confusions())}
        return classes.changed(
            {
                row.name: {"checked": row.checked + checked[i], "right": row.right + right[i], "rival": rivals.get(i)}
                for i, row in enumerate(classes.rows)
                if i in checked
            }
        )


def left_out(
    head: ScatterHead, sample: Sample, parts: Parts | None = None, doubted: Sequence[int] = ()
) -> Check | None:
    """The head's own parts are ignored. With `parts`, it is unfolded, and its last classes are those.

    The `doubted` rows of the sample are left out throughout, where their classes can spare them.
    """
    parts = parts or Parts.none(head.width)
    classes = len(head.counts) - len(parts.classes)
    if classes < 2 or not len(rows := np.flatnonzero(head.counts[sample.classes] > 1)):
        return None
    is_absent = np.isin(np.arange(len(sample.classes)), doubted)
    is_absent &= (head.counts - np.bincount(sample.classes[is_absent], minlength=len(head.counts)))[sample.classes] > 1
    if is_absent.any():
        (head := copy.deepcopy(head)).forget(Sample(sample.embeddings[is_absent], sample.classes[is_absent]))
    scorer, checks, owners = head.whole_scorer(), [], parts.owners(classes)
    for part in (rows[part] for part in in_parts(len(rows))):
        logits, strangeness = scorer.left_out(sample.embeddings[part], sample.classes[part])
        if (absent := is_absent[part]).any():
            logits[absent] = scorer(sample.embeddings[part[absent]])[0]
        logits, own = pooled(logits, parts.classes, classes), owners[sample.classes[part]]
        shares, is_own = softmax(head.sharpness * logits), own[:, None] == np.arange(classes)
        is_suspect = shares[is_own] < min(MOST_CHANCE, MOST_CHANCE_TIMES_RIVALS / (classes - 1))
        losses = np.hstack([squared_lengths(softmax(sharpness * logits) - is_own) for sharpness in SHARPNESSES])
        checks.append(Check(part, own, shares.argmax(1), shares.max(1), is_suspect, strangeness, losses))
    return Check(*map(np.concatenate, zip(*checks, strict=True)))


@dataclass(frozen=True)
class LeaveOneOut:
    """It checks a model's examples under the head that the model answers by."""

    head: ScatterHead
    examples: Examples
    places: Indices
    """Each example is in this class of the unfolded head."""

    @classmethod
    def of(cls, head: ScatterHead, examples: Examples, classes: ClassTable, members: Indices) -> Self:
        """Each of the `members` is an example's row, and its place among the head's parts."""
        places = examples.class_indices(classes)
        places[members[:, 0]] = len(classes.rows) + members[:, 1]
        return cls(head, examples, places)

    def check(self, rows: Indices, doubted: Sequence[int] = ()) -> Check | None:
        """A copy would vouch for its original, so it is neither checked nor counted. The check has the table's rows."""
        head, copies = self.head.unfolded(), self.examples.surplus_copies(rows, self.places)
        if len(copies):
            (head := copy.deepcopy(head)).forget(self._sample(copies))
        rows = np.setdiff1d(rows, copies)
        check = left_out(head, self._sample(rows), self.head.parts, np.searchsorted(rows, doubted).tolist())
        return check and check._replace(rows=rows[check.rows])

    def audited(self, rows: Indices) -> Check | None:
        """Wrong labels blur their classes. So the suspects are those of a second check, without those of the first."""
        if not ((check := self.check(rows)) and check.is_suspect.any()):
            return check
        second = self.check(rows, check.rows[check.is_suspect].tolist())
        assert second
        # Of two copies under different labels, each speaks against the other. That shows neither to be the wrong one.
        is_suspect, classes = second.is_suspect & ~check.is_right, self.head.parts.owners(len(self.head.counts))
        suspects = np.flatnonzero(is_suspect)
        for at, twins in self.examples.near_duplicates(self.examples.sketches[check.rows[suspects]]).items():
            is_suspect[suspects[at]] = check.predicted[suspects[at]] not in classes[self.places[twins]]
        return check._replace(is_suspect=is_suspect)

    def _sample(self, rows: Indices) -> Sample:
        return Sample(self.examples.embeddings(rows), self.places[rows])
