"""Reading the members of a tar or zip archive by name.

An archive is never extracted to the paths that it names, so a malicious name cannot overwrite a file.
"""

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

ALWAYS_ALLOWED_BYTES = 10**9
"""Any archive may unpack to this size."""
MAX_EXPANSION = 20
"""Beyond that size, an archive may unpack to this many times its own size. Real photos hardly compress."""
COPY_CHUNK_BYTES = 2**24
MAX_LINK_BYTES = 4096
MAX_LINK_CHAIN = 40
"""The number of links to other links that are followed."""
ZIP_ENCRYPTED_FLAG = 1
DAMAGE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, NotImplementedError, zlib.error, EOFError, OSError, ValueError)

RelativePath = PurePosixPath
"""A path from the top of an archive or folder, with forward slashes on every system."""


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz"))


class Archive:
    """The listing of an archive. The constructor raises DataError if the archive is damaged or too large."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[RelativePath, Callable[[], bytes]] = {}
        """A function that reads the content, for each file and each link to a file."""
        self.sizes: dict[RelativePath, int] = {}
        self.folders: set[RelativePath] = set()
        self.links: dict[RelativePath, RelativePath] = {}
        """The target of each link that does not lead to a file in the archive. These links are never followed."""
        kind = "zip" if path.suffix.lower() == ".zip" else "tar"
        try:
            if kind == "zip":
                self._list_zip()
            else:
                self._list_tar()
        except DAMAGE_ERRORS as error:
            cause = str(error).splitlines()[0].rstrip(":.")
            raise DataError(f"{path} cannot be read as a {kind} archive ({cause}). Get a complete copy.") from error
        self._resolve_links()

    def read(self, name: RelativePath) -> ImageBytes:
        """Return a member's content. If it cannot be read, the result's `fault` says why."""
        full_name = str(self.path / name)
        if name in self.links:
            return ImageBytes(full_name, b"", f"it is a link to {self.links[name]}, which is not a file in the archive")
        try:
            return ImageBytes(full_name, self.files[name]())
        except DAMAGE_ERRORS:
            return ImageBytes(full_name, b"", "the archive is damaged there")

    def _list_tar(self) -> None:
        # A compressed tar archive can only be read in order, so its files are copied to one temporary file.
        spool = None if self.path.suffix.lower() == ".tar" else Spool()
        with tarfile.open(self.path, "r:*" if spool else "r:") as archive:
            for member in archive:
                self._check_size(member.offset_data + member.size)
                name = RelativePath(member.name)
                self.sizes[name] = member.size
                if member.isdir():
                    self.folders.add(name)
                elif member.issym():
                    self.links[name] = _link_target(name.parent, member.linkname)
                elif member.islnk():  # a hard link's target is relative to the top of the archive
                    self.links[name] = _link_target(RelativePath(), member.linkname)
                elif member.isfile() and not spool:
                    self.files[name] = partial(_read_range, self.path, member.offset_data, member.size)
                elif member.isfile() and spool and (content := archive.extractfile(member)):
                    self.files[name] = partial(spool.read, spool.size, member.size)
                    while chunk := content.read(COPY_CHUNK_BYTES):
                        spool.append(chunk)

    def _list_zip(self) -> None:
        try:
            # macOS and Linux write names in UTF-8 without setting the flag that says so.
            archive = zipfile.ZipFile(self.path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            # Windows writes them in the format's default encoding, code page 437.
            archive = zipfile.ZipFile(self.path)
        weakref.finalize(self, archive.close)
        self._check_size(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            name = RelativePath(member.filename.replace("\\", "/"))
            self.sizes[name] = member.file_size
            is_encrypted = member.flag_bits & ZIP_ENCRYPTED_FLAG
            unix_mode = member.external_attr >> 16
            if member.filename.endswith(("/", "\\")):
                self.folders.add(name)
            elif is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise DataError(
                    f"{self.path} has a password, or an unusual compression. Unpack it, and name the folder."
                )
            elif stat.S_ISLNK(unix_mode):
                link = _read_zip_member(archive, member, MAX_LINK_BYTES).decode()
                self.links[name] = _link_target(name.parent, link)
            else:
                self.files[name] = partial(_read_zip_member, archive, member, member.file_size)

    def _resolve_links(self) -> None:
        """Move each link that leads to a file in the archive from `links` to `files`."""
        for name, target in list(self.links.items()):
            for _ in range(MAX_LINK_CHAIN):
                target = self.links.get(target, target)
            if target in self.files:
                self.files[name] = self.files[target]
                self.sizes[name] = self.sizes[target]
                del self.links[name]

    def _check_size(self, unpacked_bytes: int) -> None:
        """Refuse a decompression bomb."""
        if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * self.path.stat().st_size):
            raise DataError(
                f"{self.path} unpacks to over {ALWAYS_ALLOWED_BYTES // 10**9} GB, "
                f"and over {MAX_EXPANSION} times its size. If you trust it, unpack it and name the folder."
            )


def _link_target(folder: RelativePath, link: str) -> RelativePath:
    return RelativePath(posixpath.normpath(folder / link))


def _read_range(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)


def _read_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, max_bytes: int) -> bytes:
    with archive.open(member) as file:
        return file.read(max_bytes)
