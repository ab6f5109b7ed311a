"""What the earlier states of a model hold. These are the states that `undo` can bring back."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evergrow.heads.arrays import Indices
from evergrow.model.model import Model
from evergrow.storage.examples import PHOTO
from evergrow.storage.folder import ModelFolder
from evergrow.storage.manifest import Manifest
from evergrow.storage.records import KeptState, name_hash


class EarlierState(NamedTuple):
    stamp: str
    photos: Indices
    """The sorted hashes of its photos."""
    name_hashes: set[str]
    """The hashes of its classes' names, and of their former names."""

    def has(self, photo: int) -> bool:
        position = self.photos.searchsorted(photo)
        return bool(position < len(self.photos) and self.photos[position] == photo)


class Past:
    """A state is read only when a question needs it, and then only once."""

    def __init__(self, folder: ModelFolder) -> None:
        self._folder = folder
        self._manifest: Manifest | None = None
        self._states: dict[str, EarlierState] = {}

    def advance_to(self, stamp: str | None) -> bool:
        """Take up the folder's list of earlier states. Return False if its model no longer has this stamp."""
        manifest = self._folder.manifest() if stamp else None
        if manifest and manifest.stamp != stamp:
            return False
        kept = {state.manifest for state in manifest.earlier} if manifest else set()
        self._manifest = manifest
        self._states = {key: state for key, state in self._states.items() if key in kept}
        return True

    def has_photo(self, photo: int) -> bool:
        return any(state.has(photo) for state in self._latest_first())

    def has_class(self, name: str) -> bool:
        return any(name_hash(name) in state.name_hashes for state in self._latest_first())

    def learned_at(self, photo: int) -> str:
        """Return the stamp since which the model has had this photo, as far back as `undo` reaches."""
        assert self._manifest
        stamp = self._manifest.stamp
        for state in self._latest_first():
            if not state.has(photo):
                break
            stamp = state.stamp
        return stamp

    def final_removals(self, model: Model) -> int:
        """Count the model's `forget` and `remove` changes that `undo` can no longer take back."""
        assert self._manifest
        log, earlier = model.state.log, self._manifest.earlier
        oldest = self._read(earlier[-1]).stamp if earlier else model.stamp
        undoable = log.stamps[::-1].index(oldest) if oldest in log.stamps else len(log.changes)
        final_changes = log.changes[::-1][undoable:]
        return sum(change.kind in ("forget", "remove") for change in final_changes)

    def _latest_first(self) -> Iterator[EarlierState]:
        return map(self._read, self._manifest.earlier if self._manifest else ())

    def _read(self, kept: KeptState) -> EarlierState:
        if kept.manifest not in self._states:
            assert self._manifest
            model = Model.stored(self._folder.earlier_state(self._manifest, kept), self._folder.path)
            photos = np.sort(model.register.keys[:, PHOTO])
            name_hashes = {each for row in model.classes.rows for each in row.labels}
            self._states[kept.manifest] = EarlierState(model.state.manifest.stamp, photos, name_hashes)
        return self._states[kept.manifest]
