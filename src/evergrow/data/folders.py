"""A folder for each class."""

from collections.abc import Iterator
from pathlib import Path

from evergrow.data.decode import SUFFIXES
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError, some


def read_folders(root: Path) -> LabelledImages:
    entries = visible(root)
    folders = [entry for entry in entries if entry.is_dir()]
    if {"train", "test"} <= {folder.name.lower() for folder in folders}:
        raise DataError(f"{root} holds train and test folders, which are not classes. Name one of the two.")
    layout = f"Put each class's images in a folder of its own, such as {root / 'apple'}."
    if loose := [entry.name for entry in entries if _is_image(entry)]:
        raise DataError(f"{root} holds images that are in no class folder: {some(loose, 3)}. {layout}")
    if not folders:
        raise DataError(f"{root} holds no class folders. {layout}")
    files = [(label, str(file)) for label, folder in enumerate(folders) for file in images_under(folder)]
    labels = [label for label, _ in files]
    return LabelledImages.of(str(root), [folder.name for folder in folders], labels, lambda row: files[row][1])


def images_under(folder: Path) -> Iterator[Path]:
    return (file for file in files_under(folder) if file.suffix.lower() in SUFFIXES)


def files_under(folder: Path, parents: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files in a folder and its subfolders, by name. Links are followed, except back to a parent."""
    if (real := folder.resolve()) in parents:
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from files_under(entry, parents | {real})
        else:
            yield entry


def visible(folder: Path) -> list[Path]:
    """What a folder holds, by name, less what operating systems and tools hide there."""
    try:
        names = sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise DataError(f"{folder} cannot be listed: {error.strerror}.") from error
    return [folder / name for name in names if not is_hidden(name)]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()
