"""Files of named arrays that are read lazily, and verified against the manifest. Examples and scenes are such files."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from evergrow.storage.schema import ChunkRecord, damage_error

Columns = dict[str, NDArray[Any]]


class ColumnFile:
    """Immutable columns, in memory or in a safetensors file.

    A column is read and verified only when it is needed. Any method raises ModelError if the file is damaged.

    Args:
        record: The file's entry in the manifest.
        get_column: Takes a column's name, and returns an object that gives an array when it is sliced.
        file: The file to name in error messages.
    """

    # Every change reads the small columns, so they have a hash of their own. Both hashes depend on the names' order.
    small_names: ClassVar[tuple[str, ...]]
    large_names: ClassVar[tuple[str, ...]]

    def __init__(self, record: ChunkRecord, get_column: Callable[[str], Any], file: Path | None = None) -> None:
        self.record = record
        self._get_column = get_column
        self._file = file

    @classmethod
    def from_columns(cls, columns: Columns) -> Self:
        small = [columns[name] for name in cls.small_names if name in columns]
        large = [columns[name] for name in cls.large_names]
        record = ChunkRecord(
            rows=len(small[0]),
            keys=_hash_columns(small),
            whole=_hash_columns([*small, *large]),
            has_times="times" in columns,
        )
        return cls(record, columns.__getitem__)

    @classmethod
    def open(cls, record: ChunkRecord, file: Path) -> Self:
        """Map a file into memory. It stays readable even if a later change deletes the file."""
        try:
            return cls(record, safe_open(file, "numpy").get_slice, file)
        except SafetensorError as error:
            raise damage_error(file, "it is not a whole file of examples") from error

    def __reduce__(self) -> tuple[Callable[[Columns], Self], tuple[Columns]]:
        """A mapped file cannot be pickled, so a pickle contains the columns."""
        return self.from_columns, (self._all_columns(),)

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self._all_columns())

    @cached_property
    def _small_columns(self) -> Columns:
        return self._read_verified(self.small_names, self.record.keys)

    def _all_columns(self) -> Columns:
        return self._read_verified((*self.small_names, *self.large_names), self.record.whole)

    def _read_verified(self, names: Sequence[str], expected_hash: str) -> Columns:
        try:
            columns = {name: self._get_column(name)[:] for name in names if name != "times" or self.record.has_times}
        except SafetensorError:
            columns = {}  # a missing column fails the comparison below
        if _hash_columns(columns.values()) != expected_hash:
            raise damage_error(self._file or "The table of examples", "it is not the file that the manifest names")
        return columns


def _hash_columns(columns: Iterable[NDArray[Any]]) -> str:
    hasher = hashlib.sha256()
    for column in columns:
        hasher.update(f"{column.dtype.name}{column.shape}".encode())
        hasher.update(column.tobytes())
    return hasher.hexdigest()
