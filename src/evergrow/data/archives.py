"""The files of a tar or zip archive, by name. An archive is never unpacked to the paths that it names."""

import shutil
import tarfile
import tempfile
import threading
import weakref
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from evergrow.data.formats import Encoded
from evergrow.errors import DataError

ALWAYS_UNPACKED, MOST_EXPANSION = 10**9, 20
"""An archive may unpack to so many bytes, or to so many times its size. Photos hardly shrink."""

Name = PurePosixPath


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz"))


def open_archive(path: Path) -> "_Tar | _Zip":
    kind = "zip" if path.suffix.lower() == ".zip" else "tar"
    try:
        return _Zip(path) if kind == "zip" else _Tar(path)
    except UnicodeDecodeError:
        raise DataError(f"{path} has file names that are not UTF-8. Unpack it, and name the folder.") from None
    except (tarfile.TarError, zipfile.BadZipFile, NotImplementedError, zlib.error, EOFError, OSError) as error:
        cause = str(error).splitlines()[0].rstrip(":.")
        raise DataError(f"{path} cannot be read as a {kind} archive ({cause}). Get a whole copy of it.") from error


class _Tar:
    """A compressed one cannot be read out of order, so its files are copied to one temporary file."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        plain = path.suffix.lower() == ".tar"
        self._file: IO[bytes] = path.open("rb") if plain else tempfile.TemporaryFile()  # noqa: SIM115 - closed with this
        weakref.finalize(self, self._file.close)
        self.members: dict[Name, tuple[int, int]] = {}
        with tarfile.open(path, "r:" if plain else "r:*") as archive:
            for member in archive:
                _check_size(path, member.offset_data + member.size)
                if member.isfile() and (content := archive.extractfile(member)):
                    self.members[Name(member.name)] = member.offset_data if plain else self._file.tell(), member.size
                    if not plain:
                        shutil.copyfileobj(content, self._file)

    def __call__(self, name: Name) -> Encoded:
        start, size = self.members[name]
        with self._lock:
            self._file.seek(start)
            return Encoded(f"{name} in {self._path}", self._file.read(size))


class _Zip:
    def __init__(self, path: Path) -> None:
        self._path, self._archive = path, zipfile.ZipFile(path, metadata_encoding="utf-8")
        weakref.finalize(self, self._archive.close)
        files = [member for member in self._archive.infolist() if not member.filename.endswith(("/", "\\"))]
        _check_size(path, sum(member.file_size for member in files))
        usual = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
        if any(member.flag_bits & 1 or member.compress_type not in usual for member in files):
            raise DataError(f"{path} has a password, or an unusual compression. Unpack it, and name the folder.")
        self.members = {Name(member.filename.replace("\\", "/")): member for member in files}

    def __call__(self, name: Name) -> Encoded:
        try:
            with self._archive.open(member := self.members[name]) as file:
                content = file.read(member.file_size)
        except (zipfile.BadZipFile, NotImplementedError, zlib.error, EOFError, OSError, ValueError):
            content = b""  # it is then reported with the other damaged images
        return Encoded(f"{name} in {self._path}", content)


def _check_size(path: Path, unpacked: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED, MOST_EXPANSION * path.stat().st_size):
        raise DataError(
            f"{path} unpacks to over {ALWAYS_UNPACKED // 10**9} GB, and over {MOST_EXPANSION} times its size. "
            "If you trust it, unpack it and name the folder."
        )
