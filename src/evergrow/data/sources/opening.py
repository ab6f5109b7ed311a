"""The entry point for labelled data: choosing the reader for whatever the user passed."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evergrow.data.class_names import RequestedClasses, known_names
from evergrow.data.formats.discovery import read_annotated_folder, read_data_frame, read_named_file
from evergrow.data.formats.document import NO_CHOICES, Choices
from evergrow.data.formats.layouts import checked_layout
from evergrow.data.images.decoding import reset_warnings
from evergrow.data.images.inputs import path_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.archives import RelativePath
from evergrow.data.sources.class_folders import FOLDERS, read_class_folders
from evergrow.data.sources.files import Files, open_enclosing_archive
from evergrow.data.sources.in_memory import is_data_frame, read_lists, read_pairs
from evergrow.data.sources.trees import Tree, images_under, open_tree, visible_entries
from evergrow.errors import DataError, SettingsError, as_argument, as_option, first_few
from evergrow.utils.extras import require_extra

SPLITS = ("train", "validation", "test")
SERVER_INDEX = ".index.sqlite"
"""The file that marks the photo folder of `evergrow serve`, whose subfolders are always classes."""
SERVER_BOXES = ".boxes"
"""The hidden subfolder there for the photos that the model has learned boxes of, and that have no class as a whole."""


def open_labelled(
    data: Any,
    labels: Any = None,
    *,
    expected: Collection[str] = (),
    choices: Choices = NO_CHOICES,
) -> LabelledImages:
    """Open labelled images in any of the forms that docs/reference/data.md lists. Raises DataError.

    `labels` goes with a list of images. `expected` holds the classes that were requested or are already known: they
    keep their spelling, and can settle an ambiguous layout.
    """
    reset_warnings()
    return _open(data, labels, expected, choices).spelled_as(expected)


def parse_choices(columns: object = None, layout: object = None) -> Choices:
    """Check the arguments `columns` and `layout` that `Classifier.learn` describes. Raises SettingsError."""
    return Choices(
        columns=None if columns is None else _checked_columns(columns),
        layout=None if layout is None else checked_layout(layout),
    )


def open_task(
    data: Any,
    labels: Any,
    known: Collection[str],
    classes: object,
    per_class: int | None = None,
    choices: Choices = NO_CHOICES,
) -> LabelledImages:
    """Open the data to teach to a model that already has the `known` classes.

    If `classes` is None, all classes are used, except known ones without images. That lets the folders that `sort`
    writes be learned even after the user has emptied some of them.
    """
    requested = None if classes is None else RequestedClasses(known_names(classes, known))
    images = open_labelled(data, labels, expected=requested or known, choices=replace(choices, purpose="train"))
    if requested is not None:
        return images.select(requested, per_class)
    filled = set(images.filled_classes())
    if not filled:
        return images.select(None, per_class)
    return images.select([name for name in images.classes if name in filled or name not in known], per_class)


def open_split(root: Path, split: str) -> LabelledImages:
    """Open one split of a data set, such as the folder `root/train` or the files `root/train-*.parquet`."""
    root = existing_path(root)
    if not has_split(root, split):
        raise DataError(f"{root} has no {split} split. It needs a folder {split}/, or files {split}-*.parquet.")
    folders = _split_folders(root, split)
    choices = Choices(purpose="train" if split == "train" else "test")
    return _open_path(folders[0] if folders else root / split, (), choices)


def has_split(root: Path, split: str) -> bool:
    return root.is_dir() and bool(_split_folders(root, split) or _split_parquet_files(root, split))


def existing_path(path: str | os.PathLike[str]) -> Path:
    """Return a path with `~` expanded. Raises DataError if it does not exist."""
    expanded = path_of(path)
    if expanded and os.path.exists(expanded):  # noqa: PTH110 - Path.exists raises for a name that is too long
        return Path(expanded)
    if address := re.match(r"(\w{2,}):/", os.fspath(path)):
        scheme = address[1]  # the rest of the address may hold a password
        raise DataError(f"The {scheme} address is not a file or folder. Only `watch` reads streams, as SCHEME://HOST.")
    raise DataError(f"{os.fspath(path) or 'An empty path'} does not exist. Check the path.")


def read_tree(
    tree: Tree,
    top: Path,
    files: Files,
    expected: Collection[str],
    choices: Choices,
    subfolder: RelativePath | None = None,
) -> LabelledImages:
    """Read a folder or archive by its annotation files if it has any, and otherwise by its class folders.

    `top` is the path that the user gave. If it leads into an archive, `subfolder` is its part inside the archive.
    """
    paths = [tree.path / name for name in tree.names if not subfolder or name.is_relative_to(subfolder)]
    is_servers_folder = not choices.layout and files.is_file(top / SERVER_INDEX)
    are_classes = choices.layout == FOLDERS or is_servers_folder
    if not are_classes and (annotated := read_annotated_folder(top, paths, files, expected, choices)):
        return annotated
    _refuse_columns(choices)
    return read_class_folders(tree, expected, subfolder, are_classes)


def _checked_columns(columns: object) -> list[str]:
    if isinstance(columns, str) or not isinstance(columns, Sequence) or len(set(map(str, columns))) != 2:
        example = as_option("columns", ["file", "species"])
        raise SettingsError(f"Give two headings, of the images and of the labels, such as {example}.")
    return [str(column) for column in columns]


def _refuse_columns(choices: Choices) -> None:
    if choices.columns:
        raise SettingsError(
            f"{as_option('columns')} is for a table, such as a CSV file, and this data is not one. Leave it out."
        )


def _refuse_layout(choices: Choices) -> None:
    if choices.layout:
        raise SettingsError(f"{as_option('layout')} is for folders and annotation files, so leave it out.")


def _open(data: Any, labels: Any, expected: Collection[str], choices: Choices) -> LabelledImages:
    if labels is not None:
        _refuse_columns(choices)
        _refuse_layout(choices)
        return read_lists(data, labels)
    if isinstance(data, str | os.PathLike):
        return _open_path(data, expected, choices)
    if is_data_frame(data):
        return read_data_frame(data, expected, choices)
    if hasattr(data, "cast_column"):  # a data set from Hugging Face's `datasets` library
        return _read_hugging_face_dataset(data, choices)
    _refuse_columns(choices)
    _refuse_layout(choices)
    if isinstance(data, LabelledImages):
        return data
    if isinstance(data, tuple) and len(data) == 2:
        return read_lists(*data)
    return read_pairs(data)


def _open_path(user_path: str | os.PathLike[str], expected: Collection[str], choices: Choices) -> LabelledImages:
    path = Path(path_of(user_path) or "")
    if archive := open_enclosing_archive(path):
        if archive.is_file(path):
            return read_named_file(path, archive, expected, choices)
        return read_tree(archive.tree, path, archive, expected, choices, archive.relative_path(path))

    # `root/train` may stand for the files `root/train-*.parquet`.
    may_name_split = path.name in SPLITS and not path.exists() and path.parent.is_dir()
    if may_name_split and (split_files := _split_parquet_files(path.parent, path.name)):
        return _read_parquet(path, split_files, choices)

    if existing_path(user_path).is_dir():
        return _open_folder(path, expected, choices)
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path, [path], choices)
    return read_named_file(path, Files(), expected, choices)


def _open_folder(folder: Path, expected: Collection[str], choices: Choices) -> LabelledImages:
    """Read a folder's Parquet files, unless it has none or its subfolders hold image files."""
    parquet_files = _parquet_files(folder)
    if choices.layout or not parquet_files or _has_images_in_subfolders(folder):
        return read_tree(open_tree(folder), folder, Files(), expected, choices)
    prefixes = {_split_prefix(file) for file in parquet_files}
    splits = [split for split in SPLITS if split in prefixes]
    if len(splits) > 1:
        example = as_argument(folder / splits[0])
        raise DataError(f"{folder} holds the splits {first_few(splits)}. Name one of them, such as {example}.")
    return _read_parquet(folder, parquet_files, choices)


def _read_hugging_face_dataset(dataset: Any, choices: Choices) -> LabelledImages:
    if isinstance(dataset, Mapping):
        raise DataError(f"The data set holds the splits {first_few(list(dataset))}. Pass one of them, as data[name].")
    require_extra("data", "Reading a Hugging Face data set")
    from evergrow.data.sources.parquet import read_dataset

    _refuse_layout(choices)
    return read_dataset(dataset, choices.columns)


def _read_parquet(origin: Path, files: list[Path], choices: Choices) -> LabelledImages:
    require_extra("data", "Reading Parquet")
    from evergrow.data.sources.parquet import read_parquet

    _refuse_layout(choices)
    return read_parquet(origin, files, choices.columns)


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()]


def _has_images_in_subfolders(folder: Path) -> bool:
    return any(any(images_under(subfolder)) for subfolder in _subfolders(folder))


def _parquet_files(root: Path) -> list[Path]:
    """List a folder's Parquet files. If it has none, list those of the only subfolder that has any, as on the Hub."""

    def directly_in(folder: Path) -> list[Path]:
        return [entry for entry in visible_entries(folder) if entry.suffix.lower() == ".parquet"]

    if files := directly_in(root):
        return files
    groups = [files for files in map(directly_in, _subfolders(root)) if files]
    return groups[0] if len(groups) == 1 else []


def _split_folders(root: Path, split: str) -> list[Path]:
    return [folder for folder in _subfolders(root) if folder.name.lower() == split]


def _split_parquet_files(root: Path, split: str) -> list[Path]:
    return [file for file in _parquet_files(root) if _split_prefix(file) == split]


def _split_prefix(file: Path) -> str:
    """Return the first word of a file's name, such as `train` for `train-00000-of-00002.parquet`."""
    return re.split(r"[-_.]", file.name.lower())[0]
