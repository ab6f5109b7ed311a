"""A temporary file that gives random access to content whose source can only be read in order."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from evergrow.errors import DataError


class Spool:
    """An append-only temporary file that threads can share. It is deleted together with this object."""

    def __init__(self) -> None:
        self.size = 0
        self._lock = threading.Lock()
        with _explain_disk_errors():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - the finalizer closes it
        weakref.finalize(self, _close, self._file)

    def append(self, content: bytes) -> None:
        with self._lock, _explain_disk_errors():
            self._file.seek(self.size)
            self._file.write(content)
            self._file.flush()
            self.size += len(content)

    def read(self, start: int, size: int) -> bytes:
        with self._lock, _explain_disk_errors():
            self._file.seek(start)
            return self._file.read(size)


@contextmanager
def _explain_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"The disk with the temporary folder {tempfile.tempdir or ''} is full or cannot be written "
            f"({error.strerror}). Free some space there, or name a folder on another disk in TMPDIR."
        ) from error


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # after a full disk, closing tries to flush the buffer and fails again
        file.close()
