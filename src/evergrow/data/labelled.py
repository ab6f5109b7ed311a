"""`LabelledImages`: the common form of labelled data, whatever its source."""

import hashlib
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.data.class_names import known_names
from evergrow.data.images.decoding import content_of
from evergrow.data.images.inputs import ImageSource, location_of
from evergrow.errors import DataError, SettingsError, as_option, first_few


def max_per_class(counts: Sequence[int], total: int) -> int:
    """Return the largest cap on images per class that keeps classes of these sizes within `total`. It is at least 1."""

    def images_kept(cap: int) -> int:
        return sum(min(cap, count) for count in counts)

    caps = range(1, max(counts) + 1)
    return max(1, bisect(caps, total, key=images_kept))


class Provenance(NamedTuple):
    """Where the labels of some images came from.

    Attributes:
        layout: The name by which the user can choose the layout. It is None unless the labels came from class folders
            or annotation files.
        files: The annotation files that were read, and any lists of class names.
        unread_fields: The fields of those files that were neither used nor known to be harmless.
    """

    layout: str | None = None
    files: Sequence[Path] = ()
    unread_fields: Sequence[str] = ()


@dataclass(frozen=True)
class LabelledImages:
    """A list of images with their classes.

    The images stay in their source until they are indexed, so selecting or reordering them reads nothing.
    """

    origin: str
    """The name of the source, for messages."""
    classes: tuple[str, ...]
    labels: NDArray[np.int64]
    """Each image's index in `classes`, with shape (images,)."""
    rows: NDArray[np.int64]
    """Each image's row number in the source, with shape (images,)."""
    fetch: Callable[[int], ImageSource]
    """Returns the image in a row of the source."""
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def of(
        cls,
        origin: str,
        classes: Sequence[object],
        labels: Sequence[int] | NDArray[np.int64],
        fetch: Callable[[int], ImageSource],
        known: Collection[str] = (),
    ) -> Self:
        """Wrap all rows of a source whose `labels` are indices into `classes`.

        Classes whose names are equal after cleaning are merged. The `known` classes keep their stored spelling.
        """
        names = known_names(classes, known)
        index_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
        merged_indices = np.array([index_by_name[name] for name in names], dtype=np.int64)
        merged_labels = merged_indices[np.asarray(labels, dtype=np.int64)]
        return cls(origin, tuple(index_by_name), merged_labels, np.arange(len(merged_labels)), fetch)

    @classmethod
    def by_label(
        cls, origin: str, labels: Sequence[str | int], fetch: Callable[[int], ImageSource], names: Sequence[object] = ()
    ) -> Self:
        """Wrap all rows of a source, given each row's label as text or as a number.

        The classes are the distinct labels in sorted order, numbers first. The number `i` is called `names[i]`, if
        there is such a name.
        """
        distinct = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
        index_by_label = {label: index for index, label in enumerate(distinct)}
        name_by_number = dict(enumerate(names))
        classes = [name_by_number.get(label, label) if isinstance(label, int) else label for label in distinct]
        return cls.of(origin, classes, [index_by_label[label] for label in labels], fetch)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> ImageSource:
        return self.fetch(int(self.rows[index]))

    def path(self, index: int) -> str | None:
        """Return where an image is stored, or None for an image in memory."""
        return location_of(self[index])

    def counts(self) -> list[int]:
        """Return the number of images in each class."""
        return np.bincount(self.labels, minlength=len(self.classes)).tolist()

    def filled_classes(self) -> list[str]:
        """Return the classes that have at least one image."""
        return [name for name, count in zip(self.classes, self.counts(), strict=True) if count]

    def spelled_as(self, known: Collection[str]) -> Self:
        """Return a copy in which the `known` classes have their stored spelling."""
        respelled = self.of(self.origin, self.classes, self.labels, self.fetch, known)
        return replace(self, classes=respelled.classes, labels=respelled.labels)

    def select(self, classes: Sequence[object] | None = None, per_class: int | None = None) -> Self:
        """Keep the named classes, in that order, and the first `per_class` images of each. None keeps all."""
        if per_class is not None and not (isinstance(per_class, Integral) and per_class >= 1):
            raise SettingsError(f"The number of images per class must be a whole number from 1, not {per_class!r}.")
        names = self.classes if classes is None else known_names(classes, self.classes)
        if not names:
            raise SettingsError("The list of classes is empty. Name at least one.")
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise SettingsError(f"The list of classes repeats {first_few(repeated)}. Name each once.")
        index_by_name = {name: index for index, name in enumerate(self.classes)}
        missing = [name for name in names if name not in index_by_name]
        if missing:
            raise DataError(
                f"{self.origin} has no class named {first_few(missing)}. It has {first_few(self.classes, 10)}."
            )

        indices_by_class = self._indices_by_class()
        kept = [indices_by_class[index_by_name[name]][:per_class] for name in names]
        labels = np.repeat(np.arange(len(names)), [len(indices) for indices in kept])
        return replace(self, classes=names, labels=labels, rows=self.rows[np.concatenate(kept)])

    def thinned(self, per_class: int) -> Self:
        """Keep at most `per_class` evenly spaced images of each class, in their present order."""
        kept = []
        for indices in self._indices_by_class():
            if len(indices) > per_class:
                indices = indices[np.arange(per_class) * len(indices) // per_class]
            kept.append(indices)
        return self.subset(np.sort(np.concatenate(kept)))

    def subset(self, indices: Sequence[int] | NDArray[np.int64]) -> Self:
        """Keep the images at these indices. All classes stay, even those that become empty."""
        kept = np.asarray(indices, dtype=np.int64)
        return replace(self, labels=self.labels[kept], rows=self.rows[kept])

    def in_source_order(self) -> Self:
        return self.subset(np.argsort(self.rows))

    def fingerprint(self) -> str:
        """Hash the classes, the labels and the content of the images, but not their paths. This reads every image."""
        digest = hashlib.sha256(repr(self.classes).encode() + self.labels.tobytes())
        for index in np.argsort(self.labels, kind="stable"):
            digest.update(hashlib.sha256(content_of(self[index], index)).digest())
        return digest.hexdigest()

    def require_images(self) -> None:
        """Raise DataError if any class has no images."""
        filled = set(self.filled_classes())
        empty = [f"{self.origin}/{name}" for name in self.classes if name not in filled]
        if len(empty) == 1:
            raise DataError(f"{empty[0]} holds no images. Add some, or leave it out with {as_option('classes')}.")
        if empty:
            raise DataError(
                f"{first_few(empty)} hold no images. Add some, or leave them out with {as_option('classes')}."
            )

    def _indices_by_class(self) -> list[NDArray[np.int64]]:
        """Return one array per class, with the indices of that class's images."""
        class_ends = np.cumsum(self.counts())
        return np.split(np.argsort(self.labels, kind="stable"), class_ends[:-1])
