"""Files: reading the text that people type, locks, and writing so that a crash leaves either the old or the new."""

import errno
import io
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import BaseFileLock, Timeout
from platformdirs import user_cache_path

from evergrow.errors import EvergrowError, SettingsError
from evergrow.utils.notices import warn

PARTIAL_FILE = re.compile(r"\.[0-9a-f]{32}\.partial")
"""The name that a file has while it is being written."""
ONNX_SUFFIX, SNAPSHOT_SUFFIX = ".onnx", ".zip"
MOST_TEXT_BYTES = 20 * 10**6
CANNOT_SYNC = errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF, errno.EACCES
"""These say that syncing is not offered, as on some network shares and for Windows' folders, and not that it failed."""
RETRY_SECONDS = 0.001, 0.01, 0.05, 0.1, 0.3, 0.5, 1

Result = TypeVar("Result")


def is_exported(path: Path) -> bool:
    """Say whether a path is meant as an exported file. A model's folder may have any name."""
    return path.suffix.lower() in (ONNX_SUFFIX, SNAPSHOT_SUFFIX) and not path.expanduser().is_dir()


def cache_folder() -> Path:
    shared = os.environ.get("XDG_CACHE_HOME")  # platformdirs ignores it on Windows
    usual = Path(shared, "evergrow") if shared else user_cache_path("evergrow", appauthor=False)
    return Path(os.environ.get("EVERGROW_CACHE") or usual).expanduser()


def path_from(what: str, given: object) -> Path:
    """`what` names the argument that is to be a path."""
    if not isinstance(given, str | os.PathLike):
        raise SettingsError(f"{what} cannot be {given!r}. Give a path.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 - Path's raises for a name such as ~old


def real_path(path: Path) -> Path:
    """Do as `Path.resolve` does, which before Python 3.13 raises for a link that leads to itself."""
    return Path(os.path.realpath(path))


def signature_of(file: Path) -> object:
    """Give what changes whenever a file is replaced or written, or None if it is not there."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


def read_text(file: Path, kind: type[EvergrowError]) -> str:
    """`kind` is the error to raise."""
    try:
        if file.stat().st_size > MOST_TEXT_BYTES or file.is_char_device():
            raise kind(f"{file} is larger than {MOST_TEXT_BYTES // 10**6} MB. Check that it is the right file.")
        return text_of(when_free(file.read_bytes), file, kind)
    except OSError as error:
        raise kind(f"{file} cannot be read: {error.strerror}.") from error


def text_of(content: bytes, file: Path, kind: type[EvergrowError]) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise kind(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def when_free(action: Callable[[], Result]) -> Result:
    """Read or replace a file, and try again for two seconds if that is refused.

    Windows and its shares refuse to replace a file that is open, and to open one that is being replaced.
    """
    for seconds in RETRY_SECONDS:
        with suppress(PermissionError):
            return action()
        time.sleep(seconds)
    return action()


def write_whole(file: Path, content: bytes) -> None:
    """If this raises an OSError, the file is as it was."""
    partial = _partial_in(file.parent)
    try:
        with partial.open("xb") as stream:
            stream.write(content)
            stream.flush()
            with _where_syncing_is_offered():
                os.fsync(stream.fileno())
        when_free(lambda: partial.replace(file))
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    sync_folder(file.parent)


def write_new(file: Path, content: bytes) -> bool:
    """Write a file unless its name is taken, and say whether it was written."""
    try:
        file.touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        write_whole(file, content)
    except BaseException:
        file.unlink(missing_ok=True)
        raise
    return True


def sync_folder(folder: Path) -> None:
    """Make a rename in a folder outlast a loss of power. The rename is in effect, so a failure is only a warning."""
    try:
        with _where_syncing_is_offered():
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    except OSError as error:
        warn("%s was written, but a loss of power may undo that: %s. Check the disk.", folder, error.strerror)


def write_output(file: Path, content: bytes) -> None:
    """Write a file whole, at a place that the user chose, with any folders that it lacks."""
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, content)


def acquired(lock: BaseFileLock, doing: str | None) -> AbstractContextManager[object]:
    """Wait for a lock. `doing` is what its holder is at, for a warning; without it, the wait is silent."""
    try:
        return lock.acquire(blocking=doing is None)
    except Timeout:
        warn("Waiting for another process that is %s.", doing)
        return lock.acquire()


def probe_writable(folder: Path) -> None:
    """Raise the OSError that writing into `folder` would, before the work that is to be written. Leaves nothing."""
    nearest = next(path for path in [folder, *folder.absolute().parents] if os.path.lexists(path))
    # Not with tempfile: on Windows it takes a refusal for a clash of names, and tries others almost for ever.
    (probe := _partial_in(nearest)).touch(exist_ok=False)
    probe.unlink(missing_ok=True)


@contextmanager
def writing(file: Path) -> Iterator[None]:
    """Explain a failure to write a file whose place the user chose."""
    try:
        yield
    except OSError as error:
        raise SettingsError(f"{file} cannot be written: {error.strerror}. Choose another place for it.") from error


@contextmanager
def _where_syncing_is_offered() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in CANNOT_SYNC:
            raise


def _partial_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}.partial"
