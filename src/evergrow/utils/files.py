"""Files: reading the text that people type, locks, and writing so that a crash leaves either the old or the new."""

import os
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import BaseFileLock, Timeout

from evergrow.errors import EvergrowError, SettingsError
from evergrow.utils.notices import warn

PARTIAL = ".partial"
EXPORT_SUFFIX = ".onnx"
MOST_TEXT_BYTES = 20 * 10**6


def is_exported(path: Path) -> bool:
    """Say whether a path is meant as an exported file. A model's folder may have any name."""
    return path.suffix.lower() == EXPORT_SUFFIX and not path.expanduser().is_dir()


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("EVERGROW_CACHE") or shared / "evergrow").expanduser()


def path_from(what: str, given: object) -> Path:
    """`what` names the argument that is to be a path."""
    if not isinstance(given, str | os.PathLike):
        raise SettingsError(f"{what} cannot be {given!r}. Give a path.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 - Path's raises for a name such as ~old


def real_path(path: Path) -> Path:
    """Do as `Path.resolve` does, which before Python 3.13 raises for a link that leads to itself."""
    return Path(os.path.realpath(path))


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
    partial = _partial_in(file.parent)
    try:
        with partial.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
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
    """Make a rename in a folder outlast a loss of power."""
    if os.name == "posix":  # Windows cannot open a folder to sync it
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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


def _partial_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}{PARTIAL}"
