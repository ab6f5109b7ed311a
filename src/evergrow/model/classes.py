"""The table of a model's classes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evergrow.errors import DataError, some
from evergrow.results import NONE_OF_THESE
from evergrow.storage.manifest import Manifest
from evergrow.storage.records import ClassRow, name_hash

FEW_IMAGES = 5
"""A class is not reliable with fewer photos."""


@dataclass(frozen=True)
class ClassTable:
    """A row's index is that of its logit. Its id stays the same whatever happens to the other rows."""

    rows: tuple[ClassRow, ...] = ()
    next_id: int = 0

    @classmethod
    def of(cls, manifest: Manifest) -> "ClassTable":
        return cls(tuple(manifest.classes), manifest.next_class_id)

    @cached_property
    def indices(self) -> dict[str, int]:
        return {row.name: index for index, row in enumerate(self.rows)}

    @cached_property
    def by_id(self) -> dict[int, ClassRow]:
        return {row.id: row for row in self.rows}

    @property
    def names(self) -> list[str]:
        return list(self.indices)

    @property
    def answers(self) -> list[str]:
        """These are the names that a prediction can have."""
        return [name for name in self.indices if name != NONE_OF_THESE]

    @property
    def images(self) -> int:
        return sum(row.images for row in self.rows)

    def __getitem__(self, name: str) -> ClassRow:
        return self.rows[self.indices[name]]

    def get(self, name: str) -> ClassRow | None:
        return self[name] if name in self.indices else None

    def heir(self, name: str) -> str | None:
        """Give the class that has this name, or had it before it was renamed or merged."""
        return name if name in self.indices else self._heirs.get(name_hash(name))

    def former_among(self, labels: Iterable[str]) -> dict[str, str]:
        """Return the labels that name a class only by a former name, each with that class's present name."""
        heirs = {label: self.heir(label) for label in labels}
        return {label: name for label, name in heirs.items() if name and name != label}

    @cached_property
    def _heirs(self) -> dict[str, str]:
        return {former: row.name for row in self.rows for former in row.former_names}

    def with_images(self, names: Sequence[str], counts: Sequence[int]) -> "ClassTable":
        """Add so many images to each class. A new one gets a row at the end."""
        rows, next_id = list(self.rows), self.next_id
        for name, count in zip(names, counts, strict=True):
            if name in self.indices:
                rows[self.indices[name]] = self[name].model_copy(update={"images": self[name].images + count})
            else:
                rows.append(ClassRow(id=next_id, name=name, images=count))
                next_id += 1
        return ClassTable(tuple(rows), next_id)

    def without_images(self, counts: Mapping[int, int], staying: Collection[str] = ()) -> "ClassTable":
        """Take so many images from each class, by id. An empty one goes, unless it is `staying` or came by name."""
        changes = {}
        for row, count in ((self.by_id[id_], count) for id_, count in counts.items()):
            checked = max(0, row.checked - count)  # photos are taken out for being wrong, so the right ones stay
            changes[row.name] = {"images": row.images - count, "checked": checked, "right": min(row.right, checked)}
        rows = [row for row in self.changed(changes).rows if row.images or row.by_name or row.name in staying]
        return ClassTable(tuple(rows), self.next_id)

    def joined(self, names: Sequence[str], name: str) -> "ClassTable":
        """Make one class of these, in the place of the first, and call it `name`."""
        rows = [self[each] for each in names]
        fields: dict[str, Any] = {key: sum(getattr(row, key) for row in rows) for key in ("images", "checked", "right")}
        fields["never_blank"] = all(row.never_blank for row in rows)
        fields["former_names"] = sorted({former for row in rows for former in row.labels} - {name_hash(name)})
        return self.without(names[1:]).changed({names[0]: fields | {"name": name}})

    def changed(self, fields: Mapping[str, Mapping[str, Any]]) -> "ClassTable":
        """Give the classes of these names other values in these fields."""
        rows = (row.model_copy(update=fields[row.name]) if row.name in fields else row for row in self.rows)
        return ClassTable(tuple(rows), self.next_id)

    def without(self, names: Collection[str]) -> "ClassTable":
        """Raises DataError for an unknown name, or if no class would be left."""
        self.require(names)
        if not (rows := tuple(row for row in self.rows if row.name not in names)):
            raise DataError("That would remove every class. Keep one, or start a new model.")
        return ClassTable(rows, self.next_id)

    def require(self, names: Collection[str]) -> None:
        if unknown := [name for name in names if name not in self.indices]:
            raise DataError(f"The model has no class named {some(unknown)}. It has {some(self.names, 10)}.")

    def indices_of(self, names: Sequence[str]) -> list[int]:
        return [self.indices[name] for name in names]

    def kept_from(self, earlier: "ClassTable") -> list[int]:
        """Give the indices that these classes had in an earlier table. New ones had none."""
        return [index for index, row in enumerate(earlier.rows) if row.id in self.by_id]
