"""A record of which photos the user has taken out of which classes.

Suppose that a user learns a folder, corrects a wrong label, and later learns the same folder again. The folder still
has the wrong label. This record is how the model knows not to undo the correction.

The record holds only marks. A mark is the hash of a photo's hash together with a label or a source. It reveals no name,
path or photo, so the record can outlast an erasure.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from evergrow.heads.arrays import Indices
from evergrow.model.classes import ClassTable
from evergrow.model.photos import short_hash

NO_MARK = 0


def mark(photo: int, text: str | None) -> int:
    """Return the mark of a photo with a text, which is the hash of a class name or the path of a source."""
    if text is None:
        return NO_MARK
    return short_hash(f"{photo} {text}".encode(errors="surrogatepass"))


@dataclass(frozen=True)
class CorrectionLog:
    """The labels that photos have lost.

    Attributes:
        rows: For each lost label, the photo's mark with that label, and its mark with the source that had taught it,
            (labels, 2).
    """

    rows: Indices = field(default_factory=lambda: np.empty((0, 2), np.int64))

    def label_marks(self) -> set[int]:
        return set(self.rows[:, 0].tolist())

    def with_photos(self, keys: Indices, classes: ClassTable) -> Self:
        """Record that these photos have left their classes.

        Each gets a row for every name that its class has had, because a folder may still use a former name.
        """
        new_rows = [
            (mark(photo, name_hash), source_mark)
            for photo, class_id, source_mark in keys.tolist()
            for name_hash in classes.by_id[class_id].name_hashes
        ]
        return type(self)(np.vstack([self.rows, np.array(new_rows, np.int64).reshape(-1, 2)]))

    def joined(self, other: Self) -> Self:
        return type(self)(np.unique(np.vstack([self.rows, other.rows]), axis=0))

    def without(self, marks: Iterable[int]) -> Self:
        """Drop the rows that have one of these marks, of a label or of a source."""
        dropped = np.array([value for value in marks if value != NO_MARK], np.int64)
        return type(self)(self.rows[~np.isin(self.rows, dropped).any(axis=1)])
