"""Reading a folder that is chosen in the page as the command would read it, from the names of its files."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from evergrow.data.images.boxes import Region
from evergrow.data.images.formats import ImageBytes, has_image_suffix
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.archives import RelativePath
from evergrow.data.sources.files import ArchiveFiles
from evergrow.data.sources.opening import read_tree
from evergrow.data.sources.trees import Tree, is_hidden
from evergrow.errors import DataError
from evergrow.utils.reporting import collect_warnings

ONE_PIXEL = b"P5 1 1 255 \0"
"""This stands for each photo, none of which has been sent yet."""


def labels_of_folder(paths: Sequence[str], contents: Mapping[str, bytes], known: Collection[str]) -> dict[str, Any]:
    """Give the label of each photo that has one, the hidden files, and any warnings. Raises DataError for a doubt.

    The command refuses photos that are in no class folder. Here they just have no label.
    """
    hidden = [path for path in paths if any(map(is_hidden, RelativePath(path).parts))]
    names = sorted(map(RelativePath, set(paths) - {"", *hidden}))
    is_one_folder = len({name.parts[0] for name in names}) == 1 and all(name.parts[1:] for name in names)
    root = RelativePath(names[0].parts[0] if is_one_folder else "")
    names = [name.relative_to(root) for name in names]
    nested = [name for name in names if name.parts[1:] or not has_image_suffix(name.name)]
    warnings: list[str] = []
    try:
        with collect_warnings(warnings):
            data = _read(root, names, contents, known)
    except DataError:
        if not any(has_image_suffix(name.name) for name in nested):
            return {"labels": {}, "hidden": hidden, "warnings": []}
        if nested == names:
            raise
        with collect_warnings(warnings := []):
            data = _read(root, nested, contents, known)
    sources = [data[row] for row in range(len(data))]
    given = set(paths)
    if any(
        isinstance(each, Region) or (isinstance(each, ImageBytes) and each.fault and each.name in given)
        for each in sources
    ):
        raise DataError("Its labels are boxes, which only the command `evergrow learn` cuts out.")
    labels = {Path(str(data.path(row))).as_posix(): data.classes[label] for row, label in enumerate(data.labels)}
    return {"labels": labels, "hidden": hidden, "warnings": warnings}


def _read(
    root: RelativePath, names: list[RelativePath], contents: Mapping[str, bytes], known: Collection[str]
) -> LabelledImages:
    def source(name: RelativePath) -> ImageBytes:
        return ImageBytes(
            str(root / name), contents.get(str(root / name), ONE_PIXEL if has_image_suffix(name.name) else b"")
        )

    folders = {folder for name in names for folder in name.parents} - {RelativePath()}
    tree = Tree(Path(root), names, folders, source, {})
    return read_tree(tree, tree.path, ArchiveFiles(tree), known, None)
