"""A model's folder: a manifest, and the files that it names: weights, examples, a log, and those of earlier states.

A change writes new files beside the old, then replaces the manifest by one rename. Writers hold a lock; readers need
none, so a read-only model opens.

A first commit writes its manifest before its weights, under another name, and renames it last. So weights without a
manifest are either beside that file, and were never a model's, or are all that is left of a model.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from evergrow.errors import ModelError, as_option, first_few
from evergrow.storage.examples import Chunk
from evergrow.storage.manifest import MOST_UNDO_STEPS, Manifest, NewerFormatError
from evergrow.storage.records import KeptState, damaged, digest, weights_digest
from evergrow.storage.state import State, Summary
from evergrow.utils.files import (
    PARTIAL_FILE,
    SNAPSHOT_SUFFIX,
    acquire_lock,
    is_exported,
    path_from,
    probe_writable,
    real_path,
    retry_while_busy,
    signature_of,
    sync_folder,
    write_atomically,
)
from evergrow.utils.reporting import warn

Read = TypeVar("Read")

MANIFEST = "manifest.json"
LOCK = ".lock"
MOST_JSON_BYTES, MOST_WEIGHT_BYTES = 10**8, 8 * 10**9
WEIGHT_FILE = re.compile(r"weights-[0-9a-f]{16}\.safetensors")
NAMED_FILE = re.compile(rf"{WEIGHT_FILE.pattern}|examples-[0-9a-f]{{16}}\.safetensors|(log|state)-[0-9a-f]{{16}}\.json")
SCRATCH_FILE = re.compile(rf"\.weights-[0-9a-f]{{16}}\.first|{PARTIAL_FILE.pattern}")
STALE_REMEDY = "Load it again, save to another folder, or pass overwrite=True."


class ConflictError(ModelError):
    """A folder has moved on since a model was read from it."""


class ModelFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path_from("The model's path", path)
        if not os.fspath(path):
            raise ModelError("The model's path is empty. Name a folder.")
        self.real_path = real_path(self.path)

    def holds_model(self) -> bool:
        with self._failing("read"):
            return (self.path / MANIFEST).exists()

    def manifest(self) -> Manifest:
        if not self.holds_model():
            self._refuse_exported()
            cause = f"it has no {MANIFEST}" if self.path.exists() else "it does not exist"
            raise ModelError(f"{self.path} is not a model: {cause}. Check the path, or make one with `evergrow learn`.")
        with self._failing("read"):
            return Manifest.parse(
                retry_while_busy(_plain(self.path / MANIFEST, MOST_JSON_BYTES).read_bytes), self.path / MANIFEST
            )

    def summary(self) -> Summary:
        return self._whole(self._summary)

    def read(self) -> State:
        return self._whole(self._state)

    def summaries(self) -> list[Summary]:
        """Give the model, and then the states that `undo` can bring back, the latest first."""
        return self._whole(lambda held: list(map(self._summary, self._manifests(held))))

    def earlier_state(self, manifest: Manifest, kept: KeptState) -> State:
        """Read one of a manifest's earlier states. Raises ModelError if a later change has dropped it."""
        return self._state(self._kept(manifest, kept))

    def state_stamped(self, stamp: str) -> State:
        """Give one of those that `summaries` lists."""

        def read(held: Manifest) -> State:
            if not (found := next((each for each in self._manifests(held) if each.stamp == stamp), None)):
                raise ConflictError(f"{self.path} has changed meanwhile, and no longer keeps that state.")
            return self._state(found)

        return self._whole(read)

    def write(
        self,
        state: State,
        overwrite: bool = False,
        keep_undo: bool = True,
        seen: str | None = None,
        undone: Collection[str] = (),
    ) -> None:
        """Commit a state.

        `seen` is the stamp of the one that the writer last read from this folder or wrote to it, and `undone` are those
        of the states that it has taken back.
        """
        with self.locked(overwrite), self._failing("written"):
            held, stamps = self._held(overwrite), state.log.stamps
            is_undo = held is not None and held.stamp in undone and held.stamp not in stamps
            if held and not (overwrite or is_undo):
                self._refuse_loss(held, stamps, seen)
            steps = 0
            if held and is_undo:
                ancestors = (at for at, each in enumerate(self._manifests(held)) if each.stamp in stamps)
                keep_undo = (steps := next(ancestors, 0)) > 0 and keep_undo
            self._commit(state, held if keep_undo else None, steps, set() if overwrite or not held else held.chunks)
            if not keep_undo:
                self._erase()

    def restore(self, steps: int) -> Manifest:
        """Commit the earlier state that lies this many changes back, and return its manifest."""
        with self.locked(), self._failing("written"):
            held = self.manifest()
            restored = self._state(self._kept(held, held.earlier[steps - 1]))  # a damaged one is never taken
            self._commit(restored, held, steps, restored.manifest.chunks)
            return restored.manifest

    def check_destination(self, overwrite: bool = False) -> None:
        """Refuse a place that holds something other than a model, or that cannot be written.

        With `overwrite`, what is left of a damaged model is no hindrance.
        """
        with self._failing("written"):
            if self.holds_model():
                self._held(overwrite)
            elif self.path.is_dir():
                names = sorted(entry.name for entry in self.path.iterdir() if not entry.name.startswith("."))
                # Another process may be making its first commit here.
                if others := [name for name in names if name != MANIFEST and not NAMED_FILE.fullmatch(name)]:
                    raise ModelError(
                        f"{self.path} is not a model, and holds {first_few(others, 3)}. Name a new or empty folder."
                    )
                if not overwrite and (orphans := self._orphans()) and not self.holds_model():
                    raise ModelError(
                        f"{self.path} has a model's weights, {first_few([file.name for file in orphans], 2)}, "
                        f"and no {MANIFEST}. Restore that file from a copy, or name another folder."
                    )
            elif self.path.exists():
                self._refuse_exported()
                raise ModelError(f"{self.path} is a file, and a model is a folder. Name a new or empty folder.")
            elif self.path.is_symlink():
                raise ModelError(f"{self.path} is a link that leads to no folder. Repair or remove it.")
            probe_writable(self.path)

    def check_unused(self) -> None:
        """Refuse a place that cannot take a new model."""
        self.check_destination()
        if self.holds_model():
            raise ModelError(f"{self.path} holds a model already. Give {as_option('out')} a new folder.")

    @contextmanager
    def locked(self, overwrite: bool = False) -> Iterator[None]:
        """Wait until no one else is changing the model. The system frees the lock of a process that dies."""
        self.check_destination(overwrite)
        with ExitStack() as held:
            with self._failing("written"):
                self.path.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.real_path / LOCK, is_singleton=True)  # so its holder can take it again
                held.enter_context(acquire_lock(lock, f"changing {self.path}"))
            try:
                yield
            finally:
                with suppress(OSError, ModelError):  # what cannot go now is tried again next time
                    self._sweep()

    def _commit(self, state: State, held: Manifest | None, steps: int, chunks_there: Collection[str]) -> None:
        """The state follows the one that lies so many steps before `held`. That and those before it stay for undo."""
        earlier: Sequence[KeptState] = []
        before: Manifest | None
        files = {state.manifest.log: state.log_content}
        if held:
            before, earlier = self._kept(held, held.earlier[steps - 1]) if steps else held, held.earlier[steps:]
            if before.stamp == state.manifest.stamp:
                before, earlier = self._kept(held, earlier[0]) if earlier else None, earlier[1:]
            if before:
                kept, content = before.kept()
                kept = kept.model_copy(update={"examples": sorted(before.chunks - state.manifest.chunks)})
                earlier, files = [kept, *earlier], held.unwritten | {kept.manifest: content} | files
        new = state.manifest.model_copy(update={"earlier": earlier[:MOST_UNDO_STEPS]})
        manifest, weights = new.to_bytes(), self._weight_file(new)
        if is_first := not (self.holds_model() or weights.exists()):
            write_atomically(_first_manifest(weights), manifest)
        write_atomically(weights, state.weights)
        for chunk in state.chunks:
            if chunk.record.whole not in chunks_there:
                write_atomically(self._chunk_file(chunk.record.whole), chunk.content())
        for file, hash_ in self._json_files(new).items():
            if hash_ in files:
                write_atomically(file, files[hash_])
        if is_first:
            retry_while_busy(lambda: _first_manifest(weights).replace(self.path / MANIFEST))
            sync_folder(self.path)
        else:
            write_atomically(self.path / MANIFEST, manifest)

    def _refuse_exported(self) -> None:
        if is_exported(self.path) and self.path.is_file():
            remedy = ", or unpack this one" * (self.path.suffix.lower() == SNAPSHOT_SUFFIX)
            raise ModelError(
                f"{self.path} is an exported file, so it has no history and cannot be changed. "
                f"Name a model's folder{remedy}."
            )

    def _manifests(self, held: Manifest) -> Iterator[Manifest]:
        yield held
        yield from (self._kept(held, kept) for kept in held.earlier)

    def _whole(self, read: Callable[[Manifest], Read]) -> Read:
        """Read the files that the manifest names, and start again if a writer has committed meanwhile."""
        signature, manifest = self._signature(), self.manifest()
        try:
            return read(manifest)
        except ModelError:  # two commits can lead back to the same manifest, but not to the same file
            if self.manifest() != manifest or self._signature() != signature:
                return self._whole(read)
            raise

    def _signature(self) -> object:
        """`manifest` says why it cannot be read, if it cannot."""
        with suppress(OSError):
            return signature_of(self.path / MANIFEST)
        return None

    def _summary(self, manifest: Manifest) -> Summary:
        return Summary(_alone(manifest), self._json(manifest, "log", manifest.log))

    def _state(self, manifest: Manifest) -> State:
        weights = self._verified(self._weight_file(manifest), manifest.weights, MOST_WEIGHT_BYTES, weights_digest)
        with self._failing("read"):
            chunks = [Chunk.open(chunk, _plain(self._chunk_file(chunk.whole))) for chunk in manifest.examples]
        return State(_alone(manifest), self._json(manifest, "log", manifest.log), weights, tuple(chunks))

    def _kept(self, manifest: Manifest, kept: KeptState) -> Manifest:
        earlier = Manifest.parse(self._json(manifest, "state", kept.manifest), self._json_file("state", kept.manifest))
        return earlier.model_copy(update={"unwritten": manifest.unwritten})

    def _json(self, manifest: Manifest, kind: str, hash_: str) -> bytes:
        return manifest.unwritten.get(hash_) or self._verified(self._json_file(kind, hash_), hash_, MOST_JSON_BYTES)

    def _verified(self, file: Path, expected: str, most: int, hashed: Callable[[bytes], str] = digest) -> bytes:
        with self._failing("read"):
            content = retry_while_busy(_plain(file, most).read_bytes)
        if hashed(content) != expected:
            raise damaged(file, "it is not the file that the manifest names")
        return content

    def _refuse_loss(self, held: Manifest, stamps: list[str], seen: str | None) -> None:
        if held.stamp not in stamps:
            raise ConflictError(
                f"{self.path} holds tasks or changes that this model lacks, and saving would lose them. {STALE_REMEDY}"
            )
        if seen != held.stamp and seen in stamps[stamps.index(held.stamp) :]:
            raise ConflictError(
                f"A change that this model has was undone in {self.path}, and saving would bring it back. "
                f"{STALE_REMEDY}"
            )

    def _held(self, overwrite: bool) -> Manifest | None:
        """Give None for no model, and with `overwrite` for a damaged one. Only weights show that it was ours."""
        try:
            return self.manifest() if self.holds_model() else None
        except NewerFormatError:
            raise
        except ModelError:
            if overwrite and self._files(WEIGHT_FILE):
                return None
            raise

    def _orphans(self) -> list[Path]:
        """List the weight files that are not provably an unfinished first commit's, where there is no manifest."""
        return [file for file in self._files(WEIGHT_FILE) if not _first_manifest(file).exists() and file.exists()]

    def _sweep(self) -> None:
        """Delete what a change, a failed write or a crash left."""
        if not (held := self._held(overwrite=False)) and self._orphans():
            return
        kept: set[Path] = set()
        if held:
            chunks = held.chunks.union(*(state.examples for state in held.earlier))
            kept = {self._weight_file(held), *map(self._weight_file, held.earlier), *self._json_files(held)}
            kept.update(map(self._chunk_file, chunks))
        for file in [*self._files(NAMED_FILE), *self._files(SCRATCH_FILE)]:  # the proof goes after the weights
            if file not in kept:
                file.unlink(missing_ok=True)

    def _erase(self) -> None:
        try:
            self._sweep()
        except OSError as error:
            warn(
                "The change is saved, but %s of an earlier state cannot be deleted: %s. The next change tries again.",
                *(error.filename, error.strerror),
            )

    def _files(self, pattern: re.Pattern[str]) -> list[Path]:
        return sorted(file for file in self.path.iterdir() if pattern.fullmatch(file.name))

    def _weight_file(self, state: Manifest | KeptState) -> Path:
        return self.path / f"weights-{state.weights[:16]}.safetensors"

    def _chunk_file(self, hash_: str) -> Path:
        return self.path / f"examples-{hash_[:16]}.safetensors"

    def _json_file(self, kind: str, hash_: str) -> Path:
        return self.path / f"{kind}-{hash_[:16]}.json"

    def _json_files(self, manifest: Manifest) -> dict[Path, str]:
        logs = [manifest.log, *(kept.log for kept in manifest.earlier)]
        named = [("log", log) for log in logs] + [("state", kept.manifest) for kept in manifest.earlier]
        return {self._json_file(kind, hash_): hash_ for kind, hash_ in named}

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise ModelError(f"{self.path} cannot be {verb}: {cause}. Put that right, and try again.") from error


def _alone(manifest: Manifest) -> Manifest:
    return manifest.model_copy(update={"earlier": []})


def _first_manifest(weight_file: Path) -> Path:
    return weight_file.with_name(f".{weight_file.stem}.first")


def _plain(file: Path, most: int = MOST_WEIGHT_BYTES) -> Path:
    """Refuse all but a plain file. A stranger's folder may link to a device, which would never end."""
    if not file.exists():
        raise damaged(file.parent, f"{file.name} is missing")
    if not file.is_file() or file.stat().st_size > most:
        raise damaged(file, f"it is not a plain file of at most {most // 10**6:,} MB")
    return file
