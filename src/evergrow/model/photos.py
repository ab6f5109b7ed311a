"""Which photos a model has learned: a short hash and a class for each, and never its pixels or its feature."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import Images
from evergrow.data.images.decode import content_of
from evergrow.data.labelled import LabelledImages
from evergrow.errors import ImageError
from evergrow.model.classes import ClassTable


def short_hash(content: bytes) -> int:
    """Give the first eight bytes of the SHA-256."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def hashes_of(images: Images, errors: list[ImageError] | None = None) -> list[int | None]:
    """Give each image's short hash. One that cannot be read has None, and joins `errors`."""
    hashes: list[int | None] = []
    for index in range(len(images)):
        try:
            hashes.append(short_hash(content_of(images[index], index)))
        except ImageError as error:
            hashes.append(None)
            if errors is not None:
                errors.append(error)
    return hashes


@dataclass(frozen=True)
class Intake:
    """What a task has to teach, once the photos that are known already have been left out."""

    images: LabelledImages
    hashes: Sequence[int | None] = ()
    """A benchmark gives none, and its model keeps none."""
    leaving: LabelledImages | None = None
    """These are some of `images`, under the labels that they have had until now."""


@dataclass(frozen=True)
class PhotoTable:
    rows: NDArray[np.int64] = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Each is a hash and a class's id. A photo that one task gave to two classes has two."""

    def classes_of(self, hashes: Iterable[int | None]) -> dict[int | None, list[int]]:
        """Give the class ids of those of these photos that were learned."""
        found: dict[int | None, list[int]] = defaultdict(list)
        for hash_, id_ in self.rows[self._among(hashes)].tolist():
            found[hash_].append(id_)
        return dict(found)

    def intake(self, task: LabelledImages, classes: ClassTable) -> Intake:
        """Leave out each photo that is known under its label, or comes twice. Under another label, it moves."""
        hashes, labels = hashes_of(task), [task.classes[label] for label in task.labels]
        known = {hash_: {classes.by_id[id_].name for id_ in ids} for hash_, ids in self.classes_of(hashes).items()}
        given: dict[int | None, set[str]] = defaultdict(set)
        for hash_, label in zip(hashes, labels, strict=True):
            given[hash_].add(label)
        moving = {hash_ for hash_, names in known.items() if names - given[hash_]}
        taken = {(hash_, name) for hash_, names in known.items() if hash_ not in moving for name in names}
        fresh = []
        for index, pair in enumerate(zip(hashes, labels, strict=True)):
            if pair[0] is None or pair not in taken:
                fresh.append(index)
                taken.add(pair)
        images = task.subset(fresh)
        images = images.select(images.filled_classes()) if fresh else images
        by_row = dict(zip(task.rows.tolist(), hashes, strict=True))
        own = [by_row[row] for row in images.rows.tolist()]
        return Intake(images, own, self.as_learned(images, [each if each in moving else None for each in own], classes))

    def as_learned(
        self, images: LabelledImages, hashes: Sequence[int | None], classes: ClassTable
    ) -> LabelledImages | None:
        """Give those of these photos that were learned, each as often as it was, under the labels that they have."""
        rows = dict(zip(hashes, images.rows.tolist(), strict=True))
        found = [(rows[hash_], id_) for hash_, ids in self.classes_of(hashes).items() for id_ in ids]
        if not found:
            return None
        labels = {id_: label for label, id_ in enumerate(sorted({id_ for _, id_ in found}))}
        return LabelledImages(
            images.origin,
            tuple(classes.by_id[id_].name for id_ in labels),
            np.array([labels[id_] for _, id_ in found], np.int64),
            np.array([row for row, _ in found], np.int64),
            images.fetch,
        )

    def with_intake(self, intake: Intake, classes: ClassTable) -> "PhotoTable":
        """`classes` are those after the task."""
        images, leaving = intake.images, set(intake.leaving.rows.tolist()) if intake.leaving else set()
        gone = [hash_ for hash_, row in zip(intake.hashes, images.rows.tolist(), strict=False) if row in leaving]
        ids = [classes[name].id for name in images.classes]
        new = [(hash_, ids[label]) for hash_, label in zip(intake.hashes, images.labels, strict=False)]
        return PhotoTable(np.vstack([self.without(gone).rows, np.array(new, np.int64).reshape(-1, 2)]))

    def without(self, hashes: Iterable[int | None]) -> "PhotoTable":
        return PhotoTable(self.rows[~self._among(hashes)])

    def within(self, classes: ClassTable) -> "PhotoTable":
        return PhotoTable(self.rows[np.isin(self.rows[:, 1], list(classes.by_id))])

    def merged(self, ids: Collection[int], into: int) -> "PhotoTable":
        rows = self.rows.copy()
        rows[np.isin(rows[:, 1], list(ids)), 1] = into
        return PhotoTable(rows)

    def _among(self, hashes: Iterable[int | None]) -> NDArray[np.bool_]:
        return np.isin(self.rows[:, 0], np.array([hash_ for hash_ in hashes if hash_ is not None], np.int64))
