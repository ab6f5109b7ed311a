"""Which reader takes the labelled images that a user gave."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from evergrow.data.formats.finding import read_file, read_folder, read_frame
from evergrow.data.images.decode import path_of, warn_anew
from evergrow.data.labelled import Asked, LabelledImages, known_names
from evergrow.data.sources.archives import Name
from evergrow.data.sources.files import Files, packed_files
from evergrow.data.sources.folders import images_under, visible
from evergrow.data.sources.layout import read_classes
from evergrow.data.sources.pairs import read_lists, read_pairs
from evergrow.data.sources.trees import Tree, open_tree
from evergrow.errors import DataError, SettingsError, option, some, typed
from evergrow.utils.extras import require_extra

SPLITS = ("train", "validation", "test")


def open_labelled(
    data: Any, labels: Any = None, *, expected: Collection[str] = (), columns: Sequence[str] | None = None
) -> LabelledImages:
    """`expected` are classes that were asked for or are known, and keep their spelling.

    `columns` name a table's two: images, then labels.
    """
    warn_anew()
    if columns is not None:
        if isinstance(columns, str) or not isinstance(columns, Sequence) or len(set(map(str, columns))) != 2:
            example = option("columns", ["file", "species"])
            raise SettingsError(f"Give two headings, of the images and of the labels, such as {example}.")
        columns = list(map(str, columns))
    return _open(data, labels, expected, columns).spelled_as(expected)


def _open(data: Any, labels: Any, expected: Collection[str], columns: Sequence[str] | None) -> LabelledImages:
    if isinstance(data, str | os.PathLike) and labels is None:
        return _open_path(data, expected, columns)
    if hasattr(data, "iloc") and hasattr(data, "columns") and labels is None:  # of pandas
        return read_frame(data, expected, columns)
    if hasattr(data, "cast_column") and labels is None:  # of Hugging Face's `datasets`
        if isinstance(data, Mapping):
            raise DataError(f"The data set holds the splits {some(list(data))}. Give one of them, as data[name].")
        require_extra("data", "Reading a Hugging Face data set")
        from evergrow.data.sources.parquet import read_dataset

        return read_dataset(data, columns)
    _refuse_columns(columns)
    if labels is not None:
        return read_lists(data, labels)
    if isinstance(data, LabelledImages):
        return data
    return read_lists(*data) if isinstance(data, tuple) and len(data) == 2 else read_pairs(data)


def open_task(
    data: Any,
    labels: Any,
    known: Collection[str],
    classes: object,
    per_class: int | None = None,
    columns: Sequence[str] | None = None,
) -> LabelledImages:
    """Open the classes that were asked for, or all, for a model that knows some already.

    The folders that `sort` makes are read as their classes, also after some have been emptied.
    """
    asked: tuple[str, ...] | None = None if classes is None else Asked(known_names(classes, known))
    found = open_labelled(data, labels, expected=asked or known, columns=columns)
    if asked is None and (filled := set(found.filled_classes())):
        asked = tuple(name for name in found.classes if name in filled or name not in known)
    return found.select(asked, per_class)


def open_split(root: Path, split: str) -> LabelledImages:
    """Open one split of a data set: the folder `root/train`, say, or the files `root/train-*.parquet`."""
    root = existing(root)
    if not has_split(root, split):
        raise DataError(f"{root} has no {split} split. It needs a folder {split}/, or files {split}-*.parquet.")
    return _open_path([*_split_folders(root, split), root / split][0])


def has_split(root: Path, split: str) -> bool:
    return root.is_dir() and bool(_split_folders(root, split) or _split_files(root, split))


def existing(path: str | os.PathLike[str]) -> Path:
    if not ((found := path_of(path)) and os.path.exists(found)):  # noqa: PTH110 - Path's raises for a name too long
        if address := re.match(r"(\w{2,}):/", os.fspath(path)):  # the rest may hold a password
            raise DataError(
                f"The {address[1]} address is not a file or folder. Only `watch` reads streams, as SCHEME://HOST."
            )
        raise DataError(f"{os.fspath(path) or 'An empty path'} does not exist. Check the path.")
    return Path(found)


def _open_path(
    given: str | os.PathLike[str], expected: Collection[str] = (), columns: Sequence[str] | None = None
) -> LabelledImages:
    """It may also lead into an archive, or name a split of Parquet files as if that were a folder."""
    path = Path(path_of(given) or "")
    if packed := packed_files(path):
        if packed.is_file(path):
            return read_file(path, packed, expected, columns)
        return read_tree(packed.tree, path, packed, expected, columns, packed.inside(path))
    if path.name in SPLITS and not path.exists() and path.parent.is_dir() and _split_files(path.parent, path.name):
        return _read_parquet(path, _split_files(path.parent, path.name), columns)
    if not existing(given).is_dir():
        if path.suffix.lower() != ".parquet":
            return read_file(path, Files(), expected, columns)
        return _read_parquet(path, [path], columns)
    if not (files := _parquet_files(path)) or any(any(images_under(each)) for each in visible(path) if each.is_dir()):
        return read_tree(open_tree(path), path, Files(), expected, columns)
    if len(splits := sorted({_split_of(file) for file in files} & set(SPLITS), key=SPLITS.index)) > 1:
        raise DataError(f"{path} holds the splits {some(splits)}. Name one of them, such as {typed(path / splits[0])}.")
    return _read_parquet(path, files, columns)


def read_tree(
    tree: Tree,
    top: Path,
    files: Files,
    expected: Collection[str],
    columns: Sequence[str] | None,
    inside: Name | None = None,
) -> LabelledImages:
    names = [tree.path / name for name in tree.names if not inside or name.is_relative_to(inside)]
    if found := read_folder(top, names, files, expected, columns):
        return found
    _refuse_columns(columns)
    return read_classes(tree, expected, inside)


def _refuse_columns(columns: Sequence[str] | None) -> None:
    if columns:
        raise SettingsError(f"{option('columns')} is for a table, such as a CSV file, and this is none. Leave it out.")


def _read_parquet(origin: Path, files: list[Path], columns: Sequence[str] | None) -> LabelledImages:
    require_extra("data", "Reading Parquet")
    from evergrow.data.sources.parquet import read_parquet

    return read_parquet(origin, files, columns)


def _parquet_files(root: Path) -> list[Path]:
    """List a folder's Parquet files, or else those of its one folder that has any, as in a data set from the Hub."""

    def within(folder: Path) -> list[Path]:
        return [entry for entry in visible(folder) if entry.suffix.lower() == ".parquet"]

    if files := within(root):
        return files
    inner = [files for entry in visible(root) if entry.is_dir() and (files := within(entry))]
    return inner[0] if len(inner) == 1 else []


def _split_folders(root: Path, split: str) -> list[Path]:
    return [entry for entry in visible(root) if entry.is_dir() and entry.name.lower() == split]


def _split_files(root: Path, split: str) -> list[Path]:
    return [file for file in _parquet_files(root) if _split_of(file) == split]


def _split_of(file: Path) -> str:
    return re.split(r"[-_.]", file.name.lower())[0]
