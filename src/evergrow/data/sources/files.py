"""Files by their paths, on the disk or in an archive, where a path goes on from the archive's own."""

import os
from functools import cached_property
from pathlib import Path

from evergrow.data.images.formats import ImageBytes, has_image_suffix
from evergrow.data.sources.archives import Name, is_archive
from evergrow.data.sources.folders import visible, walk
from evergrow.data.sources.trees import Tree, open_tree
from evergrow.errors import DataError
from evergrow.utils.files import when_free


class Files:
    """The disk, of which only as much is listed as is asked for."""

    def under(self, folder: Path) -> list[Path]:
        """Give the visible files at any depth."""
        return [entry for entry in walk(folder) if not entry.is_dir()]

    def within(self, folder: Path) -> list[Path]:
        """Give the visible files and folders at its top, or nothing if there is no such folder."""
        return visible(folder) if self.is_folder(folder) else []

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)  # noqa: PTH113 - Path's raises for a text that is too long to be a name

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)  # noqa: PTH112

    def source(self, path: Path) -> str | ImageBytes:
        return str(path)

    def read(self, path: Path, most: int) -> bytes:
        """Raises DataError, also for more than `most` bytes."""
        try:
            if self._size(path) > most:
                raise DataError(f"{path} is larger than {most // 10**6} MB. Check that it is the right file.")
            source = self.source(path)
            if isinstance(source, ImageBytes) and source.fault:
                raise DataError(f"{path} cannot be read: {source.fault}.")
            return source.content if isinstance(source, ImageBytes) else when_free(path.read_bytes)
        except OSError as error:
            raise DataError(f"{path} cannot be read: {error.strerror}.") from error

    def images_under(self, folder: Path) -> list[Path]:
        return [file for file in self.under(folder) if has_image_suffix(file.name)]

    def _size(self, path: Path) -> float:
        return float("inf") if path.is_char_device() else path.stat().st_size


class PackedFiles(Files):
    """An archive. No path leads out of it."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self._names = tree, {tree.path / name: name for name in tree.names}

    def under(self, folder: Path) -> list[Path]:
        return [path for path in self._names if path.is_relative_to(folder)] if self.is_folder(folder) else []

    def within(self, folder: Path) -> list[Path]:
        return self._children.get(folder, [])

    def is_file(self, path: Path) -> bool:
        return path in self._names

    def is_folder(self, path: Path) -> bool:
        return path in self._children

    def source(self, path: Path) -> str | ImageBytes:
        name = self._names.get(path)
        return self.tree.source(name) if name else ImageBytes(str(path), b"", "the archive has no such file")

    def inside(self, path: Path) -> Name | None:
        return Name(path.relative_to(self.tree.path).as_posix()) if path != self.tree.path else None

    def _size(self, path: Path) -> float:
        return self.tree.sizes.get(self._names[path], 0)

    @cached_property
    def _children(self) -> dict[Path, list[Path]]:
        children: dict[Path, list[Path]] = {self.tree.path / folder: [] for folder in {Name(), *self.tree.folders}}
        for name in sorted([*self.tree.folders, *self.tree.names]):
            children.get(self.tree.path / name.parent, []).append(self.tree.path / name)
        return children


def packed_files(path: Path) -> PackedFiles | None:
    """Open the archive that a path names, or leads into."""
    archive = next((outer for outer in (path, *path.parents) if is_archive(outer) and Files().is_file(outer)), None)
    return PackedFiles(open_tree(archive)) if archive else None


def above(path: Path) -> Path:
    """Do as `Path.parent` does, also for `.` and `..`."""
    return path / ".." if path.name in ("", "..") else path.parent


def own_name(path: Path) -> str:
    """Do as `Path.name` does, also for `.` and `..`."""
    return path.resolve().name if path.name in ("", "..") else path.name
