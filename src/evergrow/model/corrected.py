"""Which photos were taken out of which classes, so that learning their folder again does not put them back.

The record has only hashes of a photo together with a text. So it gives away no name, path or photo, and can outlast an
erasure.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from evergrow.heads.arrays import Indices
from evergrow.model.classes import ClassTable
from evergrow.model.examples import short_hash


def mark(photo: int, text: str | None) -> int:
    """Hash a photo together with a label's hash, or with a source. Without one, the mark is 0."""
    return 0 if text is None else short_hash(f"{photo} {text}".encode(errors="surrogatepass"))


@dataclass(frozen=True)
class Corrected:
    rows: Indices = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Each has the mark of a label that a photo has lost, and that of the source that had taught it."""

    def label_marks(self) -> set[int]:
        return set(self.rows[:, 0].tolist())

    def with_photos(self, keys: Indices, classes: ClassTable) -> Self:
        """Note that the examples with these keys have left their classes, by whatever name a folder calls those."""
        new = [
            (mark(photo, name), source) for photo, id_, source in keys.tolist() for name in classes.by_id[id_].labels
        ]
        return type(self)(np.vstack([self.rows, np.array(new, np.int64).reshape(-1, 2)]))

    def joined(self, other: Self) -> Self:
        return type(self)(np.unique(np.vstack([self.rows, other.rows]), axis=0))

    def without(self, marks: Iterable[int]) -> Self:
        """Drop what is noted of these labels and sources."""
        return type(self)(self.rows[~np.isin(self.rows, np.array(list(filter(None, marks)), np.int64)).any(1)])
