"""The photos that a model has learned, but keeps no example of.

A head holds running sums over all learned photos. Most of those photos are also in the table of examples. What the
sums hold beyond that table is the model's base statistics. They have three origins:

- A snapshot, or a model of format 1, has no record of its photos at all.
- A model of format 2 kept only each photo's hash and class.
- The papers' methods keep only hashes too, because they must not rehearse.

The base statistics count in every prediction, but they cannot be taken apart again. So a photo among them can be
forgotten only by encoding it again, is never validated, and still contributes to the shared covariance after its class
is removed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from evergrow.heads.arrays import Indices
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.model.photos import as_array, no_keys, with_class_id
from evergrow.storage.example_chunks import CLASS, PHOTO

NO_RECORD_HINT = " It has no photo on record at all, because snapshots and models of format 1 keep none."
"""A sentence for the end of an error message about a model with an empty register."""


@dataclass(frozen=True)
class BaseStatistics:
    """What is known about the photos in the base statistics.

    Attributes:
        keys: The photos whose hashes are on record, (photos, 3), with the same columns as `Examples.keys`. Their
            source is not recorded, so that column is 0.
    """

    keys: Indices = field(default_factory=no_keys)

    @classmethod
    def from_stored(cls, pairs: Indices) -> Self:
        """Read the stored form, which has only the columns `PHOTO` and `CLASS`."""
        return cls(np.pad(pairs, ((0, 0), (0, 1))))

    def to_stored(self) -> Indices:
        return self.keys[:, [PHOTO, CLASS]]

    @staticmethod
    def counts(classes: ClassTable, examples: Examples) -> Indices:
        """Return the number of photos per class that are in the base statistics."""
        photo_counts = np.array([row.images for row in classes.rows], np.int64)
        return photo_counts - np.bincount(examples.class_indices(classes), minlength=len(classes.rows))

    def unrecorded_counts(self, classes: ClassTable, examples: Examples) -> Indices:
        """Return the number of photos per class of which not even the hash is known.

        If such a photo is learned again, it cannot be recognised, and counts twice.
        """
        recorded = np.bincount(classes.indices_of_ids(self.keys[:, CLASS]), minlength=len(classes.rows))
        return self.counts(classes, examples) - recorded

    def with_photos(self, keys: Indices) -> Self:
        """Put the hashes and classes of more photos on record."""
        added = self.from_stored(keys[:, [PHOTO, CLASS]])
        return type(self)(np.vstack([self.keys, added.keys]))

    def without(self, column: int, values: Iterable[int | None]) -> tuple[Self, Indices]:
        """Remove the photos that have one of these values in the key column `PHOTO` or `CLASS`.

        Returns:
            What remains, and the keys of the removed photos.
        """
        is_removed = np.isin(self.keys[:, column], as_array(values))
        return type(self)(self.keys[~is_removed]), self.keys[is_removed]

    def merged(self, class_ids: Sequence[int], into: int) -> Self:
        """Move the photos of some classes to another."""
        return type(self)(with_class_id(self.keys, class_ids, into))
