"""Making the folder of photos and its index agree with the model, whatever has happened to either in the meantime."""

import time
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from evergrow.data.class_names import classes_of_folders, folder_name
from evergrow.model.correction_log import mark
from evergrow.model.loaded import LoadedModel
from evergrow.server.workplace.index import Index, Photo
from evergrow.server.workplace.past import Past
from evergrow.server.workplace.pictures import FORGOTTEN, INBOX, INCOMING, Pictures
from evergrow.server.workplace.production import REMOVED, anonymise_counts
from evergrow.server.workplace.taught import Taught
from evergrow.storage.records import name_hash

PHOTOS_A_CHANGE = 6


class Place(NamedTuple):
    """What a photo's row in the index should be, and which folder its picture belongs in."""

    row: Photo
    folder: str


class Filing:
    """One pass over all photos, for one state of the model. `past` must have been advanced to that state."""

    def __init__(self, index: Index, pictures: Pictures, taught: Taught, past: Past) -> None:
        self._index, self._pictures, self._taught, self._past = index, pictures, taught, past
        self._model = taught.model.model if isinstance(taught.model, LoadedModel) else None
        self._stamps = set(self._model.state.log.stamps) if self._model else set()
        self._corrected = self._model.corrections.label_marks() if self._model else set()
        self._folder_name = cache(folder_name)

    def file_photos(self) -> None:
        """Put every picture in its folder, and delete the photos that the model has lost for good."""
        index, pictures = self._index, self._pictures
        of_other_models = self._forgotten_by_other_models()
        with index.lock:
            photos = (pictures.photos() | index.photos.keys()) - of_other_models
            places = self._places(photo for photo in photos if not self._is_filed_as_taught(photo))
            misplaced = [photo for photo, place in places.items() if not self._is_at(place)]
        # If the model lacks a photo, its place depends on its files. Verifying reads them, so the index is not locked.
        for photo in set(misplaced) - self._taught.labels.keys():
            pictures.verify(photo)
        with index.writing():
            moves = self._places(misplaced)
            index.put([place.row for place in moves.values()])
        for photo, place in moves.items():
            pictures.move(photo, place.folder)

        forgotten = [photo for photo, place in (places | moves).items() if place.folder == FORGOTTEN]
        self._delete([photo for photo in forgotten if not self._past.has_photo(photo)])

    def drop_erased_names(self) -> bool:
        """Delete from the index the names of classes that `undo` cannot bring back.

        Return whether the model has lost photos for good since the last pass.
        """
        index, classes = self._index, self._taught.classes
        if not self._model:
            return False
        removals = self._past.final_removals(self._model)

        def erased(statement: str) -> set[str]:
            names = {name for (name,) in index.ask(statement) if name}
            return {name for name in names if not classes.current_name(name) and not self._past.has_class(name)}

        with index.writing():
            for name in erased("SELECT DISTINCT label FROM answers") - {REMOVED}:
                anonymise_counts(index, name)
            # A label that was only undone is still shown as the photo's last answer, until something is erased.
            if removals == (index.fact("final_removals") or 0):
                return False
            index.set_fact("final_removals", removals)
            labels = "SELECT label FROM photos UNION SELECT label_before FROM effects"
            names = erased(f"{labels} UNION SELECT label_after FROM effects")
            names -= {row.label for row in index.all() if row.wish and not row.was_class}
            naming = [row for row in index.all() if row.label in names and not row.wish]
            index.put([row._replace(label=None, error=None) for row in naming])
            for name in names:
                index.ask("DELETE FROM effects WHERE ? IN (label_before, label_after)", name)
        return True

    def _places(self, photos: Iterable[int]) -> dict[int, Place]:
        return {photo: place for photo in photos if (place := self._place_of(photo))}

    def _is_filed_as_taught(self, photo: int) -> bool:
        """This is true of nearly all photos, so it is checked first."""
        row, label = self._index.photos.get(photo), self._taught.labels.get(photo)
        if not (row and label and row.learned_at in self._stamps):
            return False
        return self._pictures.folders(photo) == {self._folder_name(label)}

    def _is_at(self, place: Place) -> bool:
        photo = place.row.photo
        return place.row == self._index.photos.get(photo) and self._pictures.folders(photo) <= {place.folder}

    def _place_of(self, photo: int) -> Place | None:
        """Return None for a picture that is to be left alone, because this model has never had it."""
        known = self._index.photos.get(photo)
        folders = self._pictures.folders(photo)
        if not (known or folders):
            return None
        row = known or Photo(photo, self._pictures.name(photo), "done", time.time())

        if label := self._taught.labels.get(photo):
            if row.learned_at not in self._stamps or FORGOTTEN in folders:
                row = row._replace(learned_at=self._past.learned_at(photo))
            return Place(row, self._folder_name(label))

        former_classes = classes_of_folders(sorted(folders - {INBOX, INCOMING, FORGOTTEN}))
        if former_classes and not row.wish and self._was_taken_out(row, former_classes, INBOX in folders):
            return Place(row._replace(state="done"), FORGOTTEN)
        if row.state != "done" or row.wish == "learn":
            return Place(row._replace(learned_at=None), INBOX)
        if INBOX in folders and not known:  # the index was deleted, or a kill came between the picture and its row
            return Place(row._replace(state="waiting"), INBOX)
        if not known and (former_classes or (FORGOTTEN in folders and not self._model)):
            return None
        if folders and not row.wish and self._was_undone(row, folders):
            label = former_classes[0] if former_classes else row.label
            return Place(row._replace(state="waiting", label=label, action=None, learned_at=None), INBOX)
        return Place(row, FORGOTTEN)

    def _was_taken_out(self, row: Photo, former_classes: Collection[str], is_in_inbox: bool) -> bool:
        """Say whether the model lost a photo to `forget` or `remove`, and not because its learning was undone."""
        if row.learned_at:
            return row.learned_at in self._stamps
        if is_in_inbox and row.state != "done":
            return False
        # The index does not say when the photo was learned, so only the model's record of its corrections is left.
        return any(mark(row.photo, name_hash(name)) in self._corrected for name in former_classes)

    def _was_undone(self, row: Photo, folders: set[str]) -> bool:
        """Say whether the model lacks an answered photo, which was not taken out, because its learning was undone."""
        if row.learned_at:
            return row.learned_at not in self._stamps
        # The undo came before the learning was filed, or while an earlier evergrow kept the index.
        return bool(folders - {INBOX, INCOMING, FORGOTTEN} or (row.label and INBOX in folders))

    def _delete(self, photos: Collection[int]) -> None:
        if not photos:
            return
        self._pictures.find_copies(photos)
        with self._index.writing():
            for photo in photos:
                row = self._index.photos.get(photo)
                if row and row.state == "done" and not row.wish:  # it may have been added again just now
                    self._pictures.delete(photo)
                    self._index.drop([photo])

    def _forgotten_by_other_models(self) -> set[int]:
        """Return the photos in `.forgotten` that an undo in a model that was moved or replaced may still want.

        When the model changes to another, the other photos of the old one stay under their classes.
        """
        index = self._index
        origin = self._model.state.log.stamps[0] if self._model else None
        if (earlier := index.fact("origin")) != origin:
            with index.writing():
                if earlier:
                    done = [row.photo for row in index.all() if row.state == "done" and row.wish != "learn"]
                    for photo in (photo for photo in done if FORGOTTEN in self._pictures.folders(photo)):
                        index.ask("INSERT OR REPLACE INTO forgotten_elsewhere VALUES (?, ?)", photo, earlier)
                    index.drop(done)
                index.ask("DELETE FROM forgotten_elsewhere WHERE origin = ?", origin)
                index.set_fact("origin", origin)
                index.set_fact("final_removals", 0)
        photos = {photo for (photo,) in index.ask("SELECT photo FROM forgotten_elsewhere")}
        return photos - index.photos.keys() - self._taught.labels.keys()


def note_change(index: Index, before: Taught, after: Taught) -> None:
    """Remember a few of the photos whose class a change has changed, for the history to show."""
    if not (isinstance(after.model, LoadedModel) and before.stamp in (None, *after.model.state.log.stamps[-3:-1])):
        return
    changed = dict(before.labels.items() ^ after.labels.items()).keys() & index.photos.keys()
    with index.writing():
        for photo in sorted(changed)[:PHOTOS_A_CHANGE]:
            index.ask("INSERT OR IGNORE INTO changes SELECT photo, ? FROM photos WHERE photo = ?", after.stamp, photo)
