"""A temporary file, for content that its source gives only in order."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from evergrow.errors import DataError


class Spool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.size = 0
        with _room():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as this object
        weakref.finalize(self, _close, self._file)

    def append(self, content: bytes) -> None:
        with self._lock, _room():
            self._file.seek(self.size)
            self._file.write(content)
            self._file.flush()
            self.size += len(content)

    def read(self, start: int, size: int) -> bytes:
        with self._lock, _room():
            self._file.seek(start)
            return self._file.read(size)


@contextmanager
def _room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"The disk with the temporary folder {tempfile.tempdir or ''} is full or cannot be written "
            f"({error.strerror}). Free some space there, or name a folder on another disk in TMPDIR."
        ) from error


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # what a full disk refused is still in the buffer
        file.close()
