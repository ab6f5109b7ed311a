"""The table of examples, in chunks that never change. A correction writes only the chunks that it touches."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from evergrow.storage.records import ChunkRecord, damaged

CHUNK_ROWS = 512
PHOTO, CLASS, SOURCE = range(3)
"""These are the columns of the keys."""


class ExampleRows(NamedTuple):
    keys: NDArray[np.int64]
    """Each row has the photo's hash, its class's id, and a mark of the folder, archive or table that it came from."""
    features: NDArray[np.float16]
    names: list[str | None]
    """These are the names of the files, without their folders."""

    @classmethod
    def joined(cls, parts: Sequence["ExampleRows"]) -> "ExampleRows":
        keys, features, names = zip(*parts, strict=True)
        return cls(np.concatenate(keys), np.concatenate(features), [name for part in names for name in part])

    def where(self, chosen: NDArray[np.bool_] | slice) -> "ExampleRows":
        return ExampleRows(self.keys[chosen], self.features[chosen], np.array(self.names, object)[chosen].tolist())


class Chunk:
    """Some examples. Those in a file are read and checked only when they are needed."""

    def __init__(self, record: ChunkRecord, read: Callable[[str], NDArray[Any]], place: Path | None = None) -> None:
        self.record, self._read, self._place = record, read, place

    @classmethod
    def of(cls, rows: ExampleRows) -> Self:
        names = np.frombuffer(json.dumps(rows.names).encode(), np.uint8)
        columns: dict[str, NDArray[Any]] = {"keys": rows.keys.copy(), "features": rows.features.copy(), "names": names}
        record = ChunkRecord(rows=len(rows.keys), keys=_digest([rows.keys]), whole=_digest(columns.values()))
        return cls(record, columns.__getitem__)

    @classmethod
    def open(cls, record: ChunkRecord, file: Path) -> Self:
        """The file is mapped, so it can still be read once a later change has deleted it."""
        try:
            return cls(record, safe_open(file, "numpy").get_tensor, file)
        except SafetensorError as error:
            raise damaged(file, "it is not a whole file of examples") from error

    def __reduce__(self) -> tuple[Callable[[ExampleRows], "Chunk"], tuple[ExampleRows]]:
        return Chunk.of, (self.rows(),)

    @cached_property
    def keys(self) -> NDArray[np.int64]:
        return self._checked(["keys"], self.record.keys)["keys"]

    def rows(self) -> ExampleRows:
        columns = self._columns()
        return ExampleRows(columns["keys"], columns["features"], json.loads(columns["names"].tobytes()))

    def content(self) -> bytes:
        return safetensors.numpy.save(self._columns())

    def _columns(self) -> dict[str, NDArray[Any]]:
        return self._checked(["keys", "features", "names"], self.record.whole)

    def _checked(self, names: Sequence[str], expected: str) -> dict[str, NDArray[Any]]:
        try:
            if _digest((columns := {name: self._read(name) for name in names}).values()) == expected:
                return columns
        except SafetensorError:
            pass
        raise damaged(self._place or "The table of examples", "it is not the file that the manifest names")


def chunked(rows: ExampleRows) -> list[Chunk]:
    return [Chunk.of(rows.where(slice(start, start + CHUNK_ROWS))) for start in range(0, len(rows.keys), CHUNK_ROWS)]


def _digest(columns: Iterable[NDArray[Any]]) -> str:
    whole = hashlib.sha256()
    for column in columns:
        whole.update(f"{column.dtype.name}{column.shape}".encode() + column.tobytes())
    return whole.hexdigest()
