"""Which photos and classes are in the earlier states of a stored model. These are the states that `undo` can restore.

A server asks this before it deletes a photo or a name: whatever `undo` or `redo` can still bring back must be kept.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from evergrow.heads.arrays import Indices
from evergrow.model.model import Model
from evergrow.storage.example_chunks import PHOTO
from evergrow.storage.model_folder import ModelFolder
from evergrow.storage.schema import Log, Manifest, UndoEntry, name_hash


class _Contents(NamedTuple):
    """What one earlier state holds.

    Attributes:
        photos: The sorted hashes of its photos.
        name_hashes: The hashes of its classes' names and former names.
    """

    stamp: str
    photos: Indices
    name_hashes: set[str]

    def has_any(self, photos: Collection[int]) -> bool:
        positions = self.photos.searchsorted(list(photos)).tolist()
        return any(photo in self.photos[at : at + 1] for photo, at in zip(photos, positions, strict=True))


class EarlierStates:
    """The earlier states of one state of a model.

    A state is read only when a question needs it. That raises ModelError if another writer has deleted it meanwhile.

    Args:
        manifest, log: Those of the current state.
        previous: The same object for the model as it was before. The states that it has read are not read again.
    """

    def __init__(self, folder: ModelFolder, manifest: Manifest, log: Log, previous: "EarlierStates | None") -> None:
        self._folder = folder
        self._manifest = manifest
        self._log = log
        already_read: Mapping[str, _Contents] = previous._contents if previous else {}
        kept = {state.manifest for state in manifest.other_states}
        self._contents: dict[str, _Contents] = {key: already_read[key] for key in kept & already_read.keys()}

    def have_any(self, photos: Collection[int]) -> bool:
        return any(state.has_any(photos) for state in map(self._read, self._manifest.other_states))

    def have_class(self, name: str) -> bool:
        return any(name_hash(name) in state.name_hashes for state in map(self._read, self._manifest.other_states))

    def learned_at(self, photos: Collection[int]) -> str:
        """Return the stamp since which the model has had any of these photos, as far back as `undo` reaches."""
        stamp = self._manifest.stamp
        for state in self._latest_first():
            if not state.has_any(photos):
                break
            stamp = state.stamp
        return stamp

    def steps_to_undo(self, stamp: str) -> int | None:
        """Return the steps that `undo` needs to take back the change that led to a stamp.

        That takes back the later changes too. So the result is None unless those cancel each other out, as learning a
        photo and forgetting it again do.
        """
        if stamp == self._manifest.stamp:
            return 1
        for steps, entry in enumerate(self._manifest.earlier, start=2):
            if self._read(entry).stamp == stamp:
                current = Model.stored(self._folder.read(), self._folder.path)
                return steps if _what_was_taught(self._model_in(entry)) == _what_was_taught(current) else None
        return None

    def count_final_removals(self) -> int:
        """Count the `forget` and `remove` changes that `undo` can no longer take back."""
        earlier = self._manifest.earlier
        oldest_stamp = self._read(earlier[-1]).stamp if earlier else self._manifest.stamp
        if oldest_stamp not in self._log.stamps:
            return 0  # the oldest state belongs to a model that this one has replaced
        undoable = self._log.stamps[::-1].index(oldest_stamp)
        final_changes = self._log.changes[::-1][undoable:]
        return sum(change.kind in ("forget", "remove") for change in final_changes)

    def _latest_first(self) -> Iterator[_Contents]:
        return map(self._read, self._manifest.earlier)

    def _read(self, kept: UndoEntry) -> _Contents:
        if kept.manifest not in self._contents:
            model = self._model_in(kept)
            photos = np.sort(model.learned_photos.keys[:, PHOTO])
            name_hashes = {hashed for row in model.classes.rows for hashed in row.name_hashes}
            self._contents[kept.manifest] = _Contents(model.state.manifest.stamp, photos, name_hashes)
        return self._contents[kept.manifest]

    def _model_in(self, kept: UndoEntry) -> Model:
        return Model.stored(self._folder.other_state(self._manifest, kept), self._folder.path)


def _what_was_taught(model: Model) -> object:
    """Return a value that is equal for two states if they have the same classes, and the same photos in those."""
    classes = {(row.name, row.looks_like, row.is_normal) for row in model.classes.rows}
    labels = {(photo, model.classes.by_id[class_id].name) for photo, class_id, _ in model.learned_photos.keys.tolist()}
    return classes, labels
