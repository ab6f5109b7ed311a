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
SMALL = "keys", "sketches", "sums"
"""Every change reads these columns. The sum of a feature's bits shows whether a row that is read alone is whole."""


class ExampleRows(NamedTuple):
    keys: NDArray[np.int64]
    """Each row has the photo's hash, its class's id, and a mark of the folder, archive or table that it came from."""
    embeddings: NDArray[np.float16]
    names: list[str | None]
    """These are the names of the files, without their folders."""
    sketches: NDArray[np.float16]

    @classmethod
    def joined(cls, parts: Sequence["ExampleRows"]) -> "ExampleRows":
        keys, embeddings, names, sketches = zip(*parts, strict=True)
        all_names = [name for part in names for name in part]
        return cls(np.concatenate(keys), np.concatenate(embeddings), all_names, np.concatenate(sketches))

    def where(self, chosen: NDArray[np.bool_] | slice) -> "ExampleRows":
        names = np.array(self.names, object)[chosen].tolist()
        return ExampleRows(self.keys[chosen], self.embeddings[chosen], names, self.sketches[chosen])


class Chunk:
    """Some examples. Those in a file are read and checked only when they are needed."""

    def __init__(self, record: ChunkRecord, column: Callable[[str], Any], place: Path | None = None) -> None:
        """`column` gives one by its name, as something that can be sliced into arrays."""
        self.record, self._column, self._place = record, column, place

    @classmethod
    def of(cls, rows: ExampleRows) -> Self:
        small: dict[str, Any] = dict(
            zip(SMALL, (rows.keys.copy(), rows.sketches.copy(), _sums(rows.embeddings)), strict=True)
        )
        names = np.frombuffer(json.dumps(rows.names).encode(), np.uint8)
        columns: dict[str, Any] = small | {"features": rows.embeddings.copy(), "names": names}
        record = ChunkRecord(rows=len(rows.keys), keys=_digest(small.values()), whole=_digest(columns.values()))
        return cls(record, columns.__getitem__)

    @classmethod
    def open(cls, record: ChunkRecord, file: Path) -> Self:
        """The file is mapped, so it can still be read once a later change has deleted it."""
        try:
            return cls(record, safe_open(file, "numpy").get_slice, file)
        except SafetensorError as error:
            raise damaged(file, "it is not a whole file of examples") from error

    def __reduce__(self) -> tuple[Callable[[ExampleRows], "Chunk"], tuple[ExampleRows]]:
        return Chunk.of, (self.rows(),)

    @property
    def keys(self) -> NDArray[np.int64]:
        return self._small["keys"]

    @property
    def sketches(self) -> NDArray[np.float16]:
        return self._small["sketches"]

    @cached_property
    def names(self) -> list[str | None]:
        return self.rows().names

    def embeddings(self, rows: NDArray[np.int64]) -> NDArray[np.float16]:
        """Read just these."""
        sums, column = self._small["sums"], self._column("features")
        embeddings = np.concatenate([column[row : row + 1] for row in rows.tolist()])
        return embeddings if np.array_equal(_sums(embeddings), sums[rows]) else self.rows().embeddings[rows]

    def rows(self) -> ExampleRows:
        columns = self._columns()
        names = json.loads(columns["names"].tobytes())
        return ExampleRows(columns["keys"], columns["features"], names, columns["sketches"])

    def content(self) -> bytes:
        return safetensors.numpy.save(self._columns())

    @cached_property
    def _small(self) -> dict[str, NDArray[Any]]:
        return self._checked(SMALL, self.record.keys)

    def _columns(self) -> dict[str, NDArray[Any]]:
        return self._checked([*SMALL, "features", "names"], self.record.whole)

    def _checked(self, names: Sequence[str], expected: str) -> dict[str, NDArray[Any]]:
        try:
            if _digest((columns := {name: self._column(name)[:] for name in names}).values()) == expected:
                return columns
        except SafetensorError:
            pass
        raise damaged(self._place or "The table of examples", "it is not the file that the manifest names")


def chunked(rows: ExampleRows) -> list[Chunk]:
    return [Chunk.of(rows.where(slice(start, start + CHUNK_ROWS))) for start in range(0, len(rows.keys), CHUNK_ROWS)]


def _sums(embeddings: NDArray[np.float16]) -> NDArray[np.int64]:
    return embeddings.view(np.uint16).sum(1, np.int64)


def _digest(columns: Iterable[NDArray[Any]]) -> str:
    whole = hashlib.sha256()
    for column in columns:
        whole.update(f"{column.dtype.name}{column.shape}".encode() + column.tobytes())
    return whole.hexdigest()
