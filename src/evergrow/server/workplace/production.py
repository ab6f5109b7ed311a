"""What the model answers in production: counts by class and hour, and the photos that are worth a review."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from evergrow.data.images.formats import Encoded, Measured
from evergrow.data.images.sketches import MOST_DISTANCE, is_blank
from evergrow.heads.arrays import normalised
from evergrow.model.classes import ClassTable
from evergrow.model.draft import as_stored
from evergrow.model.examples import short_hash
from evergrow.server.batching import Classified
from evergrow.server.workplace.index import Index
from evergrow.server.workplace.ranking import SURE_FROM

UNKNOWN = ""
"""Unknown photos are counted under this, which is no class's name."""
KEPT_HOURS, MOST_CLASSES_SHOWN = 30 * 24, 50
MOST_COLLECTED, MOST_COLLECTED_BYTES = 2000, 10**9
MOST_QUEUED_BYTES = 10**8
"""While so much waits to be filed, further photos are not collected, so that predictions never wait for the disk."""
NEAR_DISTANCE, NEAR_COSINE = 6, 0.98
"""Two frames show the same if one is a copy of the other, or if their sketches and their features are this near."""


class Production:
    def __init__(self, index: Index, collects: bool) -> None:
        self._index, self.collects, self._lock = index, collects, threading.Lock()
        self._counts = Counter[tuple[int, str]]()
        self._queue: list[tuple[Encoded, Classified]] = []

    def observe(self, answered: Sequence[tuple[Encoded, Classified]]) -> None:
        """It only takes note, and so is quick."""
        with self._lock:
            for photo, result in answered:
                best = result.prediction
                self._counts[_hour(), UNKNOWN if best.unknown else best.top[0].label] += 1
                is_wanted = self.collects and (best.unknown or best.confidence < SURE_FROM)
                if is_wanted and sum(len(each.content) for each, _ in self._queue) < MOST_QUEUED_BYTES:
                    self._queue.append((photo, result))

    def write_counts(self) -> None:
        with self._lock:
            counts, self._counts = self._counts, Counter()
        if counts:
            with self._index.writing():
                for key, count in counts.items():
                    upsert = "INSERT INTO answers VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET count = count + ?"
                    self._index.ask(upsert, *key, count, count)
                self._index.ask("DELETE FROM answers WHERE hour <= ?", _hour() - KEPT_HOURS)

    def take_new(self, present: Sequence[Measured]) -> list[tuple[Encoded, Measured]]:
        """Give the queued photos that show something, and something else than those that are `present`."""
        with self._lock:
            queue, self._queue = self._queue, []
        others, new = list(present), []
        for photo, result in queue:
            own = Measured(
                short_hash(photo.content), result.model.feature_space, as_stored(result.feature), result.sketch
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
        self.write_counts()
        hours = self._index.ask("SELECT hour, sum(count), sum(count * (label = '')) FROM answers GROUP BY 1 ORDER BY 1")
        counts = Counter[str]()
        for label, count in self._index.ask("SELECT label, sum(count) FROM answers WHERE label != '' GROUP BY 1"):
            counts[classes.heir(label) or label] += count
        return {
            "hours": [{"start": 3600 * hour, "photos": photos, "unknown": unknown} for hour, photos, unknown in hours],
            "classes": [{"name": name, "photos": photos} for name, photos in counts.most_common(MOST_CLASSES_SHOWN)],
        }

    def unknown_share(self) -> float:
        recent = [each for each in self.usage(ClassTable())["hours"] if each["start"] >= 3600 * (_hour() - 1)]
        return sum(each["unknown"] for each in recent) / max(1, sum(each["photos"] for each in recent))


def _hour() -> int:
    return int(time.time() // 3600)


def _repeats(photo: Measured, others: Sequence[Measured]) -> bool:
    if not (others := [each for each in others if each.feature_space == photo.feature_space]):
        return False
    distances = np.linalg.norm(np.array([each.sketch[1:] for each in others], np.float32) - photo.sketch[1:], axis=1)
    near = [others[row].feature for row in np.flatnonzero(distances < NEAR_DISTANCE)]
    own, *theirs = normalised(np.array([photo.feature, *near], np.float32))
    return bool(distances.min() < MOST_DISTANCE or any(own @ each > NEAR_COSINE for each in theirs))
