"""Labelled images, whatever their source."""

import hashlib
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.decode import ImageSource, content_of, place_of
from evergrow.data.spelling import cleaned, is_name, skeleton
from evergrow.errors import DataError, SettingsError, option, some


class Asked(tuple[str, ...]):
    """Classes that the user has named, and not just those that a model knows."""


def class_name(label: object) -> str:
    """Give a label as a model stores it."""
    if not is_name(name := cleaned(str(label))):
        raise DataError(f"{str(label)!a} cannot name a class. Use printable text.")
    return name


def known_name(name: object, known: Collection[str]) -> str:
    """Do as `class_name` does, but give a known class as it is stored, which may not be clean."""
    return known_names([name], known)[0]


def known_names(names: object, known: Collection[str]) -> tuple[str, ...]:
    """Do as `known_name` does, for one name or several. An exact spelling wins, so each of two twins can be named."""
    if not isinstance(names, Iterable):
        raise SettingsError(f"classes cannot be {names!r}. Give a list of their names.")
    stored = {cleaned(name): name for name in known} | {name: name for name in known}
    texts = [names] if isinstance(names, str) else map(str, names)
    return tuple(stored.get(text) or stored.get(cleaned(text)) or class_name(text) for text in texts)


def require_distinct(names: Sequence[str], known: Set[str]) -> None:
    """Refuse a new class whose name looks like that of a known or another new one."""
    seen = {skeleton(name): name for name in known}
    for name in names:
        if name not in known and (other := seen.setdefault(skeleton(name), name)) != name:
            spelled = "" if (name + other).isascii() else f" or characters that look alike ({name!a} and {other!a})"
            raise DataError(
                f"The classes '{name}' and '{other}' differ only in letter case or spacing{spelled}. "
                "Give them the same name if they are one class, or names that differ more if they are two."
            )


def most_per_class(counts: Sequence[int], total: int) -> int:
    """Give the most images a class that keep all classes within `total`, and at least one."""
    return max(1, bisect(range(1, max(counts) + 1), total, key=lambda most: sum(min(most, count) for count in counts)))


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
        known: Collection[str] = (),
    ) -> Self:
        """Take all rows of a source. Classes of the same name become one, and `known` ones are spelled as stored."""
        names = known_names(classes, known)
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

    def spelled_as(self, known: Collection[str]) -> Self:
        return replace(self.of(self.origin, self.classes, self.labels, self.fetch, known), rows=self.rows)

    def select(self, classes: Sequence[object] | None = None, per_class: int | None = None) -> Self:
        """Keep the named classes, in that order, and the first `per_class` images of each."""
        if per_class is not None and not (isinstance(per_class, Integral) and per_class >= 1):
            raise SettingsError(f"The number of images a class must be a whole number from 1, not {per_class!r}.")
        names = self.classes if classes is None else known_names(classes, self.classes)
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
        return place_of(self[index])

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
            raise DataError(
                f"{some(empty)} {verb} no images. Add some, or leave {pronoun} out with {option('classes')}."
            )

    def _members(self) -> list[NDArray[np.int64]]:
        """Give the indices of each class's images."""
        return np.split(np.argsort(self.labels, kind="stable"), np.cumsum(self.counts())[:-1])
