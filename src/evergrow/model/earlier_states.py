"""Which photos and classes are in the earlier states of a stored model. These are the states that `undo` can restore.

A server asks this before it deletes a photo or a name: whatever `undo` can still bring back must be kept.
"""

from collections.abc import Iterator, Mapping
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

    def has_photo(self, photo: int) -> bool:
        position = self.photos.searchsorted(photo)
        return bool(position < len(self.photos) and self.photos[position] == photo)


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
        kept = {state.manifest for state in manifest.earlier}
        self._contents: dict[str, _Contents] = {key: already_read[key] for key in kept & already_read.keys()}

    def have_photo(self, photo: int) -> bool:
        return any(state.has_photo(photo) for state in self._latest_first())

    def have_class(self, name: str) -> bool:
        return any(name_hash(name) in state.name_hashes for state in self._latest_first())

    def learned_at(self, photo: int) -> str:
        """Return the stamp since which the model has had one of its photos, as far back as `undo` reaches."""
        stamp = self._manifest.stamp
        for state in self._latest_first():
            if not state.has_photo(photo):
                break
            stamp = state.stamp
        return stamp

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
            model = Model.stored(self._folder.other_state(self._manifest, kept), self._folder.path)
            photos = np.sort(model.learned_photos.keys[:, PHOTO])
            name_hashes = {hashed for row in model.classes.rows for hashed in row.name_hashes}
            self._contents[kept.manifest] = _Contents(model.state.manifest.stamp, photos, name_hashes)
        return self._contents[kept.manifest]
