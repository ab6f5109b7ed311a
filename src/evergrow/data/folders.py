"""A folder for each class."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from evergrow.data.formats import has_image_suffix, holds_image
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError, some

HELD_OUT = ("test", "val", "valid", "validation")


def read_folders(root: Path) -> LabelledImages:
    entries = visible(root)
    folders = [entry for entry in entries if entry.is_dir()]
    check_layout(root, [folder.name for folder in folders], [entry.name for entry in entries if _is_image(entry)])
    if len(folders) == 1 and folders[0].name.lower() in ("train", *HELD_OUT) and _holds_only_folders(folders[0]):
        raise DataError(f"{root} holds only the folder {folders[0].name}, which is not a class. Name {folders[0]}.")
    files = [(label, str(file)) for label, folder in enumerate(folders) for file in images_under(folder)]
    labels = [label for label, _ in files]
    return LabelledImages.of(str(root), [folder.name for folder in folders], labels, lambda row: files[row][1])


def check_layout(root: Path, folders: Collection[str], loose_images: Sequence[str]) -> None:
    """Refuse a place whose folders are not its classes."""
    lower = {folder.lower() for folder in folders}
    if "train" in lower and (held_out := [name for name in HELD_OUT if name in lower]):
        raise DataError(f"{root} holds train and {held_out[0]} folders, which are not classes. Give one of them alone.")
    layout = f"Put each class's images in a folder of its own, such as {root / 'apple'}."
    if loose_images:
        raise DataError(f"{root} holds images that are in no class folder: {some(loose_images, 3)}. {layout}")
    if not folders:
        raise DataError(f"{root} holds no class folders. {layout}")


def images_under(folder: Path) -> Iterator[Path]:
    return filter(_is_image, files_under(folder))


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
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")  # the last holds a Synology drive's thumbnails


def _is_image(path: Path) -> bool:
    return not path.is_dir() and (has_image_suffix(path.name) or holds_image(path))


def _holds_only_folders(folder: Path) -> bool:
    return not any(map(_is_image, visible(folder))) and any(images_under(folder))
