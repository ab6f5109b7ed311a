"""The table of a model's classes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evergrow.errors import DataError, first_few
from evergrow.heads.arrays import Indices, Mask
from evergrow.results import NONE_OF_THESE
from evergrow.storage.schema import ClassRow, Manifest, name_hash

FEW_IMAGES = 5
"""A class needs this many photos to be reliable."""


@dataclass(frozen=True)
class ClassTable:
    """An immutable list of classes.

    A class can be referred to in three ways. Users give its name. Its index is its position in this table, which is
    also the position of its logit. Its id never changes and is never reused, so stored examples and the log use that.

    Attributes:
        rows: The classes, in the order of learning.
        next_id: The id that the next new class gets.
    """

    rows: tuple[ClassRow, ...] = ()
    next_id: int = 0

    @classmethod
    def of(cls, manifest: Manifest) -> "ClassTable":
        return cls(tuple(manifest.classes), manifest.next_class_id)

    @cached_property
    def indices(self) -> dict[str, int]:
        """Each class's index, by its name."""
        return {row.name: index for index, row in enumerate(self.rows)}

    @cached_property
    def by_id(self) -> dict[int, ClassRow]:
        return {row.id: row for row in self.rows}

    @property
    def names(self) -> list[str]:
        """The names of all rows, including the one for photos that were taught as unknown."""
        return list(self.indices)

    @property
    def predictable_names(self) -> list[str]:
        """The names that a prediction can have as its label."""
        return [name for name in self.indices if name != NONE_OF_THESE]

    @cached_property
    def normal_ids(self) -> list[int]:
        return [row.id for row in self.rows if row.is_normal]

    @cached_property
    def are_normal(self) -> Mask:
        """Whether each of `predictable_names` is a normal class."""
        return np.array([self[name].is_normal for name in self.predictable_names], bool)

    @property
    def images(self) -> int:
        """The number of learned photos in all classes."""
        return sum(row.images for row in self.rows)

    def __getitem__(self, name: str) -> ClassRow:
        return self.rows[self.indices[name]]

    def get(self, name: str) -> ClassRow | None:
        return self[name] if name in self.indices else None

    def require(self, names: Collection[str]) -> None:
        """Raise DataError unless all of these are classes."""
        if unknown := [name for name in names if name not in self.indices]:
            raise DataError(f"The model has no class named {first_few(unknown)}. It has {first_few(self.names, 10)}.")

    def indices_of(self, names: Sequence[str]) -> list[int]:
        return [self.indices[name] for name in names]

    def indices_of_ids(self, class_ids: Indices) -> Indices:
        index_by_id = np.zeros(self.next_id, np.int64)
        index_by_id[list(self.by_id)] = range(len(self.rows))
        return index_by_id[class_ids]

    def indices_in(self, earlier: "ClassTable") -> list[int]:
        """Return the indices in an earlier table of the classes that are still in this one."""
        return [index for index, row in enumerate(earlier.rows) if row.id in self.by_id]

    def current_name(self, name: str) -> str | None:
        """Return the name of the class that has this name, or had it before it was renamed or merged."""
        if name in self.indices:
            return name
        return self._names_by_former_hash.get(name_hash(name))

    def former_among(self, labels: Iterable[str]) -> dict[str, str]:
        """Return the labels that name a class only by a former name, each with that class's current name."""
        current_names = {label: self.current_name(label) for label in labels}
        return {label: name for label, name in current_names.items() if name and name != label}

    def with_images(self, names: Sequence[str], counts: Sequence[int]) -> "ClassTable":
        """Add to the photo counts of these classes. A new class is appended."""
        rows = list(self.rows)
        next_id = self.next_id
        for name, count in zip(names, counts, strict=True):
            if row := self.get(name):
                rows[self.indices[name]] = row.model_copy(update={"images": row.images + count})
            else:
                rows.append(ClassRow(id=next_id, name=name, images=count))
                next_id += 1
        return ClassTable(tuple(rows), next_id)

    def without_images(self, counts_by_id: Mapping[int, int], keep: Collection[str] = ()) -> "ClassTable":
        """Lower the photo counts of some classes.

        A class that is left without photos is dropped, unless it was added by name or is listed in `keep`.
        """
        changes = {}
        for class_id, count in counts_by_id.items():
            row = self.by_id[class_id]
            # Users mostly take out the photos that were classified wrongly, so those leave the estimate first.
            checked = max(0, row.checked - count)
            changes[row.name] = {"images": row.images - count, "checked": checked, "right": min(row.right, checked)}
        rows = [row for row in self.with_changes(changes).rows if row.images or row.by_name or row.name in keep]
        return ClassTable(tuple(rows), self.next_id)

    def joined(self, names: Sequence[str], new_name: str) -> "ClassTable":
        """Make one class of these. It takes the place and the id of the first, and remembers all their names."""
        rows = [self[name] for name in names]
        is_normal = self[new_name].is_normal if new_name in names else all(row.is_normal for row in rows)
        name_hashes = {hashed for row in rows for hashed in row.name_hashes}
        fields = {
            "name": new_name,
            "former_names": sorted(name_hashes - {name_hash(new_name)}),
            "images": sum(row.images for row in rows),
            "checked": sum(row.checked for row in rows),
            "right": sum(row.right for row in rows),
            "never_blank": all(row.never_blank for row in rows),
            "is_normal": is_normal and new_name != NONE_OF_THESE,
        }
        return self.without(names[1:]).with_changes({names[0]: fields})

    def with_changes(self, fields_by_name: Mapping[str, Mapping[str, Any]]) -> "ClassTable":
        """Return a table in which some classes have new values in some fields."""
        rows = [
            row.model_copy(update=fields_by_name[row.name]) if row.name in fields_by_name else row for row in self.rows
        ]
        return ClassTable(tuple(rows), self.next_id)

    def without(self, names: Collection[str]) -> "ClassTable":
        """Drop some classes. Raises DataError for an unknown name, or if no class would be left."""
        self.require(names)
        rows = tuple(row for row in self.rows if row.name not in names)
        if not rows:
            raise DataError("That would remove every class. Keep one, or start a new model.")
        return ClassTable(rows, self.next_id)

    @cached_property
    def _names_by_former_hash(self) -> dict[str, str]:
        return {former: row.name for row in self.rows for former in row.former_names}
