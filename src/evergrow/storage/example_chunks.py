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

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError

from evergrow.storage.column_file import ColumnFile, Columns

CHUNK_ROWS = 512
"""The maximum number of examples in a chunk."""

# The three columns of `ExampleRows.keys`.
PHOTO = 0
CLASS = 1
SOURCE = 2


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


class Chunk(ColumnFile):
    """An immutable piece of the example table."""

    small_names = ("keys", "sketches", "sums", "times")
    large_names = ("features", "names")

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
        return cls.from_columns(columns)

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
        """The file names, or empty texts, for sorting and searching. Verifying them would read the whole file."""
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
        columns = self._all_columns()
        names = json.loads(columns["names"].tobytes())
        return ExampleRows(columns["keys"], columns["features"], names, columns["sketches"], self.times)


def split_into_chunks(rows: ExampleRows) -> list[Chunk]:
    starts = range(0, len(rows.keys), CHUNK_ROWS)
    return [Chunk.from_rows(rows.select(slice(start, start + CHUNK_ROWS))) for start in starts]


def _row_checksums(embeddings: NDArray[np.float16]) -> NDArray[np.int64]:
    """Add up each embedding's bits as 16-bit words, (rows,). Unlike a sum of floats, that is exact on every machine."""
    return embeddings.view(np.uint16).sum(1, np.int64)
