"""Writing a file so that a crash leaves either the old one or the new one."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evergrow.errors import SettingsError

PARTIAL = ".partial"


def write_whole(file: Path, content: bytes) -> None:
    partial = file.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # Windows cannot open a folder to sync it
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def probe_writable(folder: Path) -> None:
    """Raise the OSError that writing into `folder` would, before the work that is to be written. Leaves nothing."""
    nearest = next(path for path in [folder, *folder.absolute().parents] if os.path.lexists(path))
    tempfile.TemporaryFile(dir=nearest).close()


@contextmanager
def writing(file: Path) -> Iterator[None]:
    """For a file whose place the user chose."""
    try:
        yield
    except OSError as error:
        raise SettingsError(f"{file} cannot be written: {error.strerror}. Choose another place for it.") from error
