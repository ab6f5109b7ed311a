"""A model's last changes, in words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from evergrow.errors import counted, first_few
from evergrow.results import HistoryEntry
from evergrow.storage.manifest import MOST_UNDO_STEPS
from evergrow.storage.records import Change
from evergrow.storage.state import Summary

Names = Mapping[int, str]
"""These are class names by id."""


def history(states: Sequence[Summary]) -> list[HistoryEntry]:
    """`states` are a model and those that undo can bring back. All that lies between two of them is one entry."""
    entries = []
    for steps, (after, before) in enumerate(pairwise(states), 1):
        is_own, changes = before.manifest.stamp in after.log.stamps, after.log.changes[len(before.log.changes) :]
        entry = HistoryEntry(steps, None, "Changed the model." if is_own else "Replaced another model.", None)
        if is_own and changes:
            entry = _entry(steps, changes, _names(before), _names(after))
        entries.append(replace(entry, stamp=after.manifest.stamp))
    oldest = states[-1]
    entries += [
        _entry(None, [change], {}, _names(oldest)) for change in oldest.log.changes[: -MOST_UNDO_STEPS - 1 : -1]
    ]
    return entries[:MOST_UNDO_STEPS]


def _names(state: Summary) -> Names:
    return {row.id: row.name for row in state.manifest.classes}


def _entry(steps: int | None, changes: Sequence[Change], before: Names, after: Names) -> HistoryEntry:
    said = [_described(change, before, after) for change in changes[:3]]
    more = [f"Made {counted(len(changes) - 3, 'more change')}."] * (len(changes) > 3)
    sources = list(dict.fromkeys(change.source for change in changes if change.source))
    return HistoryEntry(steps, changes[-1].date, " ".join(said + more), first_few(sources, 2) or None)


def _described(change: Change, before: Names, after: Names) -> str:
    names = [after.get(id_) or before.get(id_) or "(a class that is gone)" for id_ in change.classes]
    photos = counted(sum(change.images), "photo")
    match change.kind:
        case "learn":
            moved = f" {change.moved:,} moved from another class." if change.moved else ""
            return f"Learned {photos} of {first_few(names, 3)}.{moved}"
        case "add" if change.classes[0] in before:
            return f"Changed the description of {names[0]}."
        case "add":
            return f"Added {first_few(names, 3)} by name."
        case "forget":
            return f"Forgot {photos} of {first_few(names, 3)}."
        case "rename":
            return f"Renamed {before.get(change.classes[0], 'a class')} to {names[0]}."
        case "merge":
            former = before.get(change.classes[0], names[0])
            return f"Merged {first_few([former] * (former != names[0]) + names[1:], 3)} into {names[0]}."
        case "combine":
            return f"Took over {photos} of {first_few(names, 3)} from another model."
        case "remove":
            return f"Removed {first_few(names, 3)}."
