"""Labelled images, whatever their source."""

import hashlib
import unicodedata
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.decode import ImageSource, content_of, path_of
from evergrow.data.images.formats import Encoded
from evergrow.errors import DataError, SettingsError, some


def class_name(label: object) -> str:
    """Give a label as the model stores it.

    Systems differ in how they spell accents in file names; NFC is one spelling.
    """
    name = unicodedata.normalize("NFC", str(label))
    if not name.strip() or any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise DataError(f"{name!a} cannot name a class. Use printable text.")
    return name


def class_names(classes: object) -> tuple[str, ...]:
    """Give one name or several as the model stores them."""
    if not isinstance(classes, Iterable):
        raise SettingsError(f"classes cannot be {classes!r}. Give a list of their names.")
    return tuple(map(class_name, [classes] if isinstance(classes, str) else classes))


def most_per_class(counts: Sequence[int], total: int) -> int:
    """Give the most images a class that keep all classes within `total`, and at least one."""
    return max(1, bisect(range(1, max(counts) + 1), total, key=lambda most: sum(min(most, count) for count in counts)))


def _loose(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def require_distinct(names: Sequence[str], known: Set[str]) -> None:
    """Refuse a new class whose name differs from a known or another new one only in letter case or spacing."""
    seen = {_loose(name): name for name in known}
    for name in names:
        if name not in known and (other := seen.setdefault(_loose(name), name)) != name:
            raise DataError(
                f"The classes '{name}' and '{other}' differ only in letter case or spacing. "
                "Give them the same name if they are one class, or names that differ more if they are two."
            )


@dataclass(frozen=True)
class LabelledImages:
    """A list of images with their classes. An image stays in its source until it is fetched."""

    origin: str
    """Messages name the source so."""
    classes: tuple[str, ...]
    labels: NDArray[np.int64]
    """Each image has this index in `classes`."""
    rows: NDArray[np.int64]
    """Each image has this row in the source."""
    fetch: Callable[[int], ImageSource]

    @classmethod
    def of(
        cls,
        origin: str,
        classes: Sequence[object],
        labels: Sequence[int] | NDArray[np.int64],
        fetch: Callable[[int], ImageSource],
    ) -> Self:
        """Take all rows of a source. Classes that have the same name become one."""
        names = [class_name(label) for label in classes]
        class_indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
        merged = np.array([class_indices[name] for name in names], dtype=np.int64)[np.asarray(labels, dtype=np.int64)]
        return cls(origin, tuple(class_indices), merged, np.arange(len(merged)), fetch)

    @classmethod
    def by_label(
        cls, origin: str, labels: Sequence[str | int], fetch: Callable[[int], ImageSource], names: Sequence[object] = ()
    ) -> Self:
        """The classes are the labels, sorted. `names` says what the numbers among them stand for."""
        distinct = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
        class_indices, named = {label: index for index, label in enumerate(distinct)}, dict(enumerate(names))
        classes = [named.get(label, label) if isinstance(label, int) else label for label in distinct]
        return cls.of(origin, classes, [class_indices[label] for label in labels], fetch)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> ImageSource:
        return self.fetch(int(self.rows[index]))

    def counts(self) -> list[int]:
        """Give the number of images in each class."""
        return np.bincount(self.labels, minlength=len(self.classes)).tolist()

    def filled_classes(self) -> list[str]:
        return [name for name, count in zip(self.classes, self.counts(), strict=True) if count]

    def select(self, classes: Sequence[object] | None = None, per_class: int | None = None) -> Self:
        """Keep the named classes, in that order, and the first `per_class` images of each."""
        if per_class is not None and not (isinstance(per_class, Integral) and per_class >= 1):
            raise SettingsError(f"The number of images a class must be a whole number from 1, not {per_class!r}.")
        names = self.classes if classes is None else class_names(classes)
        if not names:
            raise SettingsError("The list of classes is empty. Name at least one.")
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise SettingsError(f"The list of classes repeats {some(twice)}. Name each once.")
        class_indices = {name: index for index, name in enumerate(self.classes)}
        if missing := [name for name in names if name not in class_indices]:
            raise DataError(f"{self.origin} has no class named {some(missing)}. It has {some(self.classes, 10)}.")
        every = self._members()
        members = [every[class_indices[name]][:per_class] for name in names]
        labels = np.repeat(np.arange(len(names)), [len(indices) for indices in members])
        return replace(self, classes=names, labels=labels, rows=self.rows[np.concatenate(members)])

    def thinned(self, most: int) -> Self:
        """Keep at most so many images of each class, evenly spaced, in the order that they have here."""
        parts = [part[np.arange(most) * len(part) // most] if len(part) > most else part for part in self._members()]
        return self.subset(np.sort(np.concatenate(parts)))

    def subset(self, indices: Sequence[int] | NDArray[np.int64]) -> Self:
        """Keep these images, and all classes."""
        kept = np.asarray(indices, dtype=np.int64)
        return replace(self, labels=self.labels[kept], rows=self.rows[kept])

    def path(self, index: int) -> str | None:
        """Give an image's path, or its name inside an archive or a table. One in memory has neither."""
        source = self[index]
        return source.name if isinstance(source, Encoded) else path_of(source)

    def in_source_order(self) -> Self:
        return self.subset(np.argsort(self.rows))

    def fingerprint(self) -> str:
        """Hash the classes and the images' content, wherever they lie. It reads every image."""
        whole = hashlib.sha256(repr(self.classes).encode() + self.labels.tobytes())
        for index in np.argsort(self.labels, kind="stable"):
            whole.update(hashlib.sha256(content_of(self[index], index)).digest())
        return whole.hexdigest()

    def require_images(self) -> None:
        """Refuse a class without images."""
        filled = set(self.filled_classes())
        if empty := [f"{self.origin}/{name}" for name in self.classes if name not in filled]:
            verb, pronoun = ("holds", "it") if len(empty) == 1 else ("hold", "them")
            raise DataError(f"{some(empty)} {verb} no images. Add some, or leave {pronoun} out with --classes.")

    def _members(self) -> list[NDArray[np.int64]]:
        """Give the indices of each class's images."""
        return np.split(np.argsort(self.labels, kind="stable"), np.cumsum(self.counts())[:-1])
