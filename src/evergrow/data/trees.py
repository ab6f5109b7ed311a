"""The files of a folder or of a tar archive, by name. An archive is never unpacked to the paths that it names."""

import shutil
import tarfile
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from evergrow.data.decode import Encoded
from evergrow.data.folders import files_under, is_hidden
from evergrow.errors import DataError

MOST_UNPACKED = 8 * 10**9
"""Bytes. A compressed archive cannot be read out of order, so its files are copied to one temporary file."""

Name = PurePosixPath


@dataclass(frozen=True)
class Tree:
    path: Path
    names: list[Name]
    source: Callable[[Name], str | Encoded]

    def find(self, file: str) -> Name | None:
        """The file of that name which is nearest to the top."""
        return min((name for name in self.names if name.name == file), key=lambda name: len(name.parts), default=None)

    def read(self, name: Name) -> bytes:
        source = self.source(name)
        try:
            return source.content if isinstance(source, Encoded) else Path(source).read_bytes()
        except OSError as error:
            raise DataError(f"{source} cannot be read: {error.strerror}.") from error


def open_tree(path: Path) -> Tree:
    if path.is_dir():
        names = [Name(file.relative_to(path).as_posix()) for file in files_under(path)]
        return Tree(path, names, lambda name: str(path / name))
    try:
        archive = _Archive(path)
    except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
        cause = str(error).splitlines()[0].rstrip(":.")
        raise DataError(f"{path} cannot be read as a tar archive ({cause}). Download it again.") from error
    return Tree(path, sorted(archive.places), archive)


class _Archive:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        plain = path.suffix.lower() == ".tar"
        self._file: IO[bytes] = path.open("rb") if plain else tempfile.TemporaryFile()  # noqa: SIM115 - closed with this
        weakref.finalize(self, self._file.close)
        self.places: dict[Name, tuple[int, int]] = {}
        with tarfile.open(path, "r:" if plain else "r:*") as archive:
            for member in _files(archive):
                start = member.offset_data if plain else self._copy(archive, member)
                self.places[Name(member.name)] = start, member.size

    def __call__(self, name: Name) -> Encoded:
        start, size = self.places[name]
        with self._lock:
            self._file.seek(start)
            return Encoded(f"{name} in {self._path}", self._file.read(size))

    def _copy(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> int:
        start, content = self._file.tell(), archive.extractfile(member)
        if start + member.size > MOST_UNPACKED:
            raise DataError(
                f"{self._path} unpacks to over {MOST_UNPACKED // 10**9} GB. Unpack it, and name the folder."
            )
        assert content
        shutil.copyfileobj(content, self._file)
        return start


def _files(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    return (member for member in archive if member.isfile() and not any(map(is_hidden, Name(member.name).parts)))
