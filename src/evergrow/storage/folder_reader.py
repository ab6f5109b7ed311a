"""Reading a model's folder.

The folder has one file with a fixed name, the manifest. Every other file is named after the hash of its content, and is
verified against the manifest when it is read.

A reader takes no lock, so it never waits, and it can open a read-only folder. A writer may therefore delete a file
after the reader has read the manifest. The reader then starts again with the new manifest.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Literal, TypeVar

from evergrow.errors import ModelError
from evergrow.storage.column_file import ColumnFile
from evergrow.storage.example_chunks import Chunk
from evergrow.storage.migrations import parse_manifest
from evergrow.storage.model_state import State, Summary
from evergrow.storage.scenes import Scene
from evergrow.storage.schema import ChunkRecord, Manifest, UndoEntry, damage_error, digest, weights_digest
from evergrow.utils.files import SNAPSHOT_SUFFIX, is_exported, path_from, real_path, retry_while_busy, signature_of

MANIFEST = "manifest.json"
WEIGHT_FILE = re.compile(r"weights-[0-9a-f]{16}\.safetensors")
HASH_NAMED_FILE = re.compile(r"(weights|examples)-[0-9a-f]{16}\.safetensors|(log|state)-[0-9a-f]{16}\.json")

MAX_JSON_BYTES = 10**8
MAX_TENSOR_BYTES = 8 * 10**9

JsonKind = Literal["log", "state"]
"""A `state` file is the manifest of a state that undo or redo can bring back."""

Result = TypeVar("Result")
File = TypeVar("File", bound=ColumnFile)


class ConflictError(ModelError):
    """Someone else has changed a folder since the model was read from it."""


class FolderReader:
    """The reading half of `ModelFolder`. A method raises ModelError if the model is missing or damaged.

    Attributes:
        path: The folder as the user named it, for messages.
        real_path: The folder with symbolic links resolved, which identifies it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path_from("The model's path", path)
        if not os.fspath(path):
            raise ModelError("The model's path is empty. Name a folder.")
        self.real_path = real_path(self.path)

    def holds_model(self) -> bool:
        with self._explaining_os_errors("read"):
            return (self.path / MANIFEST).exists()

    def manifest(self) -> Manifest:
        """Read the current manifest. It is the only one that lists the earlier states."""
        if not self.holds_model():
            self._refuse_exported_file()
            cause = f"it has no {MANIFEST}" if self.path.exists() else "it does not exist"
            raise ModelError(f"{self.path} is not a model: {cause}. Check the path, or make one with `evergrow learn`.")
        file = self.path / MANIFEST
        return parse_manifest(self._read_bytes(file, MAX_JSON_BYTES), file)

    def read(self) -> State:
        """Read the whole model."""
        return self._read_consistently(self._read_state)

    def summary(self) -> Summary:
        """Read the manifest and the log."""
        return self._read_consistently(self._read_summary)

    def summaries(self) -> list[Summary]:
        """Read the summaries of the current state and of those that undo can bring back, the latest first."""

        def read_all(current: Manifest) -> list[Summary]:
            return [self._read_summary(manifest) for manifest in self._all_manifests(current)]

        return self._read_consistently(read_all)

    def undone_summaries(self) -> list[Summary]:
        """Read the summaries of the current state and of those that redo can bring back, in the order of the redos."""

        def read_all(current: Manifest) -> list[Summary]:
            undone = [self._other_manifest(current, undo.state) for undo in current.undone]
            return [self._read_summary(manifest) for manifest in (current, *undone)]

        return self._read_consistently(read_all)

    def other_state(self, current: Manifest, entry: UndoEntry) -> State:
        """Read one of `current.other_states`. This fails if a later change has dropped that state."""
        return self._read_state(self._other_manifest(current, entry))

    def state_with_stamp(self, stamp: str) -> State:
        """Read the state with this stamp. Raises ConflictError if the folder no longer keeps it."""

        def find(current: Manifest) -> State:
            undone = (self._other_manifest(current, undo.state) for undo in current.undone)
            for manifest in chain(self._all_manifests(current), undone):
                if manifest.stamp == stamp:
                    return self._read_state(manifest)
            raise ConflictError(f"{self.path} has changed meanwhile, and no longer keeps that state.")

        return self._read_consistently(find)

    def _read_consistently(self, read: Callable[[Manifest], Result]) -> Result:
        """Call `read` with the current manifest. If it fails because a writer has committed meanwhile, try again."""
        while True:
            signature = self._manifest_signature()
            manifest = self.manifest()
            try:
                return read(manifest)
            except ModelError:
                # Two commits can lead back to an equal manifest, but the file's signature then differs.
                is_unchanged = self.manifest() == manifest and self._manifest_signature() == signature
                if is_unchanged:
                    raise

    def _manifest_signature(self) -> object:
        try:
            return signature_of(self.path / MANIFEST)
        except OSError:
            return None  # reading the manifest reports the cause

    def _all_manifests(self, current: Manifest) -> Iterator[Manifest]:
        """Yield the current manifest, and then read those of the earlier states one by one."""
        yield current
        for entry in current.earlier:
            yield self._other_manifest(current, entry)

    def _other_manifest(self, current: Manifest, entry: UndoEntry) -> Manifest:
        content = self._read_json(current, "state", entry.manifest)
        manifest = parse_manifest(content, self._json_file("state", entry.manifest))
        # If the folder has an earlier format, this state's log may exist only in memory.
        return manifest.model_copy(update={"unwritten": current.unwritten})

    def _read_summary(self, manifest: Manifest) -> Summary:
        log = self._read_json(manifest, "log", manifest.log)
        return Summary(manifest.without_other_states(), log)

    def _read_state(self, manifest: Manifest) -> State:
        weight_file = self._weight_file(manifest.weights)
        weights = self._read_bytes(weight_file, MAX_TENSOR_BYTES)
        _require_hash(weight_file, weights_digest(weights), manifest.weights)

        chunks = tuple(self._open_columns(Chunk, record) for record in manifest.examples)
        scenes = tuple(self._open_columns(Scene, record) for record in manifest.scenes)
        log = self._read_json(manifest, "log", manifest.log)
        return State(manifest.without_other_states(), log, weights, chunks, scenes)

    def _open_columns(self, kind: type[File], record: ChunkRecord) -> File:
        file = self._chunk_file(record.whole)
        with self._explaining_os_errors("read"):
            _require_plain_file(file, MAX_TENSOR_BYTES)
            return kind.open(record, file)

    def _read_json(self, manifest: Manifest, kind: JsonKind, content_hash: str) -> bytes:
        if content_hash in manifest.unwritten:
            return manifest.unwritten[content_hash]
        file = self._json_file(kind, content_hash)
        content = self._read_bytes(file, MAX_JSON_BYTES)
        _require_hash(file, digest(content), content_hash)
        return content

    def _read_bytes(self, file: Path, max_bytes: int) -> bytes:
        with self._explaining_os_errors("read"):
            _require_plain_file(file, max_bytes)
            return retry_while_busy(file.read_bytes)

    def _weight_file(self, content_hash: str) -> Path:
        return self.path / f"weights-{content_hash[:16]}.safetensors"

    def _chunk_file(self, content_hash: str) -> Path:
        return self.path / f"examples-{content_hash[:16]}.safetensors"

    def _json_file(self, kind: JsonKind, content_hash: str) -> Path:
        return self.path / f"{kind}-{content_hash[:16]}.json"

    def _refuse_exported_file(self) -> None:
        if not (is_exported(self.path) and self.path.is_file()):
            return
        remedy = "Name a model's folder"
        if self.path.suffix.lower() == SNAPSHOT_SUFFIX:
            remedy += ", or unpack this one"
        raise ModelError(f"{self.path} is an exported file, so it has no history and cannot be changed. {remedy}.")

    @contextmanager
    def _explaining_os_errors(self, verb: Literal["read", "written"]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise ModelError(f"{self.path} cannot be {verb}: {cause}. Fix that, and try again.") from error


def _require_plain_file(file: Path, max_bytes: int) -> None:
    """A folder from someone else may contain a link to a device, and reading that would never end."""
    if not file.exists():
        raise damage_error(file.parent, f"{file.name} is missing")
    if not file.is_file() or file.stat().st_size > max_bytes:
        raise damage_error(file, f"it is not a plain file of at most {max_bytes // 10**6:,} MB")


def _require_hash(file: Path, actual: str, expected: str) -> None:
    if actual != expected:
        raise damage_error(file, "it is not the file that the manifest names")
