"""Listing the visible files of a folder or an archive.

A `Tree` is a complete listing. It has the same form for both, so that one reader serves folders and archives.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evergrow.data.images.formats import ImageBytes, has_image_content, has_image_suffix
from evergrow.data.sources.archives import Archive, RelativePath
from evergrow.errors import DataError

SYSTEM_FOLDER = re.compile(
    r"__MACOSX|@eaDir|\.(ipynb_checkpoints|thumbnails|cache|\.|trash.*)|[#@]recycle|\$RECYCLE\.BIN|(?-i:RECYCLER)"
    r"|#snapshot|@Recently-Snapshot|System Volume Information|lost\+found",
    re.IGNORECASE,
)
"""Folders in which systems and network drives keep thumbnails, snapshots and deleted files. They are never classes."""

# The reasons for skipping an entry. Each one completes the sentence "X is left out: ...".
HIDDEN_REASON = "a name that starts with a dot is hidden. Rename it to make it a class"
BROKEN_LINK_REASON = "it is a link to nothing. Repair or remove it"
OUTSIDE_LINK_REASON = "it is a link to something outside the archive. Add its target to the archive"


@dataclass(frozen=True)
class Tree:
    """The visible files and folders under a folder, or in an archive."""

    path: Path
    names: list[RelativePath]
    """The files, sorted."""
    folders: set[RelativePath]
    source: Callable[[RelativePath], str | ImageBytes]
    """Returns a file as an image source: its path on disk, or its content from the archive."""
    skipped: dict[RelativePath, str]
    """The entries that were left out although the user may have meant them to count, with the reason for each."""
    is_archive: bool = False
    is_on_disk: bool = False
    sizes: Mapping[RelativePath, int] = field(default_factory=dict)
    """The size of each file in bytes. Only archives have this."""

    def find(self, file_name: str) -> RelativePath | None:
        """Return the file with this name that is nearest to the top."""
        matches = (name for name in self.names if name.name == file_name)
        return min(matches, key=lambda name: len(name.parts), default=None)

    def is_image(self, name: RelativePath) -> bool:
        return has_image_suffix(name.name) or has_image_content(self.source(name))

    def read(self, name: RelativePath) -> bytes:
        source = self.source(name)
        if isinstance(source, ImageBytes):
            return source.content
        try:
            return Path(source).read_bytes()
        except OSError as error:
            raise DataError(f"{source} cannot be read: {error.strerror}.") from error


def open_tree(path: Path) -> Tree:
    """List a folder or an archive. Raises DataError."""
    return _tree_of_folder(path) if path.is_dir() else _tree_of_archive(Archive(path))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or bool(SYSTEM_FOLDER.fullmatch(name))


def visible_entries(folder: Path) -> list[Path]:
    """List the files and folders directly in a folder that are not hidden, sorted by name."""
    return [entry for entry in _all_entries(folder) if not is_hidden(entry.name)]


def walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the visible files and folders at any depth, sorted by name.

    Symbolic links are followed, unless they lead to a folder that contains them. `ancestors` is for the recursion.
    """
    ancestors = (*ancestors, folder.resolve())
    for entry in visible_entries(folder):
        if not entry.is_dir():
            yield entry
            continue
        is_loop = entry.is_symlink() and any(ancestor.is_relative_to(entry.resolve()) for ancestor in ancestors)
        if not is_loop:
            yield entry
            yield from walk(entry, ancestors)


def images_under(folder: Path) -> Iterator[Path]:
    """Yield the visible image files at any depth, recognised by their suffix or by their content."""
    for entry in walk(folder):
        if not entry.is_dir() and (has_image_suffix(entry.name) or has_image_content(entry)):
            yield entry


def _all_entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(entry.name for entry in folder.iterdir())]
    except OSError as error:
        raise DataError(f"{folder} cannot be listed: {error.strerror}.") from error


def _tree_of_folder(root: Path) -> Tree:
    def relative(entry: Path) -> RelativePath:
        return RelativePath(entry.relative_to(root).as_posix())

    names = []
    folders = set()
    skipped = {}
    for entry in walk(root):
        name = relative(entry)
        if entry.is_dir():
            folders.add(name)
        elif has_image_suffix(name.name) or entry.exists():
            names.append(name)  # a broken link to an image stays, and is reported with the other unreadable images
        else:
            skipped[name] = BROKEN_LINK_REASON

    for parent in _possible_parents_of_classes(root):
        for entry in _all_entries(parent):
            if is_hidden(entry.name):
                with suppress(DataError):  # the entry is a file, or we may not read it
                    skipped |= _hidden_image_folders(map(relative, _all_entries(entry)))
    return Tree(root, names, folders, lambda name: str(root / name), skipped, is_on_disk=True)


def _possible_parents_of_classes(root: Path) -> list[Path]:
    """Return the folders whose subfolders may be the classes: the root, and any chain of single folders below it."""
    subfolders = [entry for entry in visible_entries(root) if entry.is_dir()]
    if len(subfolders) == 1 and not subfolders[0].is_symlink():
        return [root, *_possible_parents_of_classes(subfolders[0])]
    return [root]


def _tree_of_archive(archive: Archive) -> Tree:
    def visible(names: Iterable[RelativePath]) -> list[RelativePath]:
        return sorted(name for name in names if not any(map(is_hidden, name.parts)))

    # As in a folder, a broken link to an image stays, and is reported with the other unreadable images.
    broken_image_links = {name for name in archive.links if has_image_suffix(name.name)}
    names = visible([*archive.files, *broken_image_links])
    implied_folders = {folder for name in names for folder in name.parents}
    folders = {*visible(archive.folders), *implied_folders} - {RelativePath()}
    skipped = dict.fromkeys(visible(archive.links.keys() - broken_image_links), OUTSIDE_LINK_REASON)
    skipped |= _hidden_image_folders(archive.files)
    return Tree(archive.path, names, folders, archive.read, skipped, is_archive=True, sizes=archive.sizes)


def _hidden_image_folders(files: Iterable[RelativePath]) -> dict[RelativePath, str]:
    """Return `Tree.skipped` entries for the hidden folders, other than system folders, that directly hold an image."""
    parents = (file.parent for file in files if has_image_suffix(file.name) and not is_hidden(file.name))
    return {
        parent: HIDDEN_REASON
        for parent in parents
        if is_hidden(parent.name) and not SYSTEM_FOLDER.fullmatch(parent.name)
    }
