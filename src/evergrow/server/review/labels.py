"""The durable queue of labels that the model has yet to learn.

A label from the page, from `POST /api/inbox` or from Label Studio is saved here before its request is answered. The
server learns it in the background, after a restart if necessary, and only then takes it out of the queue.
"""

from collections.abc import Iterable
from typing import NamedTuple

from evergrow.server.review.index import Index
from evergrow.utils.reporting import warn
from evergrow.view import ClassTable


class PendingLabel(NamedTuple):
    """A row of the table `pending_labels`. It has either a photo, or a task and an address.

    Attributes:
        number: Its place in the queue. A label that replaces it gets a new number.
        label: The class to learn the photo as, or None to forget the photo.
        is_existing_class: Whether the model has had this class. If the class is gone, the label must not bring it back.
        photo: The photo's hash.
        task, address: For a photo that has not been fetched yet, its task in Label Studio and its address there.
    """

    number: int
    label: str | None
    is_existing_class: bool
    photo: int | None
    task: int | str | None
    address: str | None


class PendingLabels:
    """The queue has at most one label per photo and per task. Methods that write must be called in a transaction."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def by_photo(self) -> dict[int, PendingLabel]:
        """Return the labels whose photos are here, the oldest first."""
        return {entry.photo: entry for entry in self._select("TRUE") if entry.photo is not None}

    def of_photo(self, photo: int) -> PendingLabel | None:
        return next(iter(self._select("photo = ?", photo)), None)

    def without_photos(self) -> list[PendingLabel]:
        """Return the labels whose photos must still be fetched, the oldest first."""
        return self._select("photo IS NULL")

    def with_number(self, number: int) -> PendingLabel | None:
        """Return a label as it is now, or None if it has left the queue."""
        return next(iter(self._select("number = ?", number)), None)

    def count_to_learn(self) -> int:
        (count,) = self._index.column("SELECT count(label) FROM pending_labels WHERE photo IS NOT NULL")
        return int(count)

    def class_names(self) -> set[str]:
        return set(self._index.column("SELECT DISTINCT label FROM pending_labels WHERE label IS NOT NULL"))

    def add(self, photo: int, label: str | None, classes: ClassTable) -> None:
        """Queue a photo's label, in place of any earlier one."""
        statement = "INSERT OR REPLACE INTO pending_labels (label, is_existing_class, photo) VALUES (?, ?, ?)"
        self._index.execute(statement, label, label in classes.indices, photo)

    def add_without_photo(self, task: int | str, address: str, label: str, classes: ClassTable) -> None:
        """Queue the label of a task in Label Studio, in place of any earlier one."""
        statement = "INSERT OR REPLACE INTO pending_labels (label, is_existing_class, task, address) VALUES (?,?,?,?)"
        self._index.execute(statement, label, label in classes.indices, task, address)

    def remove(self, entries: Iterable[PendingLabel]) -> list[PendingLabel]:
        """Take labels out of the queue. Return those that were still in it, and had not been replaced."""
        removed = [entry for entry in entries if self.with_number(entry.number)]
        for entry in removed:
            self._index.execute("DELETE FROM pending_labels WHERE number = ?", entry.number)
        return removed

    def follow_classes(self, classes: ClassTable, drafts: Iterable[str]) -> list[int]:
        """Bring the labels up to date with classes that have been created, renamed, merged or removed.

        Args:
            drafts: The names of new classes. Such a name stays even if another class was once called so.

        Returns:
            The photos whose labels were dropped, because their class has been removed.
        """
        for label in self.class_names().difference(drafts):
            if current_name := classes.current_name(label):
                statement = """UPDATE pending_labels SET label = ?, is_existing_class = TRUE
                    WHERE label = ? AND (label != ? OR NOT is_existing_class)"""
                self._index.execute(statement, current_name, label, current_name)
            elif not classes.rows:  # the server has started a new model, to which every class is new
                self._index.execute("UPDATE pending_labels SET is_existing_class = FALSE WHERE label = ?", label)

        orphans = [entry for entry in self._select("is_existing_class") if entry.label not in classes.indices]
        for entry in self.remove(orphans):
            if entry.photo is None:
                warn("The label of Label Studio's task %s was not learned. Its class has been removed.", entry.task)
        return [entry.photo for entry in orphans if entry.photo is not None]

    def _select(self, condition: str, *values: object) -> list[PendingLabel]:
        rows = self._index.execute(f"SELECT * FROM pending_labels WHERE {condition} ORDER BY number", *values)
        return list(map(PendingLabel._make, rows))
