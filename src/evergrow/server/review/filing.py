"""Bringing the store of photos up to date with the model, whoever has changed that.

The model owns the labels, so a picture's folder is derived and never has to be reconciled:

| The photo | Its folder |
|---|---|
| is in the model | the folder of its class |
| has boxes that are in the model | `.boxes` |
| is in the inbox, or has a pending label | `.inbox` |
| was learned by another model, which has been moved or replaced | wherever it is |
| any other | `.forgotten`, until `undo` can no longer bring it back. Then it is deleted |

A change can take a photo out of the model in two ways. If `forget` or `remove` did, the stamp at which the photo was
learned is still in the model's log, and the user wants the photo gone. If `undo` did, that stamp has left the log, and
the photo returns to the inbox.

Only `_recover` reads a fact from a picture's folder, for the pictures that the index has no record of.
"""

from collections.abc import Collection
from functools import cache

from evergrow.data.class_names import classes_of_folders, folder_name
from evergrow.data.sources.opening import SERVER_BOXES
from evergrow.server.review.index import LEARNING_UNDONE, STAMP_UNKNOWN, Photo
from evergrow.server.review.pictures import FORGOTTEN, INBOX, INCOMING
from evergrow.server.review.store import PhotoStore
from evergrow.server.review.usage import anonymise_counts, counted_names
from evergrow.view import EarlierStates, ModelView

CLASS_REMOVED = "Their class was removed before they were learned."


class Filing:
    """One pass over all photos, for one state of the model.

    Args:
        earlier: The states that `undo` can restore. It is None if there is no model yet.
    """

    def __init__(self, store: PhotoStore, model: ModelView, earlier: EarlierStates | None) -> None:
        self._store = store
        self._index = store.index
        self._pictures = store.pictures
        self._model = model
        self._earlier = earlier
        self._stamps = set(model.stamps)
        self._model_id = model.stamps[0] if model.stamps else None
        self._folder_name = cache(folder_name)
        self._boxes = store.boxes.by_photo(model)

    def follow_classes(self) -> bool:
        """Bring the pending labels and the drafts up to date. Return whether a label was dropped with its class."""
        classes = self._model.classes
        for name in classes.indices.keys() & self._store.drafts():
            self._store.remove_draft(name)
        with self._index.transaction():
            unlabelled = self._store.pending.follow_classes(classes, self._store.drafts())
            rows = [self._store.row_in_inbox(example, self._model) for example in unlabelled]
            self._index.put([row._replace(state="waiting", error=CLASS_REMOVED) for row in rows])
        return bool(unlabelled)

    def file_photos(self) -> None:
        """Update the photos' rows, put every picture in its folder, and delete what the model has lost for good."""
        self._recover()
        with self._index.transaction():
            self._boxes = self._store.boxes.by_photo(self._model)
            pending = set(self._store.pending.by_photo())
            pending.update([photo for photo, boxes in self._boxes.items() if not boxes.isdisjoint(pending)])
            updated = [self._updated(row, row.photo in pending) for row in self._index.photos.values()]
            self._index.put([row for row in updated if row != self._index.photos[row.photo]])

        forgotten = []
        for row in updated:
            folder = self._folder_of(row, row.photo in pending)
            if folder:
                self._pictures.move(row.photo, folder)
            if folder == FORGOTTEN:
                forgotten.append(row.photo)
        earlier = self._earlier
        self._delete([photo for photo in forgotten if not (earlier and earlier.have_any(self._hashes_of(photo)))])

    def drop_erased_names(self) -> bool:
        """Delete from the index the names of classes that `undo` cannot bring back.

        Return whether the model has lost photos for good since the last pass.
        """
        earlier = self._earlier
        if not earlier:
            return False

        def erased_among(names: Collection[str]) -> set[str]:
            gone = {name for name in names if name and not self._model.classes.current_name(name)}
            return {name for name in gone if not earlier.have_class(name)}

        removal_count = earlier.count_final_removals()
        removals = f"{removal_count} in {self._model_id}"
        index = self._index
        with index.transaction():
            for name in erased_among(counted_names(index)):
                anonymise_counts(index, name)

            # The other tables may also name a class that never reached the model, such as one that the recipe refused.
            # Such a name looks just like an erased one, so it is left alone until something has been erased.
            if not removal_count or removals in index.column("SELECT value FROM facts WHERE key = 'final_removals'"):
                return False
            index.execute("INSERT OR REPLACE INTO facts VALUES ('final_removals', ?)", removals)
            names = index.column(
                """SELECT refused_label FROM photos
                UNION SELECT label_before FROM effects UNION SELECT label_after FROM effects"""
            )
            erased = erased_among(names) - self._store.pending.class_names()
            refused = [row for row in index.all_photos() if row.refused_label in erased]
            index.put([row._replace(refused_label=None, error=None) for row in refused])
            for name in erased:
                index.execute("DELETE FROM effects WHERE ? IN (label_before, label_after)", name)
        return True

    def _hashes_of(self, photo: int) -> list[int]:
        """Return the hashes under which the model may have a photo: its own, and those of its boxes."""
        return [photo, *self._boxes.get(photo, ())]

    def _is_in_model(self, photo: int) -> bool:
        return not self._model.labels.keys().isdisjoint(self._hashes_of(photo))

    def _updated(self, row: Photo, is_pending: bool) -> Photo:
        """Return a photo's row as it should be, now that the model may have learned or lost the photo."""
        is_learning_in_log = row.learned_at in self._stamps
        if self._is_in_model(row.photo):
            if is_learning_in_log:
                return row
            if row.action == LEARNING_UNDONE:
                row = row._replace(state="done", action=None)
            assert self._earlier
            return row._replace(learned_at=self._earlier.learned_at(self._hashes_of(row.photo)), model=self._model_id)

        if not row.learned_at or is_pending or self._is_of_another_model(row):
            return row
        if is_learning_in_log:  # it was forgotten or removed
            return row._replace(state="done")
        if not row.is_in_inbox and row.photo in self._pictures:  # its learning was undone
            return row._replace(state="waiting", action=LEARNING_UNDONE, learned_at=None, model=None)
        return row._replace(learned_at=None, model=None)

    def _folder_of(self, row: Photo, is_pending: bool) -> str | None:
        """Return the folder that a photo's picture belongs in, or None if it is to be left where it is."""
        if label := self._model.labels.get(row.photo):
            return self._folder_name(label)
        if self._is_in_model(row.photo):
            return SERVER_BOXES
        if row.is_in_inbox or is_pending:
            return INBOX
        if self._is_of_another_model(row):
            return None
        return FORGOTTEN

    def _is_of_another_model(self, row: Photo) -> bool:
        return row.model not in (None, self._model_id)

    def _delete(self, photos: Collection[int]) -> None:
        if not photos:
            return
        self._pictures.find_copies(photos)
        with self._index.transaction():
            for photo in photos:
                row = self._index.photos.get(photo)
                # The photo may have been sent again during this pass.
                if row and not row.is_in_inbox and not self._store.is_taught(photo, self._model):
                    self._store.delete(photo)

    def _recover(self) -> None:
        """Work out from its folder what has become of each picture that the index has no record of.

        There are such pictures after the index was deleted or migrated, and after a change failed or was killed.
        """
        with self._index.lock:
            unrecorded = self._pictures.photos() - self._index.photos.keys()
            unrecorded.update(row.photo for row in self._index.photos.values() if row.learned_at == STAMP_UNKNOWN)
            candidates = [photo for photo in unrecorded if self._recovered_row(photo)]
        # A user's edited copy may be named like one of ours. Verifying reads files, so it must not hold the lock.
        for photo in candidates:
            if not self._is_in_model(photo):
                self._pictures.verify(photo)
        with self._index.transaction():
            self._index.put([row for photo in candidates if (row := self._recovered_row(photo))])

    def _recovered_row(self, photo: int) -> Photo | None:
        """Return the row for an unrecorded picture, or None if there is nothing to record.

        A row with `STAMP_UNKNOWN` is completed by `_updated`: the photo is in the model, or else goes to the inbox.
        """
        known = self._index.photos.get(photo)
        folders = self._pictures.folders(photo)
        if not folders or (known and (known.learned_at != STAMP_UNKNOWN or self._is_of_another_model(known))):
            return None
        row = self._store.row_of(photo, self._pictures.name(photo))._replace(learned_at=STAMP_UNKNOWN)
        if self._is_in_model(photo) or INBOX in folders:
            return None if known else row

        classes = classes_of_folders(sorted(folders - {INCOMING, SERVER_BOXES, FORGOTTEN}))
        was_corrected = any(self._model.was_taken_out(photo, name) for name in classes)
        was_forgotten = FORGOTTEN in folders and self._model_id is not None
        was_refused = INCOMING in folders and not known
        if was_corrected or was_forgotten or was_refused:
            return row._replace(learned_at=self._model_id, model=self._model_id)
        return None
