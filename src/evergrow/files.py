"""Files: reading the text that people type, locks, and writing so that a crash leaves either the old or the new."""

import logging
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import BaseFileLock, Timeout

from evergrow.errors import EvergrowError, SettingsError

log = logging.getLogger(__name__)

PARTIAL = ".partial"
MOST_TEXT_BYTES = 20 * 10**6


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("EVERGROW_CACHE") or shared / "evergrow").expanduser()


def read_text(file: Path, kind: type[EvergrowError]) -> str:
    """`kind` is the error to raise."""
    try:
        if file.stat().st_size > MOST_TEXT_BYTES or file.is_char_device():
            raise kind(f"{file} is larger than {MOST_TEXT_BYTES // 10**6} MB. Check that it is the right file.")
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise kind(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise kind(f"{file} cannot be read: {error.strerror}.") from error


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


def write_output(file: Path, content: bytes) -> None:
    """Whole, at a place that the user chose, with any folders that it lacks."""
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, content)


def acquired(lock: BaseFileLock, doing: str | None) -> AbstractContextManager[object]:
    """Wait for a lock. `doing` is what its holder is at, for a warning; without it, the wait is silent."""
    try:
        return lock.acquire(blocking=doing is None)
    except Timeout:
        log.warning("Waiting for another process that is %s.", doing)
        return lock.acquire()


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
