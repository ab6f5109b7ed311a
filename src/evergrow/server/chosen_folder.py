"""Reading the labels of a folder that the user has chosen in the page, just as the command would read them.

The page sends the names of all the folder's files, and the content of those that may hold labels. It sends the photos
only later, once the user has agreed to the labels.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evergrow.data.formats.ambiguity import LabelsBesideFoldersError
from evergrow.data.formats.document import Choices
from evergrow.data.images.boxes import Region
from evergrow.data.images.formats import ImageBytes, has_image_suffix
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.archives import RelativePath
from evergrow.data.sources.class_folders import FOLDERS
from evergrow.data.sources.files import ArchiveFiles
from evergrow.data.sources.opening import read_tree
from evergrow.data.sources.trees import Tree, is_hidden
from evergrow.errors import DataError
from evergrow.utils.reporting import collect_warnings

PLACEHOLDER_IMAGE = b"P5 1 1 255 \0"
"""An image of one pixel, which stands in for every photo."""


def read_chosen_folder(paths: Sequence[str], contents: Mapping[str, bytes], classes: Collection[str]) -> dict[str, Any]:
    """Return the `labels` by path, the `hidden` files, and any `warnings`.

    Where the command would refuse the folder, the result has the cause as `doubt`. If the command would then offer
    `--layout folders`, the labels are those of that layout, for the user to confirm.

    Args:
        paths: All the files.
        contents: The content of some of them, by path.
        classes: The names of the model's classes.
    """
    reading: dict[str, Any] = {"labels": {}, "hidden": [], "warnings": []}
    try:
        return _read(paths, contents, classes, layout=None)
    except DataError as error:
        if isinstance(error, LabelsBesideFoldersError):
            with suppress(DataError):
                reading = _read(paths, contents, classes, FOLDERS)
        # The first sentence names the cause. The rest is advice for the command.
        cause = str(error).split(". ")[0].rstrip(".")
        return reading | {"doubt": f"{cause}."}


def _read(
    paths: Sequence[str], contents: Mapping[str, bytes], classes: Collection[str], layout: str | None
) -> dict[str, Any]:
    """Read the folder in a layout. Raises DataError if the labels are ambiguous, or are boxes.

    The command refuses photos that are in no class folder. Here they just get no label.
    """
    hidden = [path for path in paths if any(map(is_hidden, RelativePath(path).parts))]
    root, names = _split_root(sorted(map(RelativePath, set(paths) - {"", *hidden})))
    choices = Choices(layout=layout, purpose="train")

    def read(files: list[RelativePath]) -> tuple[LabelledImages, list[str]]:
        warnings: list[str] = []
        with collect_warnings(warnings):
            tree = _tree_of(root, files, contents)
            return read_tree(tree, tree.path, ArchiveFiles(tree), classes, choices), warnings

    try:
        images, warnings = read(names)
    except DataError:
        without_loose_photos = [name for name in names if len(name.parts) > 1 or not has_image_suffix(name.name)]
        if not any(has_image_suffix(name.name) for name in without_loose_photos):
            return {"labels": {}, "hidden": hidden, "warnings": []}
        if without_loose_photos == names:
            raise
        images, warnings = read(without_loose_photos)

    _refuse_boxes(images, set(paths))
    labels = {Path(str(images.path(row))).as_posix(): images.classes[label] for row, label in enumerate(images.labels)}
    return {"labels": labels, "hidden": hidden, "warnings": warnings}


def _split_root(names: list[RelativePath]) -> tuple[RelativePath, list[RelativePath]]:
    """If all files are in one folder, return that folder and their paths within it."""
    first_parts = {name.parts[0] for name in names}
    if len(first_parts) != 1 or any(len(name.parts) == 1 for name in names):
        return RelativePath(), names
    root = RelativePath(first_parts.pop())
    return root, [name.relative_to(root) for name in names]


def _tree_of(root: RelativePath, names: list[RelativePath], contents: Mapping[str, bytes]) -> Tree:
    def open_file(name: RelativePath) -> ImageBytes:
        path = str(root / name)
        placeholder = PLACEHOLDER_IMAGE if has_image_suffix(name.name) else b""
        return ImageBytes(path, contents.get(path, placeholder))

    folders = {folder for name in names for folder in name.parents} - {RelativePath()}
    return Tree(Path(root), names, folders, open_file, {})


def _refuse_boxes(images: LabelledImages, paths: Collection[str]) -> None:
    for row in range(len(images)):
        source = images[row]
        # A box that is given in pixels lies outside the placeholder, so its photo comes back with a fault.
        is_box_in_pixels = isinstance(source, ImageBytes) and source.fault and source.name in paths
        if isinstance(source, Region) or is_box_in_pixels:
            raise DataError("Its labels are boxes, which only the command `evergrow learn` cuts out.")
