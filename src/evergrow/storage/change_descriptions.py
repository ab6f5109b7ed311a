"""Describing a model's last changes in sentences, for `evergrow history`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from evergrow.errors import counted, first_few
from evergrow.results import HistoryEntry
from evergrow.storage.model_state import Summary
from evergrow.storage.schema import MAX_UNDO_STEPS, Change

MAX_CHANGES_PER_ENTRY = 3
"""An entry describes at most this many changes, and counts the rest."""

NamesById = Mapping[int, str]


def describe_history(states: Sequence[Summary]) -> list[HistoryEntry]:
    """Return the last changes, the latest first.

    Each step of undo is one entry, however many changes it has. The changes from before the oldest state can no longer
    be undone, and are one entry each.

    Args:
        states: The current state, followed by those that undo can bring back, the latest first.
    """
    entries = []
    for steps, (after, before) in enumerate(pairwise(states), 1):
        entry = describe_step(steps, before, after)
        entries.append(replace(entry, stamp=after.manifest.stamp))

    oldest = states[-1]
    changes = oldest.log.changes
    for position in reversed(range(len(changes))[-MAX_UNDO_STEPS:]):
        entries.append(_describe_changes(None, changes[: position + 1], position, {}, oldest))
    return entries[:MAX_UNDO_STEPS]


def describe_step(steps: int | None, before: Summary, after: Summary) -> HistoryEntry:
    """Describe all the changes between two states as one entry."""
    start = len(before.log.changes)
    if before.manifest.stamp not in after.log.stamps:
        return HistoryEntry(steps, date=None, description="Replaced another model.", source=None)
    if not after.log.changes[start:]:
        return HistoryEntry(steps, date=None, description="Changed the model.", source=None)
    return _describe_changes(steps, after.log.changes, start, before.names_by_id, after)


def _describe_changes(
    steps: int | None, log: Sequence[Change], start: int, names_before: NamesById, after: Summary
) -> HistoryEntry:
    """Describe the changes from the position `start` to the end of the log."""
    changes = log[start:]
    sentences = [
        _sentence(change, log[:position], names_before, after)
        for position, change in enumerate(changes[:MAX_CHANGES_PER_ENTRY], start)
    ]
    if len(changes) > MAX_CHANGES_PER_ENTRY:
        sentences.append(f"Made {counted(len(changes) - MAX_CHANGES_PER_ENTRY, 'more change')}.")
    sources = list(dict.fromkeys(change.source for change in changes if change.source))
    return HistoryEntry(steps, changes[-1].date, " ".join(sentences), first_few(sources, 2) or None)


def _sentence(change: Change, earlier: Sequence[Change], names_before: NamesById, after: Summary) -> str:
    """The log has only class ids, so the names come from the states on either side of the change."""
    names = [
        after.names_by_id.get(class_id) or names_before.get(class_id) or "(a class that is gone)"
        for class_id in change.classes
    ]
    classes = first_few(names, 3)
    photos = counted(sum(change.images), "photo")
    match change.kind:
        case "learn" if change.moved:
            return f"Learned {photos} of {classes}. {change.moved:,} moved from another class."
        case "learn":
            return f"Learned {photos} of {classes}."
        case "add" if any(change.classes[0] in other.classes for other in earlier):
            return f"Changed the description of {names[0]}."
        case "add":
            return f"Added {classes} by name."
        case "forget":
            return f"Forgot {photos} of {classes}."
        case "rename":
            old_name = names_before.get(change.classes[0], "a class")
            return f"Renamed {old_name} to {names[0]}."
        case "merge":
            target, *merged = names
            # In a merge under a new name, the first class lives on under that name, so it counts as merged too.
            old_name = names_before.get(change.classes[0], target)
            if old_name != target:
                merged.insert(0, old_name)
            return f"Merged {first_few(merged, 3)} into {target}."
        case "combine":
            return f"Took over {photos} of {classes} from another model."
        case "locate" if any(row.is_normal and [row.id] == change.classes for row in after.manifest.classes):
            return f"Learned what is normal from known photos of {classes}."
        case "locate":
            return f"Learned to find objects from known photos of {classes}."
        case "remove":
            return f"Removed {classes}."
