"""One interface for looking up files by path, on disk or inside an archive.

Annotation files refer to photos and to other files by path, and these classes resolve such paths. A path into an
archive continues from the archive's own path, as in `photos.zip/labels.csv`.
"""

import math
import os
from functools import cached_property
from pathlib import Path

from evergrow.data.images.formats import ImageBytes, has_image_suffix
from evergrow.data.sources.archives import RelativePath, is_archive
from evergrow.data.sources.trees import Tree, open_tree, visible_entries, walk
from evergrow.errors import DataError
from evergrow.utils.files import retry_while_busy


class Files:
    """The files on disk. Unlike a `Tree`, this lists only the folders that it is asked about."""

    def under(self, folder: Path) -> list[Path]:
        """Return the visible files in a folder, at any depth."""
        return [entry for entry in walk(folder) if not entry.is_dir()]

    def images_under(self, folder: Path) -> list[Path]:
        """Return the visible files with an image suffix, at any depth."""
        return [file for file in self.under(folder) if has_image_suffix(file.name)]

    def children(self, folder: Path) -> list[Path]:
        """Return the visible files and folders directly in a folder, or an empty list if there is no such folder."""
        return visible_entries(folder) if self.is_folder(folder) else []

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises for a name that is too long

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)  # noqa: PTH112 - as above

    def source(self, path: Path) -> str | ImageBytes:
        """Return a file as an image source."""
        return str(path)

    def read(self, path: Path, max_bytes: int) -> bytes:
        """Return a file's content. Raises DataError if it cannot be read or is larger than `max_bytes`."""
        try:
            if self._size(path) > max_bytes:
                raise DataError(f"{path} is larger than {max_bytes // 10**6} MB. Check that it is the right file.")
            source = self.source(path)
            if not isinstance(source, ImageBytes):
                return retry_while_busy(path.read_bytes)
        except OSError as error:
            raise DataError(f"{path} cannot be read: {error.strerror}.") from error
        if source.fault:
            raise DataError(f"{path} cannot be read: {source.fault}.")
        return source.content

    def _size(self, path: Path) -> float:
        return math.inf if path.is_char_device() else path.stat().st_size


class ArchiveFiles(Files):
    """The files in an archive. No path can lead out of the archive."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._name_by_path = {tree.path / name: name for name in tree.names}

    def under(self, folder: Path) -> list[Path]:
        if not self.is_folder(folder):
            return []
        return [path for path in self._name_by_path if path.is_relative_to(folder)]

    def children(self, folder: Path) -> list[Path]:
        return self._children_by_folder.get(folder, [])

    def is_file(self, path: Path) -> bool:
        return path in self._name_by_path

    def is_folder(self, path: Path) -> bool:
        return path in self._children_by_folder

    def source(self, path: Path) -> str | ImageBytes:
        if path not in self._name_by_path:
            return ImageBytes(str(path), b"", "the archive has no such file")
        return self.tree.source(self._name_by_path[path])

    def relative_path(self, path: Path) -> RelativePath | None:
        """Return the part of a path that lies inside the archive, or None for the archive itself."""
        if path == self.tree.path:
            return None
        return RelativePath(path.relative_to(self.tree.path).as_posix())

    def _size(self, path: Path) -> float:
        return self.tree.sizes.get(self._name_by_path[path], 0)

    @cached_property
    def _children_by_folder(self) -> dict[Path, list[Path]]:
        root = self.tree.path
        children: dict[Path, list[Path]] = {root / folder: [] for folder in {RelativePath(), *self.tree.folders}}
        for name in sorted([*self.tree.folders, *self.tree.names]):
            parent = root / name.parent
            if parent in children:
                children[parent].append(root / name)
        return children


def open_enclosing_archive(path: Path) -> ArchiveFiles | None:
    """Open the archive that a path names or leads into. Return None if there is no such archive."""
    for candidate in (path, *path.parents):
        if is_archive(candidate) and Files().is_file(candidate):
            return ArchiveFiles(open_tree(candidate))
    return None


def parent_folder(path: Path) -> Path:
    """Like `Path.parent`, but also correct for `.` and `..`."""
    return path / ".." if path.name in ("", "..") else path.parent


def base_name(path: Path) -> str:
    """Like `Path.name`, but also correct for `.` and `..`."""
    return path.resolve().name if path.name in ("", "..") else path.name
