"""Changing a model's folder atomically. `folder_reader` has the reading half.

A commit has four steps:

1. Take the folder's lock.
2. Write the new files beside the old ones. They are named after their hashes, so none replaces different content.
3. Replace the manifest by one rename. A crash before this leaves the old model, and a crash after it the new one.
4. Delete the files that the new manifest does not name, and release the lock.

Weights without a manifest need care. They may be left from a first commit that crashed, or they may be all that remains
of a real model, which must not be deleted. To tell the two apart, a first commit starts by writing its manifest under a
pending name, and renames it last. Weights without a manifest are deleted only if their pending manifest is there.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from evergrow.errors import ModelError, as_option, first_few
from evergrow.storage.folder_reader import HASH_NAMED_FILE, MANIFEST, WEIGHT_FILE, ConflictError, FolderReader
from evergrow.storage.migrations import NewerFormatError
from evergrow.storage.model_state import State
from evergrow.storage.schema import MAX_UNDO_STEPS, Manifest, RedoEntry, UndoEntry
from evergrow.utils.files import (
    PARTIAL_FILE,
    acquire_lock,
    probe_writable,
    retry_while_busy,
    sync_folder,
    write_atomically,
)
from evergrow.utils.reporting import warn

LOCK_FILE = ".lock"
SCRATCH_FILE = re.compile(rf"\.weights-[0-9a-f]{{16}}\.first|{PARTIAL_FILE.pattern}")
"""Matches a pending manifest, and a file that is still being written."""


class _KeptStates(NamedTuple):
    """The fields `earlier` and `undone` of a new manifest, and the content of the JSON files to write, by hash."""

    earlier: list[UndoEntry]
    undone: list[RedoEntry]
    json_contents: Mapping[str, bytes]


class ModelFolder(FolderReader):
    """A folder that contains a model, or is going to."""

    def write(
        self,
        state: State,
        overwrite: bool = False,
        keep_undo: bool = True,
        last_seen: str | None = None,
        undone: Collection[str] = (),
    ) -> None:
        """Commit a state.

        Args:
            overwrite, keep_undo: As for `Classifier.save`.
            last_seen: The folder's stamp when the caller last read from it or wrote to it.
            undone: The stamps of the states that the caller has undone in memory. The commit may drop these.

        Raises:
            ConflictError: The commit would lose someone else's change, or bring back one that they have undone.
        """
        with self.locked(overwrite), self._explaining_os_errors("written"):
            current = self._existing_manifest(overwrite)
            stamps = state.log.stamps
            steps_back = 0
            if current and current.stamp in undone and current.stamp not in stamps:
                # The new state branches off from an earlier one. If the folder no longer has that, undo ends here.
                steps_back = self._steps_to_ancestor(current, stamps)
                keep_undo = keep_undo and steps_back > 0
            elif current and not overwrite:
                self._refuse_conflict(current, stamps, last_seen)

            # `overwrite` is also how a damaged folder is repaired, so it does not rely on the chunks that are there.
            stored_chunks = current.chunk_hashes if current and not overwrite else set()
            if keep_undo:
                self._commit(state, current, steps_back, stored_chunks)
            else:
                self._commit(state, None, 0, stored_chunks)
                self._erase_earlier_states()

    def restore(self, steps: int, keep_redo: bool = True) -> Manifest:
        """Commit the earlier state that lies this many changes back, and return its manifest.

        Without `keep_redo`, the later states are erased, and so are those that earlier undos have left.
        """
        with self.locked(), self._explaining_os_errors("written"):
            current = self.manifest()
            restored = self.other_state(current, current.earlier[steps - 1])  # this fails if the state is damaged
            self._commit(restored, current, steps, restored.manifest.chunk_hashes, keep_redo)
            if not keep_redo:
                self._erase_earlier_states()
            return restored.manifest

    def restore_undone(self) -> Manifest:
        """Commit the state from before the last undo, and return its manifest."""
        with self.locked(), self._explaining_os_errors("written"):
            current = self.manifest()
            restored = self.other_state(current, current.undone[0].state)
            self._commit(restored, current, 0, restored.manifest.chunk_hashes)
            return restored.manifest

    @contextmanager
    def locked(self, overwrite: bool = False) -> Iterator[None]:
        """Wait until nobody else is changing the model, and keep other writers out until the block ends.

        The folder is created if necessary, and its unused files are deleted at the end of the block.
        The holder of the lock can take it again. If a process dies, the operating system releases its lock.
        """
        self.check_destination(overwrite)
        with ExitStack() as stack:
            with self._explaining_os_errors("written"):
                self.path.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.real_path / LOCK_FILE, is_singleton=True)
                stack.enter_context(acquire_lock(lock, f"changing {self.path}"))
            try:
                yield
            finally:
                with suppress(OSError, ModelError):  # the next change tries again
                    self._delete_unused_files()

    def check_destination(self, overwrite: bool = False) -> None:
        """Raise ModelError if the path has something other than a model, or cannot be written.

        With `overwrite`, the remains of a damaged model are accepted too.
        """
        with self._explaining_os_errors("written"):
            if self.holds_model():
                self._existing_manifest(overwrite)
            elif self.path.is_dir():
                self._check_folder_without_manifest(overwrite)
            elif self.path.exists():
                self._refuse_exported_file()
                raise ModelError(f"{self.path} is a file, and a model is a folder. Name a new or empty folder.")
            elif self.path.is_symlink():
                raise ModelError(f"{self.path} is a link that leads to no folder. Repair or remove it.")
            probe_writable(self.path)

    def check_unused(self) -> None:
        """Raise ModelError unless a new model can be saved here."""
        self.check_destination()
        if self.holds_model():
            raise ModelError(f"{self.path} holds a model already. Pass a new folder to {as_option('out')}.")

    # Checks before a commit

    def _existing_manifest(self, overwrite: bool) -> Manifest | None:
        """Return the current manifest, or None if there is no model. With `overwrite`, a damaged one gives None too."""
        try:
            return self.manifest() if self.holds_model() else None
        except NewerFormatError:
            raise
        except ModelError:
            # Other programs have a manifest.json too. Only a weight file shows that this one was evergrow's.
            if overwrite and self._files_matching(WEIGHT_FILE):
                return None
            raise

    def _check_folder_without_manifest(self, overwrite: bool) -> None:
        """No lock is held yet, so another process may be making its first commit here, or may just have finished it."""
        names = sorted(file.name for file in self.path.iterdir() if not file.name.startswith("."))
        foreign_names = [name for name in names if name != MANIFEST and not HASH_NAMED_FILE.fullmatch(name)]
        if foreign_names:
            raise ModelError(
                f"{self.path} is not a model, and holds {first_few(foreign_names, 3)}. Name a new or empty folder."
            )
        if overwrite:
            return
        orphan_names = [file.name for file in self._orphaned_weights()]
        if orphan_names and not self.holds_model():
            raise ModelError(
                f"{self.path} has a model's weights, {first_few(orphan_names, 2)}, and no {MANIFEST}. "
                "Restore that file from a copy, or name another folder."
            )

    def _refuse_conflict(self, current: Manifest, stamps: list[str], last_seen: str | None) -> None:
        """`stamps` is the history of the state that is to be committed, the oldest first."""
        remedy = "Load it again, save to another folder, or pass overwrite=True."
        if current.stamp not in stamps:
            raise ConflictError(
                f"{self.path} holds tasks or changes that this model lacks, and saving would lose them. {remedy}"
            )
        stamps_since_current = stamps[stamps.index(current.stamp) :]
        folder_went_back = last_seen != current.stamp and last_seen in stamps_since_current
        if folder_went_back:
            raise ConflictError(
                f"A change that this model has was undone in {self.path}, and saving would bring it back. {remedy}"
            )

    def _steps_to_ancestor(self, current: Manifest, stamps: Collection[str]) -> int:
        """Return the number of undo steps to the latest stored state that has one of these stamps, or 0 if none has."""
        for steps, manifest in enumerate(self._all_manifests(current)):
            if manifest.stamp in stamps:
                return steps
        return 0

    # The commit

    def _commit(
        self,
        state: State,
        current: Manifest | None,
        steps_back: int,
        stored_chunks: Collection[str],
        keep_redo: bool = True,
    ) -> None:
        """Write a state's files, and then its manifest. The caller holds the lock.

        Args:
            current: The folder's manifest, or None to keep nothing for undo.
            steps_back: The number of stored states to drop, starting with the current one.
            stored_chunks: The hashes of the chunks that need not be written again.
            keep_redo: Whether to keep the dropped states, and those that are undone already.
        """
        kept = self._states_to_keep(state.manifest, current, steps_back) if current else _KeptStates([], [], {})
        json_contents = {**kept.json_contents, state.manifest.log: state.log_content}
        undone = kept.undone if keep_redo else []
        manifest = state.manifest.model_copy(update={"earlier": kept.earlier, "undone": undone})

        weight_file = self._weight_file(manifest.weights)
        # Weights that are already there may be a real model's, so they must not be marked as a first commit's.
        is_first_commit = not self.holds_model() and not weight_file.exists()
        if is_first_commit:
            pending_manifest = _pending_manifest(weight_file)
            write_atomically(pending_manifest, manifest.to_bytes())
            self._write_data_files(state, manifest, json_contents, stored_chunks)
            retry_while_busy(lambda: pending_manifest.replace(self.path / MANIFEST))
            sync_folder(self.path)
        else:
            self._write_data_files(state, manifest, json_contents, stored_chunks)
            write_atomically(self.path / MANIFEST, manifest.to_bytes())

    def _states_to_keep(self, new: Manifest, current: Manifest, steps_back: int) -> _KeptStates:
        """Work out what undo and redo can bring back after a commit. A new change ends the chance to redo."""
        json_contents = dict(current.unwritten)

        def entry_for(manifest: Manifest) -> UndoEntry:
            entry, content = manifest.to_undo_entry(successor=new)
            json_contents[entry.manifest] = content
            return entry

        earlier = current.earlier[steps_back:]
        undone = current.undone
        undone_stamps = [undo.stamp for undo in undone]
        previous = self._other_manifest(current, current.earlier[steps_back - 1]) if steps_back else current
        if previous.stamp == new.stamp:  # the state is being saved again, or restored by an undo
            if steps_back:
                undo = RedoEntry(stamp=current.stamp, state=entry_for(current), earlier=current.earlier[:steps_back])
                undone = [undo, *undone]
        elif new.stamp in undone_stamps and not steps_back:
            redo_count = undone_stamps.index(new.stamp) + 1
            earlier = [entry for undo in reversed(undone[:redo_count]) for entry in undo.earlier] + earlier
            undone = undone[redo_count:]
        else:
            return _KeptStates([entry_for(previous), *earlier][:MAX_UNDO_STEPS], [], json_contents)

        # The new state replaces a stored copy that may have had other files, so its neighbours' entries are renewed.
        if earlier:
            earlier = [entry_for(self._other_manifest(current, earlier[0])), *earlier[1:]]
        if undone and not steps_back:
            state = entry_for(self._other_manifest(current, undone[0].state))
            undone = [undone[0].model_copy(update={"state": state}), *undone[1:]]
        return _KeptStates(earlier, undone, json_contents)

    def _write_data_files(
        self, state: State, manifest: Manifest, json_contents: Mapping[str, bytes], stored_chunks: Collection[str]
    ) -> None:
        write_atomically(self._weight_file(manifest.weights), state.weights)
        for chunk in (*state.chunks, *state.scenes):
            if chunk.record.whole not in stored_chunks:
                write_atomically(self._chunk_file(chunk.record.whole), chunk.to_bytes())
        for file, content_hash in self._json_files(manifest).items():
            if content_hash in json_contents:
                write_atomically(file, json_contents[content_hash])

    # Cleaning up

    def _delete_unused_files(self) -> None:
        """Delete the files of dropped states, and anything that a failed write or a crash has left."""
        manifest = self._existing_manifest(overwrite=False)
        if not manifest and self._orphaned_weights():
            return
        used = self._files_in_use(manifest) if manifest else set()
        # A pending manifest goes last. If it went first, a crash here would leave its weights looking like a model's.
        for file in [*self._files_matching(HASH_NAMED_FILE), *self._files_matching(SCRATCH_FILE)]:
            if file not in used:
                file.unlink(missing_ok=True)

    def _erase_earlier_states(self) -> None:
        """Delete unused files now. The user has asked for them to be gone, so a failure is worth a warning."""
        try:
            self._delete_unused_files()
        except OSError as error:
            warn(
                "The change is saved, but %s of an earlier state cannot be deleted: %s. The next change tries again.",
                error.filename,
                error.strerror,
            )

    def _orphaned_weights(self) -> list[Path]:
        """In a folder without a manifest, list the weight files that may be all that remains of a model."""
        orphans = []
        for file in self._files_matching(WEIGHT_FILE):
            # Another process may have deleted both files since the folder was listed, so the weights are checked last.
            if not _pending_manifest(file).exists() and file.exists():
                orphans.append(file)
        return orphans

    def _files_in_use(self, manifest: Manifest) -> set[Path]:
        """Return the hash-named files of the current state, and of those that undo or redo can bring back."""
        files = {self._weight_file(manifest.weights), *self._json_files(manifest)}
        files.update(map(self._chunk_file, manifest.chunk_hashes))
        for entry in manifest.other_states:
            files.add(self._weight_file(entry.weights))
            files.update(map(self._chunk_file, entry.examples))
        return files

    def _json_files(self, manifest: Manifest) -> dict[Path, str]:
        """Return the logs and the other manifests that a manifest names, each with its hash."""
        files = {self._json_file("log", manifest.log): manifest.log}
        for entry in manifest.other_states:
            files[self._json_file("log", entry.log)] = entry.log
            files[self._json_file("state", entry.manifest)] = entry.manifest
        return files

    def _files_matching(self, pattern: re.Pattern[str]) -> list[Path]:
        return sorted(file for file in self.path.iterdir() if pattern.fullmatch(file.name))


def _pending_manifest(weight_file: Path) -> Path:
    return weight_file.with_name(f".{weight_file.stem}.first")
