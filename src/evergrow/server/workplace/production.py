"""What the model answers in production: counts by class and hour, and the photos that are worth a review."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from evergrow.data.images.formats import CachedEmbedding, ImageBytes
from evergrow.data.images.sketches import is_blank
from evergrow.heads.arrays import normalised
from evergrow.model.classes import ClassTable
from evergrow.model.examples import as_stored
from evergrow.model.photos import short_hash
from evergrow.server.batching import Classified
from evergrow.server.workplace.index import Index
from evergrow.server.workplace.ranking import SURE_FROM

UNKNOWN, REMOVED = "", " "
"""Unknown photos, and those of classes that are gone, are counted under these. Neither can be a class's name."""
ADD_COUNT = """INSERT INTO answers VALUES (?, ?, ?)
ON CONFLICT (hour, label) DO UPDATE SET count = count + excluded.count"""
KEPT_HOURS, MOST_CLASSES_SHOWN = 30 * 24, 50
MOST_COLLECTED, MOST_COLLECTED_BYTES = 2000, 10**9
MOST_QUEUED_BYTES = 10**8
"""While so much waits to be filed, further photos are not collected, so that predictions never wait for the disk."""
NEAR_DISTANCE, NEAR_COSINE = 6, 0.99
"""A frame adds nothing to the sample if its sketch and its embedding are both this near to a collected photo's.

The sketch alone cannot tell two screenshots that differ in a line of text.
"""


class Production:
    def __init__(self, index: Index, collects: bool) -> None:
        self._index, self.collects, self._lock = index, collects, threading.Lock()
        self._counts = Counter[tuple[int, str]]()
        self._queue: list[tuple[ImageBytes, Classified]] = []

    def observe(self, answered: Sequence[tuple[ImageBytes, Classified]]) -> None:
        """It only takes note, and so is quick. An answer for a part of a photo is counted, but never collected."""
        with self._lock:
            for photo, result in answered:
                best = result.prediction
                self._counts[_hour(), UNKNOWN if best.unknown else best.top[0].label] += 1
                is_wanted = self.collects and not best.box and (best.unknown or best.confidence < SURE_FROM)
                if is_wanted and sum(len(each.content) for each, _ in self._queue) < MOST_QUEUED_BYTES:
                    self._queue.append((photo, result))

    def write_counts(self, classes: ClassTable) -> None:
        """Store the counts that are in memory. If that fails, they stay in memory for the next try."""
        with self._index.lock:
            with self._lock:
                counts = self._counts.copy()
            if not counts:
                return
            with self._index.writing():
                for (hour, label), count in counts.items():
                    may_be_named = label == UNKNOWN or classes.current_name(label)
                    self._index.ask(ADD_COUNT, hour, label if may_be_named else REMOVED, count)
                self._index.ask("DELETE FROM answers WHERE hour <= ?", _hour() - KEPT_HOURS)
            with self._lock:
                self._counts -= counts

    def take_new(self, present: Sequence[CachedEmbedding]) -> list[tuple[ImageBytes, CachedEmbedding]]:
        """Give the queued photos that show something, and something else than those that are `present`."""
        with self._lock:
            queue, self._queue = self._queue, []
        others, new = list(present), []
        for photo, result in queue:
            own = CachedEmbedding(
                short_hash(photo.content), result.model.embedding_space, as_stored(result.embedding), result.sketch
            )
            if not (is_blank(own.sketch[None])[0] or _repeats(own, others)):
                others.append(own)
                new.append((photo, own))
        return new

    def surplus(self) -> list[int]:
        """Give the collected photos that are past the bound, which are the oldest that nobody has touched."""
        latest = [each for each in reversed(self._index.all()) if each.collected_bytes]
        fitting = (np.cumsum([each.collected_bytes for each in latest]) <= MOST_COLLECTED_BYTES).sum()
        return [each.photo for each in latest[min(fitting, MOST_COLLECTED) :]]

    def usage(self, classes: ClassTable) -> dict[str, Any]:
        photos, unknown, by_class = Counter[int](), Counter[int](), Counter[str]()
        for (hour, label), count in self._counts_since(0).items():
            photos[hour] += count
            if label == UNKNOWN:
                unknown[hour] += count
            elif name := classes.current_name(label):
                by_class[name] += count
        return {
            "hours": [
                {"start": 3600 * hour, "photos": photos[hour], "unknown": unknown[hour]} for hour in sorted(photos)
            ],
            "classes": [{"name": name, "photos": count} for name, count in by_class.most_common(MOST_CLASSES_SHOWN)],
        }

    def unknown_share(self) -> float:
        """Return the share of unknown photos in this hour and the last."""
        counts = self._counts_since(_hour() - 1)
        return sum(count for (_, label), count in counts.items() if label == UNKNOWN) / max(1, counts.total())

    def _counts_since(self, hour: int) -> Counter[tuple[int, str]]:
        """Return the counts by hour and label, both stored and in memory. It writes nothing, so a full disk is fine."""
        with self._index.lock, self._lock:
            stored = self._index.ask("SELECT hour, label, count FROM answers WHERE hour >= ?", hour)
            counts = Counter({key: count for key, count in self._counts.items() if key[0] >= hour})
        counts.update({(hour, label): count for hour, label, count in stored})
        return counts


def anonymise_counts(index: Index, name: str) -> None:
    """Delete a class's name from the counts. Its photos still count, so that the share of unknown photos stays."""
    for hour, count in index.ask("SELECT hour, count FROM answers WHERE label = ?", name):
        index.ask(ADD_COUNT, hour, REMOVED, count)
    index.ask("DELETE FROM answers WHERE label = ?", name)


def _hour() -> int:
    return int(time.time() // 3600)


def _repeats(photo: CachedEmbedding, others: Sequence[CachedEmbedding]) -> bool:
    if not (others := [each for each in others if each.embedding_space == photo.embedding_space]):
        return False
    distances = np.linalg.norm(np.array([each.sketch[1:] for each in others], np.float32) - photo.sketch[1:], axis=1)
    near = [others[row].embedding for row in np.flatnonzero(distances < NEAR_DISTANCE)]
    own, *theirs = normalised(np.array([photo.embedding, *near], np.float32))
    return any(own @ each > NEAR_COSINE for each in theirs)
