"""Which reader takes what a user gave."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from evergrow.data.archives import is_archive
from evergrow.data.decode import ImageInput, path_of
from evergrow.data.folders import images_under, read_folders, visible
from evergrow.data.labelled import LabelledImages
from evergrow.data.listing import read_listing
from evergrow.data.pairs import read_lists, read_pairs
from evergrow.data.trees import open_tree, read_tree
from evergrow.errors import DataError, some
from evergrow.spreadsheets import TABLE_SUFFIXES

SPLITS = ("train", "validation", "test")


def open_labelled(data: Any, labels: Any = None) -> LabelledImages:
    if labels is not None:
        return read_lists(data, labels)
    if isinstance(data, LabelledImages):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_path(existing(data))
    if hasattr(data, "cast_column"):  # of Hugging Face's `datasets`
        if isinstance(data, Mapping):
            raise DataError(f"The data set holds the splits {some(list(data))}. Give one of them, as data[name].")
        from evergrow.data.parquet import read_dataset

        return read_dataset(data)
    if isinstance(data, tuple) and len(data) == 2:
        return read_lists(*data)
    return read_pairs(data)


def open_split(root: Path, split: str) -> LabelledImages:
    """One split of a data set: the folder `root/train`, say, or the files `root/train-*.parquet`."""
    root = existing(root)
    if folders := _split_folders(root, split):
        return _open_path(folders[0])
    if files := _split_files(root, split):
        return _read_parquet(root / split, files)
    raise DataError(f"{root} has no {split} split. It needs a folder {split}/, or files {split}-*.parquet.")


def has_split(root: Path, split: str) -> bool:
    return root.is_dir() and bool(_split_folders(root, split) or _split_files(root, split))


def open_unlabelled(images: ImageInput | Iterable[ImageInput]) -> list[ImageInput]:
    """One image or many, with each folder replaced by the images under it.

    A path that gives no image stays in the list, to be reported in its turn, unless no path gives any.
    """
    is_one_array = isinstance(images, np.ndarray) and (images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4))
    is_one = is_one_array or isinstance(images, str | Image.Image) or not isinstance(images, Iterable)
    given: Any = [images] if is_one else images
    found: list[ImageInput] = []
    for image in given:
        path = path_of(image)
        found += (path and Path(path).is_dir() and list(map(str, images_under(Path(path))))) or [image]
    if found and all((path := path_of(image)) is not None and not Path(path).is_file() for image in found):
        if len(found) == 1:
            existing(str(found[0]))
        raise DataError(f"There are no images at {some(found)}. Name image files, or folders that hold some.")
    return found


def existing(path: str | os.PathLike[str]) -> Path:
    found = Path(path).expanduser()
    if not os.fspath(path) or not found.exists():
        raise DataError(f"{os.fspath(path) or 'An empty path'} does not exist. Check the path.")
    return found


def _open_path(path: Path) -> LabelledImages:
    if not path.is_dir():
        if is_archive(path):
            return read_tree(open_tree(path))
        if path.suffix.lower() in TABLE_SUFFIXES:
            return read_listing(path)
        if path.suffix.lower() != ".parquet":
            raise DataError(f"{path} is not a folder, or a zip, CSV or Parquet file. Name a folder of class folders.")
        return _read_parquet(path, [path])
    files = _parquet_files(path)
    if not files or any(entry.is_dir() and next(images_under(entry), None) for entry in visible(path)):
        return read_folders(path)
    if len(splits := sorted({_split_of(file) for file in files} & set(SPLITS))) > 1:
        raise DataError(f"{path} holds the splits {some(splits)}. Name one Parquet file, or a folder with one split.")
    return _read_parquet(path, files)


def _read_parquet(origin: Path, files: list[Path]) -> LabelledImages:
    from evergrow.data.parquet import read_parquet  # pyarrow is slow to import

    return read_parquet(origin, files)


def _parquet_files(folder: Path) -> list[Path]:
    return [entry for entry in visible(folder) if entry.suffix.lower() == ".parquet"]


def _split_folders(root: Path, split: str) -> list[Path]:
    return [entry for entry in visible(root) if entry.is_dir() and entry.name.lower() == split]


def _split_files(root: Path, split: str) -> list[Path]:
    return [file for file in _parquet_files(root) if _split_of(file) == split]


def _split_of(file: Path) -> str:
    return re.split(r"[-_.]", file.name.lower())[0]
