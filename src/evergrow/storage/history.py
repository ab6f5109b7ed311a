"""A model's last changes, in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

from evergrow.errors import counted, some
from evergrow.storage.folder import ModelFolder
from evergrow.storage.manifest import MOST_UNDO_STEPS
from evergrow.storage.records import Change
from evergrow.storage.state import Summary

Names = Mapping[int, str]
"""These are class names by id."""


@dataclass(frozen=True)
class Entry:
    steps: int | None
    """`undo` takes it back with so many steps. It is None for a change that can no longer be undone."""
    date: datetime | None
    description: str
    source: str | None
    stamp: str | None = None
    """The model had this stamp afterwards. Only an entry that can be undone has one."""


def history(folder: ModelFolder) -> list[Entry]:
    """Give the latest first. All that one transaction did is one entry."""
    present, earlier = folder.earlier()
    states, entries = [present, *earlier], []
    for steps, (after, before) in enumerate(pairwise(states), 1):
        entry = Entry(steps, None, "Replaced another model.", None)
        if before.manifest.stamp in after.log.stamps:
            entry = _entry(steps, after.log.changes[len(before.log.changes) :], _names(before), _names(after))
        entries.append(replace(entry, stamp=after.manifest.stamp))
    oldest = states[-1]
    entries += [
        _entry(None, [change], {}, _names(oldest)) for change in oldest.log.changes[: -MOST_UNDO_STEPS - 1 : -1]
    ]
    return entries[:MOST_UNDO_STEPS]


def _names(state: Summary) -> Names:
    return {row.id: row.name for row in state.manifest.classes}


def _entry(steps: int | None, changes: Sequence[Change], before: Names, after: Names) -> Entry:
    if not changes:  # format 1 logged no removal
        return Entry(steps, None, "Removed classes.", None)
    said = [_described(change, before, after) for change in changes[:3]]
    more = [f"Made {counted(len(changes) - 3, 'more change')}."] * (len(changes) > 3)
    sources = list(dict.fromkeys(change.source for change in changes if change.source))
    return Entry(steps, changes[-1].date, " ".join(said + more), some(sources, 2) or None)


def _described(change: Change, before: Names, after: Names) -> str:
    names = [after.get(id_) or before.get(id_) or "a class that is gone" for id_ in change.classes]
    photos = counted(sum(change.images), "photo")
    match change.kind:
        case "learn":
            moved = f" {change.moved:,} moved from another class." if change.moved else ""
            return f"Learned {photos} of {some(names, 3)}.{moved}"
        case "add":
            return f"Added {some(names, 3)} by name."
        case "forget":
            return f"Forgot {photos} of {some(names, 3)}."
        case "rename":
            return f"Renamed {before.get(change.classes[0], 'a class')} to {names[0]}."
        case "merge":
            former = before.get(change.classes[0], names[0])
            return f"Merged {some([former] * (former != names[0]) + names[1:], 3)} into {names[0]}."
        case "remove":
            return f"Removed {some(names, 3)}."
