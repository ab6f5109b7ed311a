"""All that is known of the photos besides their pictures, in SQLite. What has been committed outlasts a kill."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from evergrow.data.images.formats import CachedEmbedding
from evergrow.server.refusals import BusyError

FILE, VERSION = ".index.sqlite", 2
SCHEMA = """
CREATE TABLE IF NOT EXISTS photos (
    photo INTEGER PRIMARY KEY, name, state, added, label, wish, action, error, collected_bytes, learned_at, was_class);
CREATE TABLE IF NOT EXISTS features (
    photo INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE, space, feature, sketch);
CREATE TABLE IF NOT EXISTS thumbnails (photo INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE, jpeg);
CREATE TABLE IF NOT EXISTS actions (number INTEGER PRIMARY KEY, action UNIQUE);
CREATE TABLE IF NOT EXISTS effects (
    photo REFERENCES photos ON DELETE CASCADE, action REFERENCES actions (action) ON DELETE CASCADE,
    state_before, label_before, action_before, label_after, PRIMARY KEY (photo, action));
CREATE INDEX IF NOT EXISTS effects_by_action ON effects (action);
CREATE TABLE IF NOT EXISTS changes (photo REFERENCES photos ON DELETE CASCADE, stamp, PRIMARY KEY (photo, stamp));
CREATE INDEX IF NOT EXISTS changes_by_stamp ON changes (stamp);
CREATE TABLE IF NOT EXISTS drafts (name PRIMARY KEY);
CREATE TABLE IF NOT EXISTS answers (hour, label, count, PRIMARY KEY (hour, label));
CREATE TABLE IF NOT EXISTS facts (key PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS forgotten_elsewhere (photo INTEGER PRIMARY KEY, origin);
CREATE TABLE IF NOT EXISTS studio_projects (project PRIMARY KEY, since);
CREATE TABLE IF NOT EXISTS studio_labels (task PRIMARY KEY, updated, address, label);
"""
MIGRATIONS = {1: "ALTER TABLE photos RENAME COLUMN lost_at TO learned_at; UPDATE photos SET learned_at = NULL;"}
"""What an index of each earlier version needs, besides the tables that it lacks."""

State = Literal["waiting", "aside", "done"]


class Photo(NamedTuple):
    photo: int
    """This is its short hash, as the model has it."""
    name: str
    state: State
    added: float
    label: str | None = None
    """It is to be learned as this. For one that waits, this is what it was last answered with."""
    wish: Literal["learn", "forget"] | None = None
    """The model has yet to do this with it."""
    action: str | None = None
    """This action was the last on it, and so is the only one that can be undone."""
    error: str | None = None
    """It could not be learned, for this cause."""
    collected_bytes: int = 0
    """It came from a prediction, and nobody has touched it since."""
    learned_at: str | None = None
    """The stamp that the model got by learning it. If the model's log lacks that stamp, the learning was undone."""
    was_class: bool = False
    """The model had the class `label` when that was wished."""


class Index:
    """`photos` is a copy of their table, which only `put` and `drop` change, within `writing`."""

    def __init__(self, folder: Path | None) -> None:
        """Without a folder, nothing outlasts the process."""
        self.lock, self._file = threading.RLock(), folder / FILE if folder else ""
        with self._failing():
            self._store = sqlite3.connect(self._file, check_same_thread=False)
            self._store.executescript("PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON;")
            ((version,),) = self.ask("PRAGMA user_version")
            if version > VERSION:
                raise BusyError(f"{self._file} is of a later evergrow. Upgrade this one.")
            if version < VERSION:  # otherwise nothing is written, so the index opens on a full disk
                migration = MIGRATIONS.get(version, "")
                self._store.executescript(f"BEGIN; {migration} {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;")
            self.photos = self._read_photos()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All that is done within is committed at the end, or none of it."""
        with self.lock, self._failing():
            try:
                with self._store:
                    yield
            except BaseException:
                self.photos = self._read_photos()
                raise

    def ask(self, statement: str, *values: object) -> list[Any]:
        with self.lock, self._failing():
            return self._store.execute(statement, values).fetchall()

    def all(self) -> list[Photo]:
        """Give them in the order of their coming."""
        with self.lock:
            return list(self.photos.values())

    def put(self, photos: Sequence[Photo]) -> None:
        changes = ", ".join(f"{field} = excluded.{field}" for field in Photo._fields[1:])
        marks = ", ".join("?" * len(Photo._fields))
        statement = f"INSERT INTO photos VALUES ({marks}) ON CONFLICT (photo) DO UPDATE SET {changes}"
        self._store.executemany(statement, photos)
        self.photos |= {each.photo: each for each in photos}

    def drop(self, photos: Iterable[int]) -> None:
        for photo in photos:
            self._store.execute("DELETE FROM photos WHERE photo = ?", [photo])
            self.photos.pop(photo, None)

    def keep_measured(self, every: Iterable[CachedEmbedding]) -> None:
        rows = [
            (*each[:2], each.embedding.tobytes(), each.sketch.tobytes()) for each in every if each.photo in self.photos
        ]
        self._store.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?, ?)", rows)

    def measured(self, photo: int, space: str) -> CachedEmbedding | None:
        found = self.ask("SELECT feature, sketch FROM features WHERE photo = ? AND space = ?", photo, space)
        return CachedEmbedding(photo, space, *(np.frombuffer(each, np.float16) for each in found[0])) if found else None

    def fact(self, key: str) -> Any:
        found = self.ask("SELECT value FROM facts WHERE key = ?", key)
        return found[0][0] if found else None

    def set_fact(self, key: str, value: object) -> None:
        self.ask("INSERT OR REPLACE INTO facts VALUES (?, ?)", key, value)

    def drafts(self) -> list[str]:
        """Give the classes that have been named, and that the model can only have once they get photos."""
        return [name for (name,) in self.ask("SELECT name FROM drafts ORDER BY rowid")]

    def close(self) -> None:
        with self.lock:
            self._store.close()

    def _read_photos(self) -> dict[int, Photo]:
        return {row[0]: Photo(*row) for row in self.ask("SELECT * FROM photos ORDER BY added")}

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise BusyError(f"The photos' index cannot be used: {error}. Check the disk, and try again.") from error
        except sqlite3.DatabaseError as error:
            raise BusyError(f"{self._file} is damaged ({error}). Delete it: the pictures stay.") from error
