"""The files of the example table.

The table is split into chunks of rows. A chunk never changes, so a correction writes only the chunks that it touches,
and the states that are kept for undo share all the others. Each chunk is a safetensors file with these columns:

    keys      int64, (rows, 3)        see `ExampleRows`
    sketches  float16, (rows, 33)
    sums      int64, (rows,)          a checksum of each embedding, so that a single row can be read and verified
    features  float16, (rows, width)  the embeddings
    names     uint8                   the file names, as a JSON list
    times     int64, (rows,)          the capture times. A chunk in which no photo has one lacks this column.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from evergrow.storage.schema import ChunkRecord, damage_error

CHUNK_ROWS = 512
"""The maximum number of examples in a chunk."""

# The three columns of `ExampleRows.keys`.
PHOTO = 0
CLASS = 1
SOURCE = 2

# Every change reads the small columns, so they have a hash of their own. Both hashes depend on the order given here.
SMALL_COLUMNS = ("keys", "sketches", "sums", "times")
ALL_COLUMNS = (*SMALL_COLUMNS, "features", "names")

Columns = dict[str, NDArray[Any]]


class ExampleRows(NamedTuple):
    """Some examples in memory.

    Attributes:
        keys: Each photo's hash, its class's id, and a hash of the photo with the folder, archive or table that it came
            from, (rows, 3).
        embeddings: (rows, width).
        names: Each photo's file name without its folder, or None if the photo was given in memory.
        sketches: A summary of each photo's coarse colours, by which near-duplicates are found, (rows, 33).
        times: When each photo was taken, in seconds since 1970 by the camera's clock, or 0 if that is unknown, (rows,).
    """

    keys: NDArray[np.int64]
    embeddings: NDArray[np.float16]
    names: list[str | None]
    sketches: NDArray[np.float16]
    times: NDArray[np.int64]

    @classmethod
    def concatenate(cls, parts: Sequence["ExampleRows"]) -> "ExampleRows":
        return cls(
            keys=np.concatenate([part.keys for part in parts]),
            embeddings=np.concatenate([part.embeddings for part in parts]),
            names=[name for part in parts for name in part.names],
            sketches=np.concatenate([part.sketches for part in parts]),
            times=np.concatenate([part.times for part in parts]),
        )

    def select(self, rows: NDArray[np.bool_] | slice) -> "ExampleRows":
        names = np.array(self.names, object)[rows].tolist()
        return ExampleRows(self.keys[rows], self.embeddings[rows], names, self.sketches[rows], self.times[rows])


class Chunk:
    """An immutable piece of the example table, in memory or in a file.

    A column is read and verified only when it is needed. Any method raises ModelError if the file is damaged.

    Args:
        record: The chunk's entry in the manifest.
        get_column: Takes a column's name, and returns an object that gives an array when it is sliced.
        file: The file to name in error messages.
    """

    def __init__(self, record: ChunkRecord, get_column: Callable[[str], Any], file: Path | None = None) -> None:
        self.record = record
        self._get_column = get_column
        self._file = file

    @classmethod
    def from_rows(cls, rows: ExampleRows) -> Self:
        columns: Columns = {
            "keys": rows.keys.copy(),
            "sketches": rows.sketches.copy(),
            "sums": _row_checksums(rows.embeddings),
            "features": rows.embeddings.copy(),
            "names": np.frombuffer(json.dumps(rows.names).encode(), np.uint8),
        }
        if rows.times.any():
            columns["times"] = rows.times.copy()
        record = ChunkRecord(
            rows=len(rows.keys),
            keys=_hash_columns(columns[name] for name in SMALL_COLUMNS if name in columns),
            whole=_hash_columns(columns[name] for name in ALL_COLUMNS if name in columns),
            has_times="times" in columns,
        )
        return cls(record, columns.__getitem__)

    @classmethod
    def open(cls, record: ChunkRecord, file: Path) -> Self:
        """Map a file into memory. The chunk stays readable even if a later change deletes the file."""
        try:
            return cls(record, safe_open(file, "numpy").get_slice, file)
        except SafetensorError as error:
            raise damage_error(file, "it is not a whole file of examples") from error

    def __reduce__(self) -> tuple[Callable[[ExampleRows], "Chunk"], tuple[ExampleRows]]:
        """A mapped file cannot be pickled, so a pickle contains the rows."""
        return Chunk.from_rows, (self.rows(),)

    @property
    def keys(self) -> NDArray[np.int64]:
        return self._small_columns["keys"]

    @property
    def sketches(self) -> NDArray[np.float16]:
        return self._small_columns["sketches"]

    @property
    def times(self) -> NDArray[np.int64]:
        return self._small_columns.get("times", np.zeros(self.record.rows, np.int64))

    @cached_property
    def names(self) -> list[str | None]:
        return self.rows().names

    @cached_property
    def unverified_names(self) -> list[str]:
        """The file names, or empty texts, for sorting only. Verifying them would mean reading the whole file."""
        with suppress(SafetensorError, ValueError, TypeError):
            names = [str(name or "") for name in json.loads(self._get_column("names")[:].tobytes())]
            if len(names) == self.record.rows:
                return names
        return [name or "" for name in self.names]  # this reports the damage

    def embeddings(self, rows: NDArray[np.int64]) -> NDArray[np.float16]:
        """Read the embeddings in these rows, (rows, width), without reading the others."""
        expected_checksums = self._small_columns["sums"][rows]
        column = self._get_column("features")
        embeddings = np.concatenate([column[row : row + 1] for row in rows.tolist()])
        if np.array_equal(_row_checksums(embeddings), expected_checksums):
            return embeddings
        return self.rows().embeddings[rows]  # verifying the whole chunk reports the damage

    def rows(self) -> ExampleRows:
        columns = self._read_verified(ALL_COLUMNS, self.record.whole)
        names = json.loads(columns["names"].tobytes())
        return ExampleRows(columns["keys"], columns["features"], names, columns["sketches"], self.times)

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self._read_verified(ALL_COLUMNS, self.record.whole))

    @cached_property
    def _small_columns(self) -> Columns:
        return self._read_verified(SMALL_COLUMNS, self.record.keys)

    def _read_verified(self, names: Sequence[str], expected_hash: str) -> Columns:
        try:
            columns = {name: self._get_column(name)[:] for name in names if name != "times" or self.record.has_times}
        except SafetensorError:
            columns = {}  # a missing column fails the comparison below
        if _hash_columns(columns.values()) != expected_hash:
            raise damage_error(self._file or "The table of examples", "it is not the file that the manifest names")
        return columns


def split_into_chunks(rows: ExampleRows) -> list[Chunk]:
    starts = range(0, len(rows.keys), CHUNK_ROWS)
    return [Chunk.from_rows(rows.select(slice(start, start + CHUNK_ROWS))) for start in starts]


def _row_checksums(embeddings: NDArray[np.float16]) -> NDArray[np.int64]:
    """Add up each embedding's bits as 16-bit words, (rows,). Unlike a sum of floats, that is exact on every machine."""
    return embeddings.view(np.uint16).sum(1, np.int64)


def _hash_columns(columns: Iterable[NDArray[Any]]) -> str:
    hasher = hashlib.sha256()
    for column in columns:
        hasher.update(f"{column.dtype.name}{column.shape}".encode())
        hasher.update(column.tobytes())
    return hasher.hexdigest()
