"""A model's folder: a manifest, and the weight files that it names.

A change writes new weights beside the old, then replaces the manifest by one rename. Writers hold a lock; readers
need none, so a read-only model opens.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from evergrow.errors import ModelError, some
from evergrow.files import PARTIAL, acquired, probe_writable, write_whole
from evergrow.storage.manifest import Manifest, damaged, digest

MANIFEST = "manifest.json"
LOCK = ".lock"
MOST_MANIFEST_BYTES, MOST_WEIGHT_BYTES = 10**8, 8 * 10**9
OWN_FILE = re.compile(rf"weights-[0-9a-f]{{16}}\.safetensors|\.[0-9a-f]{{32}}{re.escape(PARTIAL)}")


class ModelFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise ModelError("The model's path is empty. Name a folder.")
        self.path = Path(path).expanduser()

    def holds_model(self) -> bool:
        with self._failing("read"):
            return (self.path / MANIFEST).exists()

    def manifest(self) -> Manifest:
        if not self.holds_model():
            cause = f"it has no {MANIFEST}" if self.path.exists() else "it does not exist"
            raise ModelError(f"{self.path} is not a model: {cause}. Check the path, or make one with `evergrow learn`.")
        with self._failing("read"):
            return Manifest.parse(_content(self.path / MANIFEST, MOST_MANIFEST_BYTES), self.path / MANIFEST)

    def read(self) -> tuple[Manifest, bytes]:
        manifest = self.manifest()
        try:
            return manifest, self._weights(manifest)
        except ModelError:
            if self.manifest() != manifest:  # a writer committed between the two reads
                return self.read()
            raise

    def write(self, manifest: Manifest, weights: bytes, overwrite: bool = False, keep_undo: bool = True) -> None:
        with self.locked(), self._failing("written"):
            held = self.manifest() if self.holds_model() else None
            if held and not manifest.continues(held) and not overwrite:
                raise ModelError(
                    f"{self.path} holds tasks or changes that this model lacks, and saving would lose them. "
                    "Load it again, save to another folder, or pass overwrite=True."
                )
            previous = None
            if held and keep_undo:
                unchanged = held.history == manifest.history
                previous = held.previous if unchanged else held.model_copy(update={"previous": None})
            write_whole(self._weight_file(manifest), weights)
            write_whole(self.path / MANIFEST, manifest.model_copy(update={"previous": previous}).to_bytes())

    def undo(self) -> tuple[Manifest, Manifest]:
        """Take back the last change. Gives the model that is given up, and the one that is restored."""
        self.manifest()
        with self.locked(), self._failing("written"):
            if not (previous := (held := self.manifest()).previous):
                raise ModelError(f"{self.path} keeps no earlier state, so there is nothing to undo.")
            self._weights(previous)  # never give up a whole model for a damaged one
            write_whole(self.path / MANIFEST, previous.to_bytes())
            return held, previous

    def check_destination(self) -> None:
        """Refuse a place that holds something other than a model, or that cannot be written."""
        with self._failing("written"):
            if self.holds_model():
                self.manifest()
            elif self.path.is_dir():
                names = sorted(entry.name for entry in self.path.iterdir() if not entry.name.startswith("."))
                # Another process may be making its first commit here.
                if others := [name for name in names if name != MANIFEST and not OWN_FILE.fullmatch(name)]:
                    raise ModelError(
                        f"{self.path} is not a model, and holds {some(others, 3)}. Name a new or empty folder."
                    )
            elif self.path.exists():
                raise ModelError(f"{self.path} is a file, and a model is a folder. Name a new or empty folder.")
            probe_writable(self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait until no one else is changing the model. The system frees the lock of a process that dies."""
        self.check_destination()
        with ExitStack() as held:
            with self._failing("written"):
                self.path.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.path.resolve() / LOCK, is_singleton=True)  # so its holder can take it again
                held.enter_context(acquired(lock, f"changing {self.path}"))
            held.callback(self._sweep)
            yield

    def _sweep(self) -> None:
        """Delete what a change, a failed write or a crash left. What cannot go now is tried again next time."""
        with suppress(OSError, ModelError):
            held = self.manifest() if self.holds_model() else None
            named = [self._weight_file(state) for state in (held, held and held.previous) if state]
            for file in self.path.iterdir():
                if file not in named and OWN_FILE.fullmatch(file.name):
                    file.unlink()

    def _weights(self, manifest: Manifest) -> bytes:
        with self._failing("read"):
            if not (file := self._weight_file(manifest)).exists():
                raise damaged(self.path, f"{file.name} is missing")
            weights = _content(file, MOST_WEIGHT_BYTES)
        if digest(weights) != manifest.weights:
            raise damaged(file, "it is not the file that the manifest names")
        return weights

    def _weight_file(self, manifest: Manifest) -> Path:
        return self.path / f"weights-{manifest.weights[:16]}.safetensors"

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise ModelError(f"{self.path} cannot be {verb}: {cause}. Put that right, and try again.") from error


def _content(file: Path, most: int) -> bytes:
    """A stranger's folder may link to a device, which would never end."""
    if not file.is_file() or file.stat().st_size > most:
        raise damaged(file, f"it is not a plain file of at most {most // 10**6:,} MB")
    return file.read_bytes()
