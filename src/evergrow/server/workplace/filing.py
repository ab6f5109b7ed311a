"""Making the folder of photos agree with the model, whatever has happened to either since they last did."""

import time
from collections.abc import Collection
from functools import cache

from evergrow.data.filing import classes_of, folder_name
from evergrow.model.corrected import mark
from evergrow.model.loaded import LoadedModel
from evergrow.server.workplace.index import Index, Photo
from evergrow.server.workplace.pictures import FORGOTTEN, INBOX, INCOMING, Pictures
from evergrow.server.workplace.taught import Taught
from evergrow.storage.folder import ModelFolder
from evergrow.storage.records import name_hash

PHOTOS_A_CHANGE = 6


def follow(index: Index, pictures: Pictures, taught: Taught, folder: ModelFolder) -> None:
    """A photo that the model was made to forget is kept as long as `undo` can bring it back.

    One whose learning was undone waits for review again. One that this model never had is left where it is.
    """
    model = taught.model if isinstance(taught.model, LoadedModel) else None
    _leave_other_models(index, model.state.log.stamps[0] if model else None)
    corrected, folder_of = model.model.corrected.label_marks() if model else set(), cache(folder_name)
    moves: dict[int, str] = {}
    with index.writing():
        places, changed, leftovers = pictures.folders(), [], []
        for photo in places.keys() | index.photos.keys():
            old, place = index.photos.get(photo), places.get(photo)
            row = old or Photo(photo, pictures.name(photo), "done", time.time())
            filed_as = None if place in (None, INBOX, INCOMING, FORGOTTEN) else str(place)
            if label := taught.labels.get(photo):
                row, moves[photo] = row._replace(lost_at=None) if row.lost_at else row, folder_of(label)
            elif filed_as and not row.wish and mark(photo, name_hash(classes_of([filed_as])[0])) in corrected:
                row, moves[photo] = row._replace(state="done", lost_at=taught.stamp), FORGOTTEN
            elif row.state != "done" or row.wish == "learn":
                moves[photo] = INBOX
            elif place == INCOMING:
                leftovers.append(photo)
                continue
            elif place == INBOX and not old:  # a kill came between the picture and its row
                row = row._replace(state="waiting")
            elif place in (None, INBOX, FORGOTTEN) or row.wish:
                row, moves[photo] = row._replace(lost_at=row.lost_at or taught.stamp), FORGOTTEN
                if not old and place == FORGOTTEN:
                    continue
            elif old:
                row, moves[photo] = (
                    row._replace(state="waiting", label=classes_of([str(filed_as)])[0], action=None),
                    INBOX,
                )
            else:
                continue
            if row != old:
                changed.append(row)
        index.put(changed)
    for photo, target in moves.items():
        if places.get(photo) not in (None, target):
            pictures.move(photo, target)
    with index.writing():
        for photo in [*(each for each in leftovers if each not in index.photos), *_beyond_undo(index, model, folder)]:
            pictures.delete(photo)
            index.drop([photo])
        if model and _is_erased(model, folder):
            index.ask("DELETE FROM effects WHERE label_before != '' OR label_after != ''")
            for (label,) in index.ask("SELECT DISTINCT label FROM answers WHERE label != ''"):
                if not taught.classes.heir(label):
                    index.ask("DELETE FROM answers WHERE label = ?", label)


def note_change(index: Index, before: Taught, after: Taught) -> None:
    """Remember a few of the photos whose class a change has changed, for the history to show."""
    if not (isinstance(after.model, LoadedModel) and before.stamp in (None, *after.model.state.log.stamps[-3:-1])):
        return
    changed = dict(before.labels.items() ^ after.labels.items()).keys() & index.photos.keys()
    with index.writing():
        for photo in sorted(changed)[:PHOTOS_A_CHANGE]:
            index.ask("INSERT OR IGNORE INTO changes SELECT photo, ? FROM photos WHERE photo = ?", after.stamp, photo)


def _leave_other_models(index: Index, origin: str | None) -> None:
    """If the model was deleted or replaced, its photos stay under their classes, from which a new one can learn."""
    if (known := index.ask("SELECT value FROM facts WHERE key = 'origin'")) != [(origin,)]:
        with index.writing():
            if known and known[0][0]:
                index.drop([each.photo for each in index.all() if each.state == "done" and each.wish != "learn"])
            index.ask("INSERT OR REPLACE INTO facts VALUES ('origin', ?)", origin)


def _is_erased(model: LoadedModel, folder: ModelFolder) -> bool:
    """Say whether the last change has taken all earlier states with it. Nothing here may then bring them back."""
    return model.state.log.changes[-1].kind in ("forget", "remove") and folder.oldest_stamp() == model.model.stamp


def _beyond_undo(index: Index, model: LoadedModel | None, folder: ModelFolder) -> Collection[int]:
    lost = [each for each in index.all() if each.lost_at and each.state == "done" and not each.wish]
    if not (lost and model):
        return ()
    ages = {stamp: age for age, stamp in enumerate(model.state.log.stamps)}
    oldest = ages.get(folder.oldest_stamp(), 0)
    return [each.photo for each in lost if ages.get(str(each.lost_at), len(ages) - 1) <= oldest]
