"""The files of a folder or of an archive, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from evergrow.data.archives import Name, open_archive
from evergrow.data.folders import check_layout, files_under, is_hidden
from evergrow.data.formats import Encoded, has_image_suffix, holds_image
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError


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
    archive = open_archive(path)
    return Tree(path, sorted(name for name in archive.members if not any(map(is_hidden, name.parts))), archive)


def read_tree(tree: Tree) -> LabelledImages:
    """A folder for each class. Folders that only wrap all the others, as packing a folder leaves them, are no class."""
    names = [name for name in tree.names if has_image_suffix(name.name) or holds_image(tree.source(name))]
    paths = [name.parts for name in names]
    while len({path[0] for path in paths}) == 1 and min(map(len, paths)) > 2:
        paths = [path[1:] for path in paths]
    check_layout(tree.path, {path[0] for path in paths if path[1:]}, [path[0] for path in paths if not path[1:]])
    return LabelledImages.by_label(str(tree.path), [path[0] for path in paths], lambda row: tree.source(names[row]))
