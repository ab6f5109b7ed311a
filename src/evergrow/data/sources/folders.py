"""Walking a folder, past what operating systems and tools hide there."""

import re
from collections.abc import Iterator
from pathlib import Path

from evergrow.data.images.formats import has_image_suffix, holds_image
from evergrow.errors import DataError

OF_TOOLS = re.compile(
    r"__MACOSX|@eaDir|\.(ipynb_checkpoints|thumbnails|cache|\.|trash.*)|[#@]recycle|\$RECYCLE\.BIN|(?-i:RECYCLER)"
    r"|#snapshot|@Recently-Snapshot|System Volume Information|lost\+found",
    re.IGNORECASE,
)
"""Systems and network drives keep thumbnails, snapshots and deleted files in these. They are never a class."""


def images_under(folder: Path) -> Iterator[Path]:
    files = (entry for entry in walk(folder) if not entry.is_dir())
    return (file for file in files if has_image_suffix(file.name) or holds_image(file))


def walk(folder: Path, inside: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Give all that is visible under a folder, by name. Links are followed, except to a folder that holds them."""
    inside = (*inside, folder.resolve())
    for entry in visible(folder):
        if not entry.is_dir():
            yield entry
        elif not (entry.is_symlink() and any(outer.is_relative_to(entry.resolve()) for outer in inside)):
            yield entry
            yield from walk(entry, inside)


def visible(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if not is_hidden(entry.name)]


def entries(folder: Path) -> list[Path]:
    """List all that a folder holds, by name."""
    try:
        return [folder / name for name in sorted(entry.name for entry in folder.iterdir())]
    except OSError as error:
        raise DataError(f"{folder} cannot be listed: {error.strerror}.") from error


def is_hidden(name: str) -> bool:
    return name.startswith(".") or bool(OF_TOOLS.fullmatch(name))
