"""The files of a folder or of an archive, by name. Whatever reads a tree reads both alike."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evergrow.data.images.formats import ImageBytes, has_image_suffix, holds_image
from evergrow.data.sources.archives import Archive, Name
from evergrow.data.sources.folders import OF_TOOLS, entries, is_hidden, walk
from evergrow.errors import DataError

HIDDEN = "a name that starts with a dot is hidden. Rename it to make it a class"


@dataclass(frozen=True)
class Tree:
    path: Path
    names: list[Name]
    """These are its visible files, sorted."""
    folders: set[Name]
    source: Callable[[Name], str | ImageBytes]
    passed_over: dict[Name, str]
    """These were left out and may have been meant to count, each for this cause."""
    packed: bool = False
    sizes: Mapping[Name, int] = field(default_factory=dict)
    """The files of an archive have so many bytes."""

    def find(self, file: str) -> Name | None:
        """Give the file of that name which is nearest to the top."""
        return min((name for name in self.names if name.name == file), key=lambda name: len(name.parts), default=None)

    def is_image(self, name: Name) -> bool:
        return has_image_suffix(name.name) or holds_image(self.source(name))

    def read(self, name: Name) -> bytes:
        source = self.source(name)
        try:
            return source.content if isinstance(source, ImageBytes) else Path(source).read_bytes()
        except OSError as error:
            raise DataError(f"{source} cannot be read: {error.strerror}.") from error


def open_tree(path: Path) -> Tree:
    return _of_folder(path) if path.is_dir() else _of_archive(Archive(path))


def _of_folder(root: Path) -> Tree:
    names, folders, passed_over = [], set(), {}
    for entry in walk(root):
        name = Name(entry.relative_to(root).as_posix())
        if entry.is_dir():
            folders.add(name)
        elif has_image_suffix(name.name) or entry.exists():  # a lost image is reported with the unreadable ones
            names.append(name)
        else:
            passed_over[name] = "it is a link to nothing. Repair or remove it"
    for folder in (folder for level in _upper_levels(root) for folder in entries(level) if is_hidden(folder.name)):
        with suppress(DataError):  # it is a file, or closed to us
            passed_over |= _hidden_folders(Name(entry.relative_to(root).as_posix()) for entry in entries(folder))
    return Tree(root, names, folders, lambda name: str(root / name), passed_over)


def _upper_levels(root: Path) -> list[Path]:
    """Give the folders whose own may be the classes: this one, and any that is alone in it."""
    inner = [entry for entry in entries(root) if entry.is_dir() and not is_hidden(entry.name)]
    return [root, *(_upper_levels(inner[0]) if len(inner) == 1 and not inner[0].is_symlink() else [])]


def _of_archive(archive: Archive) -> Tree:
    def shown(names: Iterable[Name]) -> list[Name]:
        return sorted(name for name in names if not any(map(is_hidden, name.parts)))

    lost_images = {name for name in archive.links if has_image_suffix(name.name)}
    names = shown([*archive.files, *lost_images])
    folders = {*shown(archive.folders), *(folder for name in names for folder in name.parents)} - {Name()}
    passed_over = dict.fromkeys(
        shown(archive.links.keys() - lost_images), "it is a link to no file of the archive. Pack what it leads to"
    )
    passed_over |= _hidden_folders(archive.files)
    return Tree(archive.path, names, folders, archive, passed_over, packed=True, sizes=archive.sizes)


def _hidden_folders(files: Iterable[Name]) -> dict[Name, str]:
    """Give those that hold any of these files as an image."""
    images = (name for name in files if has_image_suffix(name.name) and not is_hidden(name.name))
    return {
        name.parent: HIDDEN
        for name in images
        if is_hidden(name.parent.name) and not OF_TOOLS.fullmatch(name.parent.name)
    }
