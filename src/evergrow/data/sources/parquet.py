"""Hugging Face's tables, as Parquet files or as a data set of `datasets`: an image column, and a label column."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evergrow.data.images.decode import ImageSource
from evergrow.data.images.formats import ImageBytes
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.spool import Spool
from evergrow.errors import DataError, option, some

LABEL_COLUMNS = ("label", "labels", "fine_label")


def read_parquet(origin: Path, files: Sequence[Path], columns: Sequence[str] | None = None) -> LabelledImages:
    """Read the labels of one split's files. Its images are read when they are first needed."""
    labels: list[Any] = []
    layouts = []
    groups = []
    for file in files:
        with _opened(file) as table:
            layouts.append(_layout(file, table.schema_arrow, columns))
            image_column, label_column, names = layouts[-1]
            if layouts[-1] != layouts[0]:
                raise DataError(f"{file} and {files[0]} differ in their columns or classes. Read them one by one.")
            first_of_file = len(labels)
            for group in range(table.num_row_groups):
                groups.append((file, group, len(labels), len(labels) - first_of_file))
                labels += table.read_row_group(group, columns=[label_column])[label_column].to_pylist()
    return _labelled(str(origin), labels, label_column, names, _Images(groups, image_column))


def read_dataset(dataset: Any, columns: Sequence[str] | None = None) -> LabelledImages:
    """Its images stay encoded, so that they are decoded as any others are."""
    if not hasattr(dataset, "__len__"):
        raise DataError("The data set is streamed, and training reads it more than once. Load it without streaming.")
    image_column, label_column, names = _layout(origin := "The data set", dataset.features.arrow_schema, columns)
    table = dataset.with_format("arrow")

    def fetch(row: int) -> ImageSource:
        image = table[row][image_column][0].as_py() or {}
        if image.get("path") and not image.get("bytes"):
            return str(image["path"])
        return ImageBytes(f"Row {row} of the data set", image.get("bytes") or b"")

    return _labelled(origin, table[label_column].to_pylist(), label_column, names, fetch)


def _labelled(
    origin: str, labels: list[Any], column: str, names: list[str], fetch: Callable[[int], ImageSource]
) -> LabelledImages:
    if not labels:
        raise DataError(f"{origin} holds no rows.")
    if several := [row for row, label in enumerate(labels) if isinstance(label, list) and len(label) > 1]:
        raise DataError(f"{origin} has several labels in row {some(several)}. Keep one label for each photo.")
    labels = [next(iter(label), None) if isinstance(label, list) else label for label in labels]
    valid = set(range(len(names)) if names else labels) - {None}
    if unlabelled := sum(label not in valid for label in labels):
        raise DataError(f"{origin} has no valid {column} in {unlabelled:,} of its rows. Use a labelled split.")
    return LabelledImages.by_label(origin, labels, fetch, names)


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table:
            yield table
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{file} cannot be read as Parquet: {error}") from error


def _layout(file: Path | str, schema: pa.Schema, columns: Sequence[str] | None) -> tuple[str, str, list[str]]:
    """Give the image column, the label column, and the class names if the file states them."""
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        items = {
            column: each[0] if isinstance(each, list) else each.get("feature", each)
            for column, each in features.items()
        }
        named = {column: list(feature["names"]) for column, feature in items.items() if "names" in feature}
    except (ValueError, AttributeError, TypeError, IndexError) as error:
        raise DataError(f"{file} has damaged Hugging Face metadata. Export it again.") from error
    images = [field.name for field in schema if pa.types.is_struct(field.type) and "bytes" in field.type.names]
    plain = [field.name for field in schema if not pa.types.is_nested(getattr(field.type, "value_type", field.type))]
    labels = [name for name in plain if name.lower() in LABEL_COLUMNS] or [name for name in plain if name in named]
    if columns:
        images, labels = (
            [name for name in kind if name == asked] for kind, asked in zip((images, plain), columns, strict=True)
        )
    if len(images) != 1 or len(labels) != 1:
        raise DataError(
            f"{file} needs one image column and one column named {' or '.join(LABEL_COLUMNS)}. "
            f"It has {some(schema.names, 10)}. Name two of them with {option('columns', ['IMAGE', 'LABEL'])}."
        )
    names = named.get(labels[0], [])
    if names[25:28] == ["couch", "cra", "crocodile"]:  # the Hub's copy of CIFAR-100 has lost a letter
        names[26] = "crab"
    return images[0], labels[0], names


class _Images:
    """Images by row number, without holding them in memory.

    Training reads rows in random order, and Parquet gives them only a row group at a time. So the first use of a group
    copies its encoded images to a temporary file.
    """

    def __init__(self, groups: Sequence[tuple[Path, int, int, int]], column: str) -> None:
        self._groups = groups  # each: its file, its number there, its first row overall and in that file
        self._starts = np.array([start for _, _, start, _ in groups])
        self._column = column
        self._offsets: dict[int, list[int]] = {}
        self._paths: dict[int, str] = {}
        """These rows name a file and hold no bytes."""
        self._lock = threading.Lock()
        self._spool = Spool()

    def __call__(self, row: int) -> ImageSource:
        index = int(np.searchsorted(self._starts, row, side="right")) - 1
        file, group, start, start_in_file = self._groups[index]
        with self._lock:
            if index not in self._offsets:
                self._offsets[index] = self._copy(file, group, start)
        if path := self._paths.get(row):
            # `datasets` keeps a path as it was given, which was from its working directory.
            return next(filter(os.path.isfile, [str(file.parent / path), path]), path)
        begin, end = self._offsets[index][row - start : row - start + 2]
        return ImageBytes(f"Row {start_in_file + row - start} of {file}", self._spool.read(begin, end - begin))

    def _copy(self, file: Path, group: int, start: int) -> list[int]:
        offsets = [self._spool.size]
        with _opened(file) as table:
            for batch in table.iter_batches(64, row_groups=[group], columns=[self._column], use_threads=False):
                contents = []
                for image in (each or {} for each in batch[self._column].to_pylist()):
                    if image.get("path") and not image.get("bytes"):
                        self._paths[start + len(offsets) - 1] = image["path"]
                    contents.append(image.get("bytes") or b"")
                    offsets.append(offsets[-1] + len(contents[-1]))
                self._spool.append(b"".join(contents))
        return offsets
