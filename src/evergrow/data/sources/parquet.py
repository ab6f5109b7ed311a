"""Hugging Face's image tables, as Parquet files or as a data set from the `datasets` library.

Such a table has an image column, whose cells are `{"bytes": ..., "path": ...}`, and a label column.
"""

import json
import os
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.inputs import ImageSource
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.spool import Spool
from evergrow.errors import DataError, as_option, first_few

LABEL_COLUMNS = ("label", "labels", "fine_label")
READ_BUFFER_BYTES = 2**20
ROWS_PER_READ = 64


class _Columns(NamedTuple):
    image: str
    label: str
    class_names: list[str]
    """The names of the label numbers. This is empty if the table does not state any."""


class _RowGroup(NamedTuple):
    """One of Parquet's row groups, which is the smallest unit that can be read independently."""

    file: Path
    number: int
    """The group's index in its file."""
    first_row: int
    """The group's first row, counted over all files."""
    first_row_in_file: int


def read_parquet(origin: Path, files: Sequence[Path], columns: Sequence[str] | None = None) -> LabelledImages:
    """Read the labels from the files of one split. The images are read when they are first needed."""
    with _open_parquet(files[0]) as table:
        chosen = _choose_columns(files[0], table.schema_arrow, columns)
    labels: list[Any] = []
    groups = []
    for file in files:
        with _open_parquet(file) as table:
            if _choose_columns(file, table.schema_arrow, columns) != chosen:
                raise DataError(f"{file} and {files[0]} differ in their columns or classes. Read them one by one.")
            rows_before_file = len(labels)
            for number in range(table.num_row_groups):
                groups.append(_RowGroup(file, number, len(labels), len(labels) - rows_before_file))
                labels += table.read_row_group(number, columns=[chosen.label])[chosen.label].to_pylist()
    return _with_labels(str(origin), labels, chosen, _ParquetImages(groups, chosen.image).fetch)


def read_dataset(dataset: Any, columns: Sequence[str] | None = None) -> LabelledImages:
    """Read a `datasets.Dataset`. Its images are fetched still encoded, so that they are decoded like all others."""
    if not hasattr(dataset, "__len__"):
        raise DataError("The data set is streamed, and training reads it more than once. Load it without streaming.")
    origin = "The data set"
    chosen = _choose_columns(origin, dataset.features.arrow_schema, columns)
    table = dataset.with_format("arrow")

    def fetch(row: int) -> ImageSource:
        content, path = _unpack_cell(table[row][chosen.image][0].as_py())
        return path or ImageBytes(f"Row {row} of the data set", content)

    return _with_labels(origin, table[chosen.label].to_pylist(), chosen, fetch)


def _unpack_cell(cell: dict[str, Any] | None) -> tuple[bytes, str | None]:
    """Return an image cell's content, and the path to read instead if the cell has no content."""
    if not cell:
        return b"", None
    if cell.get("bytes"):
        return cell["bytes"], None
    return b"", cell.get("path")


def _with_labels(
    origin: str, labels: list[Any], columns: _Columns, fetch: Callable[[int], ImageSource]
) -> LabelledImages:
    """Check that every row has exactly one valid label, and pair the labels with the images."""
    if not labels:
        raise DataError(f"{origin} holds no rows.")
    ambiguous_rows = [row for row, label in enumerate(labels) if isinstance(label, list) and len(label) > 1]
    if ambiguous_rows:
        raise DataError(
            f"{origin} has several labels in row {first_few(ambiguous_rows)}. Keep one label for each photo."
        )
    labels = [next(iter(label), None) if isinstance(label, list) else label for label in labels]
    valid = set(range(len(columns.class_names))) if columns.class_names else set(labels) - {None}
    invalid_count = sum(label not in valid for label in labels)
    if invalid_count:
        raise DataError(
            f"{origin} has no valid {columns.label} in {invalid_count:,} of its rows. Use a labelled split."
        )
    return LabelledImages.by_label(origin, labels, fetch, columns.class_names)


@contextmanager
def _open_parquet(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, buffer_size=READ_BUFFER_BYTES, pre_buffer=False) as table:
            yield table
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{file} cannot be read as Parquet: {error}") from error


def _choose_columns(origin: Path | str, schema: pa.Schema, requested: Sequence[str] | None) -> _Columns:
    """Find the image column and the label column, or check the two that the user requested."""
    names_by_column = _class_names_by_column(origin, schema)
    image_columns = [field.name for field in schema if pa.types.is_struct(field.type) and "bytes" in field.type.names]
    # A label is a simple value or a list of simple values. `value_type` is the type of a list's items.
    simple_columns = [
        field.name for field in schema if not pa.types.is_nested(getattr(field.type, "value_type", field.type))
    ]
    if requested:
        if missing := [name for name in requested if name not in schema.names]:
            raise DataError(f"{origin} has no column {first_few(missing)}. It has {first_few(schema.names, 10)}.")
        requested_image, requested_label = requested
        image_columns = [name for name in image_columns if name == requested_image]
        label_columns = [name for name in simple_columns if name == requested_label]
    else:
        label_columns = [name for name in simple_columns if name.lower() in LABEL_COLUMNS]
        if not label_columns:
            label_columns = [name for name in simple_columns if name in names_by_column]
    if len(image_columns) != 1 or len(label_columns) != 1:
        raise DataError(
            f"{origin} needs one image column and one column named {' or '.join(LABEL_COLUMNS)}. "
            f"It has {first_few(schema.names, 10)}. Name two of them with {as_option('columns', ['IMAGE', 'LABEL'])}."
        )
    class_names = names_by_column.get(label_columns[0], [])
    if class_names[25:28] == ["couch", "cra", "crocodile"]:  # the Hub's copy of CIFAR-100 has lost a letter
        class_names[26] = "crab"
    return _Columns(image_columns[0], label_columns[0], class_names)


def _class_names_by_column(origin: Path | str, schema: pa.Schema) -> dict[str, list[str]]:
    """Read the class names that Hugging Face's metadata states for each label column."""
    names_by_column = {}
    try:
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        for column, feature in metadata.get("info", {}).get("features", {}).items():
            # A column of lists is described as `[item]` or as `{"feature": item}`.
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if "names" in item:
                names_by_column[column] = list(item["names"])
    except (ValueError, AttributeError, TypeError, IndexError) as error:
        raise DataError(f"{origin} has damaged Hugging Face metadata. Export it again.") from error
    return names_by_column


class _ParquetImages:
    """Random access to the images in Parquet files, without holding them in memory.

    Training reads rows in random order, but Parquet can only be read a row group at a time. So the first use of a group
    copies its encoded images to a temporary file.
    """

    def __init__(self, groups: Sequence[_RowGroup], column: str) -> None:
        self._groups = groups
        self._first_rows = [group.first_row for group in groups]
        self._column = column
        self._spool = Spool()
        self._lock = threading.Lock()
        self._offsets_by_group: dict[_RowGroup, list[int]] = {}
        """For each copied group, where each of its images starts in the spool, followed by where the last one ends."""
        self._path_by_row: dict[int, str] = {}
        """The rows that name a file instead of holding its content."""

    def fetch(self, row: int) -> ImageSource:
        group = self._groups[bisect_right(self._first_rows, row) - 1]
        with self._lock:
            if group not in self._offsets_by_group:
                self._offsets_by_group[group] = self._copy_to_spool(group)
        if path := self._path_by_row.get(row):
            # `datasets` stores a path as it was given, so it may also be relative to the working directory.
            beside_table = str(group.file.parent / path)
            return beside_table if os.path.isfile(beside_table) else path  # noqa: PTH113 - Path.is_file may raise
        position = row - group.first_row
        start, end = self._offsets_by_group[group][position : position + 2]
        name = f"Row {group.first_row_in_file + position} of {group.file}"
        return ImageBytes(name, self._spool.read(start, end - start))

    def _copy_to_spool(self, group: _RowGroup) -> list[int]:
        """Copy a group's images, and return their offsets in the spool."""
        offsets = [self._spool.size]
        row = group.first_row
        with _open_parquet(group.file) as table:
            reader = table.iter_batches(ROWS_PER_READ, [group.number], columns=[self._column], use_threads=False)
            for batch in reader:
                contents = []
                for cell in batch[self._column].to_pylist():
                    content, path = _unpack_cell(cell)
                    if path:
                        self._path_by_row[row] = path
                    contents.append(content)
                    offsets.append(offsets[-1] + len(content))
                    row += 1
                self._spool.append(b"".join(contents))
        return offsets
