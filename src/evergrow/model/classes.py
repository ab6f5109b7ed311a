"""The table of a model's classes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from evergrow.errors import DataError, some
from evergrow.storage.records import ClassRow


@dataclass(frozen=True)
class ClassTable:
    """A row's index is that of its logit. Its id stays the same whatever happens to the other rows."""

    rows: tuple[ClassRow, ...] = ()
    next_id: int = 0

    @cached_property
    def indices(self) -> dict[str, int]:
        return {row.name: index for index, row in enumerate(self.rows)}

    @property
    def names(self) -> list[str]:
        return list(self.indices)

    @property
    def images(self) -> int:
        return sum(row.images for row in self.rows)

    def __getitem__(self, name: str) -> ClassRow:
        return self.rows[self.indices[name]]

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

    def without(self, names: Collection[str]) -> "ClassTable":
        """Raises DataError for an unknown name, or if no class would be left."""
        if unknown := [name for name in names if name not in self.indices]:
            raise DataError(f"The model has no class named {some(unknown)}. It has {some(self.names, 10)}.")
        if not (rows := tuple(row for row in self.rows if row.name not in names)):
            raise DataError("That would remove every class. Keep one, or start a new model.")
        return ClassTable(rows, self.next_id)
