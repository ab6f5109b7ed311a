"""The one way to a stored model, for the command, the server and Python alike.

A `Repository` reads, locks, saves, undoes and redoes. It works on stored states, so it needs neither the backbone nor
the model's method. A `WorkingCopy` adds what one `Classifier` has done in memory since it read the model.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Self

from filelock import FileLock

from evergrow.errors import ModelError, SettingsError, counted
from evergrow.results import HistoryEntry
from evergrow.storage.change_descriptions import describe_history, describe_step
from evergrow.storage.folder_reader import MANIFEST
from evergrow.storage.model_folder import ModelFolder
from evergrow.storage.model_state import State, Summary
from evergrow.storage.schema import MAX_UNDO_STEPS, Manifest, digest
from evergrow.storage.snapshot import read_snapshot
from evergrow.utils.files import SNAPSHOT_SUFFIX, acquire_lock, cache_folder, is_exported, signature_of

MAX_UNDO_BYTES = 500 * 10**6
"""The limit on the weights of the earlier states that are kept in memory. The latest one is kept whatever its size."""


class Repository:
    """The place where a model is stored: a folder, or an exported file, which is read-only.

    Attributes:
        path: The folder or file, as the user named it.
        folder: The files themselves.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = ModelFolder(path)
        self.path = self.folder.path

    def holds_model(self) -> bool:
        """Return whether the path is a folder with a model in it."""
        return self.folder.holds_model()

    def require_model(self) -> None:
        """Raise ModelError unless the path is a folder with a model in it."""
        self.folder.manifest()

    def require_unused(self) -> None:
        """Raise ModelError unless a new model can be saved here."""
        self.folder.check_unused()

    def read(self) -> State:
        """Read the whole model from its folder or snapshot."""
        if self._is_snapshot():
            return read_snapshot(self.path)
        return self.folder.read()

    def read_summary(self) -> Summary:
        """Read the model's classes and log. From a folder, this skips the weights and the examples."""
        if self._is_snapshot():
            return read_snapshot(self.path)
        return self.folder.summary()

    def signature(self) -> object:
        """Return a value that changes with every commit, or None if there is no model. This costs one `stat`."""
        try:
            return signature_of(self.path if is_exported(self.path) else self.path / MANIFEST)
        except OSError:
            return None  # reading the model reports the cause

    def history(self) -> list[HistoryEntry]:
        """Return the model's last changes, the latest first."""
        return describe_history(self.folder.summaries())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Wait for all other writers, and keep them waiting until the block ends. Readers are never blocked.

        Raises:
            ModelError: The path cannot hold a model.
        """
        self.folder.check_destination()
        with ExitStack() as locks:
            if not self.holds_model():
                # The folder appears only with the first commit, so writers that create it queue on a lock in the cache.
                # If they do not share a cache, or cannot write to it, the commit refuses all but the first of them.
                with suppress(OSError):
                    lock_file = self.checkpoint_folder.with_suffix(".lock")
                    lock_file.parent.mkdir(parents=True, exist_ok=True)
                    lock = FileLock(lock_file, is_singleton=True)
                    locks.enter_context(acquire_lock(lock, f"creating {self.path}"))
            if self.holds_model():  # another writer may have created it during the wait
                locks.enter_context(self.folder.locked())
            yield

    def save(self, state: State, *, overwrite: bool = False, keep_undo: bool = True) -> None:
        """Commit a state, whole or not at all. `Classifier.save` describes the arguments."""
        self.folder.write(state, overwrite, keep_undo)

    def undo(
        self, steps: int = 1, expected_stamp: str | None = None, keep_redo: bool = True
    ) -> tuple[Manifest, Manifest]:
        """Take back the last changes.

        Args:
            steps: The number of changes.
            expected_stamp: Refuse unless the model has this stamp, so that nobody else's change is undone by mistake.
            keep_redo: Whether the folder keeps what was undone for `redo`. With False, that is erased.

        Returns:
            The manifests from before and after the undo.
        """
        self.require_model()
        with self.folder.locked():
            current = self._manifest_with_stamp(expected_stamp, "undone")
            _check_steps(steps, len(current.earlier), self.path)
            return current, self.folder.restore(steps, keep_redo)

    def redo(self, expected_stamp: str | None = None) -> tuple[Manifest, Manifest]:
        """Take back the last undo, however many changes that had. The argument and the result are as for `undo`."""
        self.require_model()
        with self.folder.locked():
            current = self._manifest_with_stamp(expected_stamp, "redone")
            if not current.undone:
                raise _nothing_to_redo(self.path)
            return current, self.folder.restore_undone()

    def last_undone(self) -> HistoryEntry | None:
        """Describe the changes that `redo` would bring back, if there are any."""
        current, *undone = self.folder.undone_summaries()
        return describe_step(None, current, undone[0]) if undone else None

    @property
    def checkpoint_folder(self) -> Path:
        """The folder for unfinished work. It is in the cache, so the model's folder is untouched until the commit."""
        return cache_folder() / "unfinished" / digest(os.fsencode(self.folder.real_path))[:32]

    def delete_checkpoints(self) -> None:
        shutil.rmtree(self.checkpoint_folder, ignore_errors=True)

    def _manifest_with_stamp(self, expected_stamp: str | None, verb: str) -> Manifest:
        current = self.folder.manifest()
        if expected_stamp and expected_stamp != current.stamp:
            raise ModelError(f"The model has changed meanwhile, so nothing was {verb}. Look at its history again.")
        return current

    def _is_snapshot(self) -> bool:
        return self.path.suffix.lower() == SNAPSHOT_SUFFIX and self.path.is_file()


@dataclass(frozen=True)
class WorkingCopy:
    """How a model in memory relates to its stored copies, and which earlier states it can go back to.

    Attributes:
        repository: Where the model was last read from or saved to.
        signature: The repository's signature at that moment.
        earlier: The states that the model has been in since it was created or read, the latest first.
        last_seen: For each folder that the model was read from or saved to, the stamp that the folder had then.
        undone: The stamps of the states that were undone in memory. Saving may replace these in a folder.
        later: For each undo since the last change, the latest first, the state from before it and that state's
            `earlier`.
    """

    repository: Repository | None = None
    signature: object = None
    earlier: tuple[State, ...] = ()
    last_seen: Mapping[Path, str] = field(default_factory=dict)
    undone: frozenset[str] = frozenset()
    later: tuple[tuple[State, tuple[State, ...]], ...] = ()

    def in_step_with(self, repository: Repository, signature: object, stamp: str) -> Self:
        """Record that the model was just read from this repository, or saved to it."""
        last_seen = {**self.last_seen, repository.folder.real_path: stamp}
        return replace(self, repository=repository, signature=signature, last_seen=last_seen)

    def is_behind(self) -> bool:
        """Return whether someone else has committed since. A model that was moved or deleted does not count."""
        if not self.repository:
            return False
        return self.repository.signature() not in (None, self.signature)

    def with_earlier(self, state: State) -> Self:
        """Keep the state from before a change, so that the change can be undone."""
        without_caches = replace(state)  # a copy of a dataclass leaves out the large values of its cached properties
        states = [without_caches, *self.earlier[: MAX_UNDO_STEPS - 1]]
        running_sizes = accumulate(len(kept.weights) for kept in states)
        fitting = sum(size <= MAX_UNDO_BYTES for size in running_sizes)
        return replace(self, earlier=tuple(states[: max(1, fitting)]), later=())

    def history(self, current: Summary) -> list[HistoryEntry]:
        """Return the model's last changes, the latest first."""
        return describe_history(self._states(current))

    def undo(self, current: State, steps: int) -> tuple[Self, State]:
        """Go back through the states in memory, and then through those in the folder. Nothing is written."""
        states = self._states(current)
        _check_steps(steps, len(states) - 1, "The model")
        restored = states[steps]
        if not isinstance(restored, State):
            assert self.repository
            restored = self.repository.folder.state_with_stamp(restored.manifest.stamp)
        undone = self.undone.union(current.log.stamps[len(restored.log.stamps) :])
        later = ((replace(current), self.earlier), *self.later)
        return replace(self, earlier=self.earlier[steps:], undone=undone, later=later), restored

    def redo(self, current: State) -> tuple[Self, State]:
        """Take back the last undo in memory, or else the last one in the folder. Nothing is written."""
        if self.later:
            restored, earlier = self.later[0]
            redone = replace(self, earlier=earlier, later=self.later[1:])
        else:
            restored = self._undone_in_folder(current.manifest.stamp)
            redone = self.with_earlier(current)
        return replace(redone, undone=self.undone.difference(restored.log.stamps)), restored

    def save(self, state: State, repository: Repository, overwrite: bool, keep_undo: bool) -> Self:
        """Commit a state. Raises ConflictError if that would lose or redo someone else's change."""
        folder = repository.folder
        with folder.locked(overwrite):
            folder.write(state, overwrite, keep_undo, self.last_seen.get(folder.real_path), self.undone)
            saved = self.in_step_with(repository, repository.signature(), state.manifest.stamp)
        return saved if keep_undo else replace(saved, earlier=(), later=())

    def _undone_in_folder(self, stamp: str) -> State:
        """Read the state that a redo in the folder would lead to, coming from the state with this stamp."""
        if self.repository and self.repository.holds_model():
            manifest = self.repository.folder.manifest()
            for before, after in pairwise([manifest.stamp, *(undo.stamp for undo in manifest.undone)]):
                if before == stamp:
                    return self.repository.folder.state_with_stamp(after)
        raise _nothing_to_redo("The model")

    def _states(self, current: Summary) -> list[Summary]:
        """Return the current state and its ancestors, the latest first."""
        states = [current, *self.earlier]
        if self.repository and self.repository.holds_model():
            ancestors = set(states[-1].log.stamps[:-1])
            states += [stored for stored in self.repository.folder.summaries() if stored.manifest.stamp in ancestors]
        return states[: MAX_UNDO_STEPS + 1]


def _nothing_to_redo(model_name: object) -> ModelError:
    return ModelError(f"{model_name} has had no undo since its last change, so there is nothing to redo.")


def _check_steps(steps: int, available: int, model_name: object) -> None:
    """Refuse to undo more changes than there are earlier states."""
    if not (isinstance(steps, int) and steps >= 1):
        raise SettingsError(f"The number of steps cannot be {steps!r}. Use a whole number from 1.")
    if not available:
        raise ModelError(f"{model_name} keeps no earlier state, so there is nothing to undo.")
    if steps > available:
        raise ModelError(f"{model_name} can go back {counted(available, 'step')}, and not {steps}.")
