"""The SQLite database in the folder of photos. Whatever has been committed to it survives a kill of the server."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from evergrow.data.sources.opening import SERVER_INDEX
from evergrow.server.errors import UnavailableError

VERSION = 3

STAMP_UNKNOWN = "unknown"
"""The value of `Photo.learned_at` until it has been looked up in the model."""

LEARNING_UNDONE = "(undone)"
"""`Photo.action` for a photo that an undo of the model has put back in the inbox. A redo takes it out again."""

SCHEMA = """
-- One row per photo. `Photo` describes the columns.
CREATE TABLE IF NOT EXISTS photos (
    photo INTEGER PRIMARY KEY, name, state, added, action, error, refused_label, collected_bytes, learned_at, model);
CREATE TABLE IF NOT EXISTS thumbnails (photo INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE, jpeg);

-- The boxes that were drawn in the page. Each also has a row in `photos`. See boxes.py.
CREATE TABLE IF NOT EXISTS boxes (
    example INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE, photo REFERENCES photos ON DELETE CASCADE, edges);
CREATE INDEX IF NOT EXISTS boxes_by_photo ON boxes (photo);

-- The labels that the model has yet to learn. See labels.py.
CREATE TABLE IF NOT EXISTS pending_labels (
    number INTEGER PRIMARY KEY AUTOINCREMENT, label, is_existing_class,
    photo UNIQUE REFERENCES photos ON DELETE CASCADE, task UNIQUE, address);

-- The embedding cache. See embeddings.py.
CREATE TABLE IF NOT EXISTS features (
    photo INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE, space, feature, sketch);

-- The page's last actions, and what each did to each photo, so that it can be undone. See actions.py.
CREATE TABLE IF NOT EXISTS actions (number INTEGER PRIMARY KEY, action UNIQUE);
CREATE TABLE IF NOT EXISTS effects (
    photo REFERENCES photos ON DELETE CASCADE, action REFERENCES actions (action) ON DELETE CASCADE,
    state_before, label_before, action_before, label_after, PRIMARY KEY (photo, action));
CREATE INDEX IF NOT EXISTS effects_by_action ON effects (action);

-- A few photos of each change to the model, which the page shows in the history.
CREATE TABLE IF NOT EXISTS changes (photo REFERENCES photos ON DELETE CASCADE, stamp, PRIMARY KEY (photo, stamp));
CREATE INDEX IF NOT EXISTS changes_by_stamp ON changes (stamp);

-- Classes that have been named in the page, and that the model can only have once they get photos.
CREATE TABLE IF NOT EXISTS drafts (name PRIMARY KEY);

-- The number of predictions per hour and class. See usage.py.
CREATE TABLE IF NOT EXISTS answers (hour, label, count, PRIMARY KEY (hour, label));

-- Up to which time the labels of each Label Studio project and task have been received.
CREATE TABLE IF NOT EXISTS studio_projects (project PRIMARY KEY, since);
CREATE TABLE IF NOT EXISTS studio_tasks (task PRIMARY KEY, updated);

CREATE TABLE IF NOT EXISTS facts (key PRIMARY KEY, value);
"""

# Version 1 kept a label in every photo's row, and marked the pending ones with a `wish`. The table is rebuilt under
# another name, since the other tables' references would follow a rename of the old one.
FROM_VERSION_1 = f"""
INSERT INTO pending_labels (label, is_existing_class, photo)
    SELECT label, was_class, photo FROM photos WHERE wish IS NOT NULL ORDER BY added;
CREATE TABLE new_photos (
    photo INTEGER PRIMARY KEY, name, state, added, action, error, refused_label, collected_bytes, learned_at, model);
INSERT INTO new_photos
    SELECT photo, name, state, added, action, error, CASE WHEN error IS NOT NULL THEN label END, collected_bytes,
        '{STAMP_UNKNOWN}', (SELECT value FROM facts WHERE key = 'origin')
    FROM photos;
DROP TABLE photos;
ALTER TABLE new_photos RENAME TO photos;
DELETE FROM facts;
"""
MIGRATIONS = {1: FROM_VERSION_1}
"""What an index of each earlier version needs once the tables that it lacks have been created."""

InboxState = Literal["waiting", "aside", "done"]
"""A photo waits for a label, has been put aside, or is not in the inbox."""


class Photo(NamedTuple):
    """A row of the table `photos`.

    Attributes:
        photo: The photo's hash, by which the model knows it too.
        name: The name of the file that was sent.
        added: When it was sent, as a Unix time.
        action: The id of the last action on it in the page. Only that one can be undone.
        error: Why it could not be encoded or learned.
        refused_label: The label that could not be learned, which the page offers again.
        collected_bytes: Its size, if it was collected from a prediction and nobody has touched it since. Otherwise 0.
        learned_at: The stamp of the state in which the model learned it, or None if it has not since it was sent. This
            is what tells a photo that was forgotten from one whose learning was undone.
        model: The first stamp of the model that learned it, which identifies that model.
    """

    photo: int
    name: str
    state: InboxState
    added: float
    action: str | None = None
    error: str | None = None
    refused_label: str | None = None
    collected_bytes: int = 0
    learned_at: str | None = None
    model: str | None = None

    @property
    def is_in_inbox(self) -> bool:
        return self.state != "done"


class Index:
    """A connection that all threads share, with the table of photos in memory.

    Args:
        folder: The folder of photos. With None, the database is temporary.

    Attributes:
        lock: Held during every statement and transaction. Hold it to read several things as of one moment.
        photos: The rows by hash, in the order of their arrival. Change it only with `put` and `drop`.
    """

    def __init__(self, folder: Path | None) -> None:
        self.lock = threading.RLock()
        self._file = folder / SERVER_INDEX if folder else ""
        with self._reporting_errors():
            self._connection = sqlite3.connect(self._file, check_same_thread=False)
            self.execute("PRAGMA secure_delete = ON")  # so that an erased name or thumbnail leaves no trace in the file
            self._upgrade()
            self.execute("PRAGMA foreign_keys = ON")
            self.photos = self._read_photos()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit everything that the block writes, or none of it. Transactions cannot be nested."""
        with self.lock, self._reporting_errors():
            try:
                with self._connection:
                    yield
            except BaseException:
                self.photos = self._read_photos()
                raise

    def execute(self, statement: str, *values: object) -> list[Any]:
        """Run a statement and return its rows. A statement that writes must be inside a transaction."""
        with self.lock, self._reporting_errors():
            return self._connection.execute(statement, values).fetchall()

    def column(self, statement: str, *values: object) -> list[Any]:
        """Run a query that selects one column, and return its values."""
        return [value for (value,) in self.execute(statement, *values)]

    def all_photos(self) -> list[Photo]:
        with self.lock:
            return list(self.photos.values())

    def put(self, rows: Sequence[Photo]) -> None:
        """Insert or update photos."""
        placeholders = ", ".join("?" for _ in Photo._fields)
        updates = ", ".join(f"{field} = excluded.{field}" for field in Photo._fields[1:])
        statement = f"INSERT INTO photos VALUES ({placeholders}) ON CONFLICT (photo) DO UPDATE SET {updates}"
        self._connection.executemany(statement, rows)
        self.photos.update((row.photo, row) for row in rows)

    def drop(self, photos: Iterable[int]) -> None:
        """Delete photos, and with them their rows in all other tables."""
        for photo in photos:
            self.execute("DELETE FROM photos WHERE photo = ?", photo)
            self.photos.pop(photo, None)

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    def _upgrade(self) -> None:
        """Create or migrate the tables. An index that is up to date is not written to, so it opens on a full disk."""
        (version,) = self.column("PRAGMA user_version")
        if version > VERSION:
            raise UnavailableError(f"{self._file} was written by a later version of evergrow. Upgrade evergrow.")
        if version < VERSION:
            migration = MIGRATIONS.get(version, "")
            self._connection.executescript(f"BEGIN; {SCHEMA} {migration} PRAGMA user_version = {VERSION}; COMMIT;")

    def _read_photos(self) -> dict[int, Photo]:
        rows = map(Photo._make, self.execute("SELECT * FROM photos ORDER BY added"))
        return {row.photo: row for row in rows}

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            message = f"The index of the photos cannot be used: {error}. Check the disk, and try again."
            raise UnavailableError(message) from error
        except sqlite3.DatabaseError as error:
            message = f"{self._file} is damaged ({error}). You can delete it without losing the photos."
            raise UnavailableError(message) from error
