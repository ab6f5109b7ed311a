"""The number of predictions per hour and class, which the page shows under "In use"."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from evergrow.results import Prediction
from evergrow.server.review.index import Index
from evergrow.view import ClassTable, conditions_seem_changed

KEPT_HOURS = 30 * 24
MAX_CLASSES_SHOWN = 50

# The labels under which unknown photos, and those of erased classes, are counted. No class can have these names.
UNKNOWN = ""
ERASED = " "

ADD_COUNT = """INSERT INTO answers VALUES (?, ?, ?)
    ON CONFLICT (hour, label) DO UPDATE SET count = count + excluded.count"""

Counts = Counter[tuple[int, str]]
"""The number of predictions by hour and label. Hours are counted from the Unix epoch."""


class Usage:
    """Counts in memory, so that a prediction never waits for the disk. `save` moves the counts to the index."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._unsaved: Counts = Counter()

    def count(self, predictions: Iterable[Prediction]) -> None:
        hour = _current_hour()
        with self._lock:
            for prediction in predictions:
                label = UNKNOWN if prediction.unknown else prediction.best_guess
                if label is not None:
                    self._unsaved[hour, label] += 1

    def save(self, classes: ClassTable) -> None:
        """Store the counts that are in memory. If that fails, they stay there for the next try."""
        with self._index.lock:
            with self._lock:
                counts = self._unsaved.copy()
            if not counts:
                return
            with self._index.transaction():
                for (hour, label), count in counts.items():
                    is_gone = label != UNKNOWN and not classes.current_name(label)
                    self._index.execute(ADD_COUNT, hour, ERASED if is_gone else label, count)
                self._index.execute("DELETE FROM answers WHERE hour <= ?", _current_hour() - KEPT_HOURS)
            with self._lock:
                self._unsaved -= counts

    def summary(self, classes: ClassTable) -> dict[str, Any]:
        """Return the photos and the unknown photos of each hour, and the photos of the most frequent classes."""
        photos_by_hour: Counter[int] = Counter()
        unknown_by_hour: Counter[int] = Counter()
        photos_by_class: Counter[str] = Counter()
        for (hour, label), count in self._counts_since(_current_hour() - KEPT_HOURS + 1).items():
            photos_by_hour[hour] += count
            if label == UNKNOWN:
                unknown_by_hour[hour] += count
            elif name := classes.current_name(label):
                photos_by_class[name] += count
        hours = [
            {"start": 3600 * hour, "photos": count, "unknown": unknown_by_hour[hour]}
            for hour, count in sorted(photos_by_hour.items())
        ]
        frequent = [{"name": name, "photos": count} for name, count in photos_by_class.most_common(MAX_CLASSES_SHOWN)]
        return {"hours": hours, "classes": frequent}

    def unknown_share(self) -> float:
        """Return the share of unknown photos in this hour and the last."""
        unknown, total = self._recent_counts()
        return unknown / max(1, total)

    def has_many_unknown(self) -> bool:
        """Return whether so many photos were unknown in this hour and the last that conditions seem to have changed."""
        return conditions_seem_changed(*self._recent_counts())

    def _recent_counts(self) -> tuple[int, int]:
        """Return the numbers of unknown photos and of all photos."""
        counts = self._counts_since(_current_hour() - 1)
        return sum(count for (_, label), count in counts.items() if label == UNKNOWN), counts.total()

    def _counts_since(self, first_hour: int) -> Counts:
        """Return both the stored counts and those in memory. This writes nothing, so it works on a full disk."""
        with self._index.lock, self._lock:
            stored = self._index.execute("SELECT hour, label, count FROM answers WHERE hour >= ?", first_hour)
            unsaved = [(hour, label, count) for (hour, label), count in self._unsaved.items() if hour >= first_hour]
        counts: Counts = Counter()
        for hour, label, count in stored + unsaved:
            counts[hour, label] += count
        return counts


def counted_names(index: Index) -> set[str]:
    """Return the class names in the stored counts."""
    return set(index.column("SELECT DISTINCT label FROM answers")) - {UNKNOWN, ERASED}


def anonymise_counts(index: Index, name: str) -> None:
    """Delete a class's name from the counts. Its photos still count, so that the share of unknown photos stays."""
    for hour, count in index.execute("SELECT hour, count FROM answers WHERE label = ?", name):
        index.execute(ADD_COUNT, hour, ERASED, count)
    index.execute("DELETE FROM answers WHERE label = ?", name)


def _current_hour() -> int:
    return int(time.time() // 3600)
