"""A model's folder: a manifest, and the weight file that it names.

A change writes new weights beside the old, then replaces the manifest by one rename. Writers hold a lock; readers
need none, so a read-only model opens.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from evergrow.errors import ModelError, some
from evergrow.files import PARTIAL, acquired, probe_writable, write_whole
from evergrow.storage.manifest import Manifest, damaged

MANIFEST = "manifest.json"
LOCK = ".lock"
OWN_FILE = re.compile(rf"weights-[0-9a-f]{{16}}\.safetensors|\.[0-9a-f]{{32}}{re.escape(PARTIAL)}")


def digest(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()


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
            return Manifest.parse((self.path / MANIFEST).read_bytes(), self.path / MANIFEST)

    def read(self) -> tuple[Manifest, bytes]:
        manifest = self.manifest()
        file = self._weight_file(manifest)
        with self._failing("read"):
            try:
                weights = file.read_bytes()
            except FileNotFoundError:
                if self.manifest() != manifest:  # a writer committed between the two reads
                    return self.read()
                raise damaged(self.path, f"{file.name} is missing") from None
        if digest(weights) != manifest.weights:
            raise damaged(file, "it is not the file that the manifest names")
        return manifest, weights

    def write(self, manifest: Manifest, weights: bytes, overwrite: bool = False) -> None:
        with self.locked(), self._failing("written"):
            if self.holds_model() and not manifest.continues(self.manifest()) and not overwrite:
                raise ModelError(
                    f"{self.path} holds tasks that this model has not learned, and saving would lose them. "
                    "Save to another folder, or pass overwrite=True."
                )
            file = self._weight_file(manifest)
            write_whole(file, weights)
            write_whole(self.path / MANIFEST, manifest.model_dump_json(indent=2).encode() + b"\n")
            for old in self.path.iterdir():
                if old != file and OWN_FILE.fullmatch(old.name):
                    with suppress(OSError):  # the change is made; the next one tries again
                        old.unlink()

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
            yield

    def _weight_file(self, manifest: Manifest) -> Path:
        return self.path / f"weights-{manifest.weights[:16]}.safetensors"

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise ModelError(f"{self.path} cannot be {verb}: {cause}. Put that right, and try again.") from error
