"""Helpers for files: paths, reading text, locks, and atomic writes that survive a crash."""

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
from evergrow.utils.reporting import warn

ONNX_SUFFIX = ".onnx"
SNAPSHOT_SUFFIX = ".zip"
PARTIAL_FILE = re.compile(r"\.[0-9a-f]{32}\.partial")
"""The temporary name that a file has while it is being written."""
MAX_TEXT_BYTES = 20 * 10**6
"""The size of the largest text file that is read."""
SYNC_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF, errno.EACCES)
"""Error codes that mean `fsync` is not supported, as on some network shares and for folders on Windows."""
RETRY_SECONDS = (0.001, 0.01, 0.05, 0.1, 0.3, 0.5, 1)
"""The pauses between attempts to use a file that another process has open."""

Result = TypeVar("Result")


def is_exported(path: Path) -> bool:
    """Return whether a path names an exported model file. A folder is a model folder, whatever its suffix."""
    return path.suffix.lower() in (ONNX_SUFFIX, SNAPSHOT_SUFFIX) and not path.expanduser().is_dir()


def cache_folder() -> Path:
    """Return evergrow's cache folder, from EVERGROW_CACHE, XDG_CACHE_HOME or the system's default, in that order."""
    if chosen := os.environ.get("EVERGROW_CACHE"):
        folder = Path(chosen)
    elif cache_home := os.environ.get("XDG_CACHE_HOME"):  # platformdirs ignores this variable on Windows
        folder = Path(cache_home, "evergrow")
    else:
        folder = user_cache_path("evergrow", appauthor=False)
    return folder.expanduser()


def path_from(argument_name: str, value: object) -> Path:
    """Convert a user's argument to a path, with `~` expanded. Raises SettingsError if it is not a path."""
    if not isinstance(value, str | os.PathLike):
        raise SettingsError(f"{argument_name} cannot be {value!r}. Give a path.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - Path.expanduser raises for a name such as ~old


def real_path(path: Path) -> Path:
    """Resolve symbolic links. Before Python 3.13, `Path.resolve` raises for a link that points to itself."""
    return Path(os.path.realpath(path))


def signature_of(file: Path) -> object:
    """Return a value that changes whenever a file is written or replaced, or None if the file does not exist."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


def read_text(file: Path, error_type: type[EvergrowError]) -> str:
    """Read a UTF-8 text file. Any failure is raised as `error_type`."""
    try:
        if file.stat().st_size > MAX_TEXT_BYTES or file.is_char_device():
            raise error_type(f"{file} is larger than {MAX_TEXT_BYTES // 10**6} MB. Check that it is the right file.")
        content = retry_while_busy(file.read_bytes)
    except OSError as error:
        raise error_type(f"{file} cannot be read: {error.strerror}.") from error
    return decode_text(content, file, error_type)


def decode_text(content: bytes, file: Path, error_type: type[EvergrowError]) -> str:
    """Decode the content of `file` as UTF-8, with any byte-order mark removed and line endings normalised."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise error_type(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def retry_while_busy(action: Callable[[], Result]) -> Result:
    """Run an action that reads or replaces a file, and retry for two seconds if permission is denied.

    Windows and its network shares refuse to replace a file that is open, and to open a file that is being replaced.
    """
    for seconds in RETRY_SECONDS:
        with suppress(PermissionError):
            return action()
        time.sleep(seconds)
    return action()


def write_atomically(file: Path, content: bytes | bytearray) -> None:
    """Write a file so that a crash leaves either the old or the new content. After an OSError, it is unchanged."""
    partial = _partial_file_in(file.parent)
    try:
        with partial.open("xb") as stream:
            stream.write(content)
            stream.flush()
            with _ignore_unsupported_sync():
                os.fsync(stream.fileno())
        retry_while_busy(lambda: partial.replace(file))
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    sync_folder(file.parent)


def write_new(file: Path, content: bytes) -> bool:
    """Write a file unless it already exists. Return whether it was written."""
    try:
        file.touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        write_atomically(file, content)
    except BaseException:
        file.unlink(missing_ok=True)
        raise
    return True


def write_output(file: Path, content: bytes) -> None:
    """Write a file atomically to a path that the user chose, creating any missing folders. Raises SettingsError."""
    with explain_write_errors(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, content)


def sync_folder(folder: Path) -> None:
    """Flush a folder to disk, so that a rename in it survives a power cut.

    The rename has already taken effect, so a failure here is only a warning.
    """
    try:
        with _ignore_unsupported_sync():
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    except OSError as error:
        warn("%s was written, but a loss of power may undo that: %s. Check the disk.", folder, error.strerror)


def acquire_lock(lock: BaseFileLock, activity: str | None) -> AbstractContextManager[object]:
    """Wait for a lock, and return a context manager that releases it.

    If another process holds the lock, a warning says that it is busy with `activity`, such as 'creating a model'.
    Pass None to wait silently.
    """
    try:
        return lock.acquire(blocking=activity is None)
    except Timeout:
        warn("Waiting for another process that is %s.", activity)
        return lock.acquire()


def probe_writable(folder: Path) -> None:
    """Raise the OSError that writing into `folder` would raise, so that long work can fail before it starts.

    The folder need not exist yet, and nothing is left behind.
    """
    nearest_existing = next(path for path in [folder, *folder.absolute().parents] if os.path.lexists(path))
    # tempfile is no use here: on Windows it mistakes a refusal for a name clash, and retries almost for ever.
    probe = _partial_file_in(nearest_existing)
    probe.touch(exist_ok=False)
    probe.unlink(missing_ok=True)


@contextmanager
def explain_write_errors(file: Path) -> Iterator[None]:
    """Turn an OSError into a SettingsError about `file`, which is a path that the user chose."""
    try:
        yield
    except OSError as error:
        raise SettingsError(f"{file} cannot be written: {error.strerror}. Choose another place for it.") from error


@contextmanager
def _ignore_unsupported_sync() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in SYNC_UNSUPPORTED:
            raise


def _partial_file_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}.partial"
