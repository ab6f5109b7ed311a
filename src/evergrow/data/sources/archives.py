"""The files of a tar or zip archive, by name. An archive is never unpacked to the paths that it names."""

import posixpath
import stat
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

from evergrow.data.images.formats import ImageBytes
from evergrow.data.sources.spool import Spool
from evergrow.errors import DataError

ALWAYS_UNPACKED, MOST_EXPANSION = 10**9, 20
"""An archive may unpack to so many bytes, or to so many times its size. Photos hardly shrink."""
CHUNK, LONGEST_LINK, MOST_LINKS = 2**24, 4096, 40
DAMAGE = tarfile.TarError, zipfile.BadZipFile, NotImplementedError, zlib.error, EOFError, OSError, ValueError

Name = PurePosixPath


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz"))


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[Name, Callable[[], bytes]] = {}
        """These read each file, and each link to one."""
        self.sizes: dict[Name, int] = {}
        self.folders: set[Name] = set()
        self.links: dict[Name, Name] = {}
        """These links lead to no file of the archive. They are never followed."""
        kind = "zip" if path.suffix.lower() == ".zip" else "tar"
        try:
            self._list_zip() if kind == "zip" else self._list_tar()
        except DAMAGE as error:
            cause = str(error).splitlines()[0].rstrip(":.")
            raise DataError(f"{path} cannot be read as a {kind} archive ({cause}). Get a whole copy of it.") from error
        for name, target in list(self.links.items()):
            for _ in range(MOST_LINKS):
                target = self.links.get(target, target)
            if target in self.files:
                self.files[name], self.sizes[name] = self.files[target], self.sizes[target]
                del self.links[name]

    def __call__(self, name: Name) -> ImageBytes:
        title = str(self.path / name)
        if name in self.links:
            return ImageBytes(title, b"", f"it is a link to {self.links[name]}, which is no file of the archive")
        try:
            return ImageBytes(title, self.files[name]())
        except DAMAGE:
            return ImageBytes(title, b"", "the archive is damaged there")

    def _list_tar(self) -> None:
        """A compressed one cannot be read out of order, so its files are copied to one temporary file."""
        spool = None if self.path.suffix.lower() == ".tar" else Spool()
        with tarfile.open(self.path, "r:*" if spool else "r:") as archive:
            for member in archive:
                self._check_size(member.offset_data + member.size)
                self.sizes[name := Name(member.name)] = member.size
                if member.isdir():
                    self.folders.add(name)
                elif member.issym() or member.islnk():
                    self.links[name] = _target(name.parent if member.issym() else Name(), member.linkname)
                elif member.isfile() and not spool:
                    self.files[name] = partial(_part_of, self.path, member.offset_data, member.size)
                elif member.isfile() and spool and (content := archive.extractfile(member)):
                    self.files[name] = partial(spool.read, spool.size, member.size)
                    while chunk := content.read(CHUNK):
                        spool.append(chunk)

    def _list_zip(self) -> None:
        try:  # macOS and Linux write UTF-8 and do not say so
            archive = zipfile.ZipFile(self.path, metadata_encoding="utf-8")
        except UnicodeDecodeError:  # Windows writes the format's own default
            archive = zipfile.ZipFile(self.path)
        weakref.finalize(self, archive.close)
        self._check_size(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            self.sizes[name := Name(member.filename.replace("\\", "/"))] = member.file_size
            if member.filename.endswith(("/", "\\")):
                self.folders.add(name)
            elif member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise DataError(
                    f"{self.path} has a password, or an unusual compression. Unpack it, and name the folder."
                )
            elif stat.S_ISLNK(member.external_attr >> 16):
                self.links[name] = _target(name.parent, _unzipped(archive, member, LONGEST_LINK).decode())
            else:
                self.files[name] = partial(_unzipped, archive, member, member.file_size)

    def _check_size(self, unpacked: int) -> None:
        if unpacked > max(ALWAYS_UNPACKED, MOST_EXPANSION * self.path.stat().st_size):
            raise DataError(
                f"{self.path} unpacks to over {ALWAYS_UNPACKED // 10**9} GB, and over {MOST_EXPANSION} times its size. "
                "If you trust it, unpack it and name the folder."
            )


def _target(folder: Name, link: str) -> Name:
    return Name(posixpath.normpath(folder / link))


def _part_of(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)


def _unzipped(archive: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> bytes:
    with archive.open(member) as file:
        return file.read(most)
