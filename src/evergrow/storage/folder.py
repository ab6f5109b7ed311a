"""A model's folder: a manifest, and the files that it names: weights, a log, and those of earlier states.

A change writes new files beside the old, then replaces the manifest by one rename. Writers hold a lock; readers need
none, so a read-only model opens.

A first commit writes its manifest before its weights, under another name, and renames it last. So weights without a
manifest are either beside that file, and were never a model's, or are all that is left of a model.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from evergrow.errors import ModelError, SettingsError, counted, some
from evergrow.storage.manifest import MOST_UNDO_STEPS, Manifest, NewerFormatError, damaged
from evergrow.storage.records import KeptState, digest, weights_digest
from evergrow.storage.state import State, Summary
from evergrow.utils.files import (
    PARTIAL,
    acquired,
    is_exported,
    path_from,
    probe_writable,
    real_path,
    sync_folder,
    write_whole,
)

Read = TypeVar("Read")

MANIFEST = "manifest.json"
LOCK = ".lock"
MOST_JSON_BYTES, MOST_WEIGHT_BYTES = 10**8, 8 * 10**9
WEIGHT_FILE = re.compile(r"weights-[0-9a-f]{16}\.safetensors")
NAMED_FILE = re.compile(rf"{WEIGHT_FILE.pattern}|(log|state)-[0-9a-f]{{16}}\.json")
SCRATCH_FILE = re.compile(rf"\.weights-[0-9a-f]{{16}}\.first|\.[0-9a-f]{{32}}{re.escape(PARTIAL)}")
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
            if is_exported(self.path) and self.path.is_file():
                raise ModelError(
                    f"{self.path} is an exported file, which only the commands predict, evaluate, sort, serve and info "
                    "take. Name the model's folder."
                )
            cause = f"it has no {MANIFEST}" if self.path.exists() else "it does not exist"
            raise ModelError(f"{self.path} is not a model: {cause}. Check the path, or make one with `evergrow learn`.")
        with self._failing("read"):
            return Manifest.parse(_content(self.path / MANIFEST, MOST_JSON_BYTES), self.path / MANIFEST)

    def summary(self) -> Summary:
        return self._whole(self._summary)

    def read(self) -> State:
        return self._whole(self._state)

    def write(self, state: State, overwrite: bool = False, keep_undo: bool = True, seen: str | None = None) -> None:
        """Commit a state. `seen` is the stamp of the one that the writer last read from this folder or wrote to it."""
        with self.locked(overwrite), self._failing("written"):
            held = self._held(overwrite)
            if held and not overwrite:
                self._refuse_loss(held, state.log.stamps, seen)
            earlier, files = (held.earlier, held.migrated) if held and keep_undo else ([], {})
            if held and keep_undo and held.stamp != state.manifest.stamp:
                kept, content = held.kept()
                earlier, files = [kept, *earlier][:MOST_UNDO_STEPS], files | {kept.manifest: content}
            files = files | {state.manifest.log: state.log_content}
            new = state.manifest.model_copy(update={"earlier": earlier})
            manifest, weights = new.to_bytes(), self._weight_file(new)
            if is_first := not (self.holds_model() or weights.exists()):
                write_whole(_first_manifest(weights), manifest)
            write_whole(weights, state.weights)
            self._write_named(new, files)
            if is_first:
                _first_manifest(weights).replace(self.path / MANIFEST)
                sync_folder(self.path)
            else:
                write_whole(self.path / MANIFEST, manifest)

    def earlier(self) -> tuple[Summary, list[Summary]]:
        """Give the model and the states that `undo` can bring back, the latest first."""

        def read(manifest: Manifest) -> tuple[Summary, list[Summary]]:
            return self._summary(manifest), [self._summary(self._kept(manifest, kept)) for kept in manifest.earlier]

        return self._whole(read)

    def undo(self, steps: int = 1) -> tuple[Manifest, Manifest]:
        """Take back the last changes. Give the model that is given up, and the one that is restored."""
        if steps < 1:
            raise SettingsError(f"The number of steps cannot be {steps}. Use a whole number from 1.")
        self.manifest()
        with self.locked(), self._failing("written"):
            if not (held := self.manifest()).earlier:
                raise ModelError(f"{self.path} keeps no earlier state, so there is nothing to undo.")
            if steps > len(held.earlier):
                raise ModelError(f"{self.path} can go back {counted(len(held.earlier), 'step')}, and not {steps}.")
            restored = self._kept(held, held.earlier[steps - 1]).model_copy(update={"earlier": held.earlier[steps:]})
            self._state(restored)  # never give up a whole model for a damaged one
            self._write_named(restored, held.migrated)
            write_whole(self.path / MANIFEST, restored.to_bytes())
            return held, restored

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
                        f"{self.path} is not a model, and holds {some(others, 3)}. Name a new or empty folder."
                    )
                if not overwrite and (orphans := self._orphans()) and not self.holds_model():
                    raise ModelError(
                        f"{self.path} has a model's weights, {some([file.name for file in orphans], 2)}, "
                        f"and no {MANIFEST}. Restore that file from a copy, or name another folder."
                    )
            elif self.path.exists():
                raise ModelError(f"{self.path} is a file, and a model is a folder. Name a new or empty folder.")
            elif self.path.is_symlink():
                raise ModelError(f"{self.path} is a link that leads to no folder. Repair or remove it.")
            probe_writable(self.path)

    @contextmanager
    def locked(self, overwrite: bool = False) -> Iterator[None]:
        """Wait until no one else is changing the model. The system frees the lock of a process that dies."""
        self.check_destination(overwrite)
        with ExitStack() as held:
            with self._failing("written"):
                self.path.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.real_path / LOCK, is_singleton=True)  # so its holder can take it again
                held.enter_context(acquired(lock, f"changing {self.path}"))
            held.callback(self._sweep)
            yield

    def _whole(self, read: Callable[[Manifest], Read]) -> Read:
        """Read the files that the manifest names, and start again if a writer has committed meanwhile."""
        manifest = self.manifest()
        try:
            return read(manifest)
        except ModelError:
            if self.manifest() != manifest:
                return self._whole(read)
            raise

    def _summary(self, manifest: Manifest) -> Summary:
        return Summary(_alone(manifest), self._json(manifest, "log", manifest.log))

    def _state(self, manifest: Manifest) -> State:
        weights = self._verified(self._weight_file(manifest), manifest.weights, MOST_WEIGHT_BYTES, weights_digest)
        return State(_alone(manifest), self._json(manifest, "log", manifest.log), weights)

    def _kept(self, manifest: Manifest, kept: KeptState) -> Manifest:
        earlier = Manifest.parse(self._json(manifest, "state", kept.manifest), self._json_file("state", kept.manifest))
        return earlier.model_copy(update={"migrated": manifest.migrated})

    def _json(self, manifest: Manifest, kind: str, hash_: str) -> bytes:
        return manifest.migrated.get(hash_) or self._verified(self._json_file(kind, hash_), hash_, MOST_JSON_BYTES)

    def _verified(self, file: Path, expected: str, most: int, hashed: Callable[[bytes], str] = digest) -> bytes:
        with self._failing("read"):
            if not file.exists():
                raise damaged(self.path, f"{file.name} is missing")
            content = _content(file, most)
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

    def _write_named(self, manifest: Manifest, contents: Mapping[str, bytes]) -> None:
        """Write those of the JSON files that a manifest names whose contents are given, by hash."""
        for file, hash_ in self._json_files(manifest).items():
            if hash_ in contents:
                write_whole(file, contents[hash_])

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
        """Delete what a change, a failed write or a crash left. What cannot go now is tried again next time."""
        with suppress(OSError, ModelError):
            if not (held := self._held(overwrite=False)) and self._orphans():
                return
            kept = (
                {self._weight_file(held), *map(self._weight_file, held.earlier), *self._json_files(held)}
                if held
                else set()
            )
            for file in [*self._files(NAMED_FILE), *self._files(SCRATCH_FILE)]:  # the proof goes after the weights
                if file not in kept:
                    file.unlink(missing_ok=True)

    def _files(self, pattern: re.Pattern[str]) -> list[Path]:
        return sorted(file for file in self.path.iterdir() if pattern.fullmatch(file.name))

    def _weight_file(self, state: Manifest | KeptState) -> Path:
        return self.path / f"weights-{state.weights[:16]}.safetensors"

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


def _content(file: Path, most: int) -> bytes:
    """Read a plain file. A stranger's folder may link to a device, which would never end."""
    if not file.is_file() or file.stat().st_size > most:
        raise damaged(file, f"it is not a plain file of at most {most // 10**6:,} MB")
    return file.read_bytes()
