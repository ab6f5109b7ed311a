"""Images that a Python program already has: a list with a list of labels, or a data set of (image, label) pairs."""

import operator
import sys
from collections.abc import Iterable, Mapping, Sized
from typing import Any, NamedTuple

from evergrow.data.class_names import class_name
from evergrow.data.images.inputs import copy_if_mutable
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError

IN_MEMORY_ORIGIN = "The data"
"""What messages call data that has no path."""
ACCEPTED_FORMS = "Give a folder, a zip, CSV or Parquet file, (images, labels), or a data set of (image, label) pairs."


class _RowClasses(NamedTuple):
    """What a data set says about the label of one of its rows."""

    names: dict[Any, str]
    """The class names by number, from the `classes` attribute of the data set that the row comes from."""
    original_label: int | None
    """The row's label before the data set's `target_transform`. This is None if there is no transform."""


def is_data_frame(data: object) -> bool:
    """Recognise a pandas DataFrame without importing pandas."""
    return hasattr(data, "iloc") and hasattr(data, "columns")


def read_lists(images: Any, labels: Any) -> LabelledImages:
    """Read a collection of images and a matching collection of labels."""
    images = _as_indexable(images)
    labels = [_as_label(label) for label in _as_indexable(labels)]
    if len(images) != len(labels):
        raise DataError(f"There are {len(images)} images and {len(labels)} labels. Give one label for each image.")
    _require_rows(labels)
    return LabelledImages.by_label(IN_MEMORY_ORIGIN, labels, images.__getitem__)


def read_pairs(pairs: Any) -> LabelledImages:
    """Read (image, label) pairs, such as a torchvision data set.

    If the data set can be indexed, its images are not kept in memory. Each is requested again when it is needed.
    """
    pairs = _as_indexable(pairs)
    row_classes = _classes_by_row(pairs)
    _require_rows(row_classes)
    labels = [_label_of_pair(pairs[row], row, classes) for row, classes in enumerate(row_classes)]
    images = LabelledImages.by_label(IN_MEMORY_ORIGIN, labels, lambda row: pairs[row][0])

    # `by_label` sorted the classes by name. Restore the order in which the data sets number them.
    name_tables = {id(classes.names): classes.names for classes in row_classes}.values()
    declared = [class_name(name) for table in name_tables for name in table.values()]
    present = set(images.classes)
    order = [name for name in dict.fromkeys([*declared, *images.classes]) if name in present]
    return images.select(order).in_source_order()


def _label_of_pair(pair: Any, row: int, classes: _RowClasses) -> str | int:
    """Return a pair's label, translated to a class name if the data set has one for it."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise DataError(f"Item {row} of the data is a {type(pair).__name__}, not a pair. {ACCEPTED_FORMS}")
    label = _as_label(pair[1])
    if isinstance(label, int) and classes.names and classes.original_label not in (None, label):
        original = classes.names.get(classes.original_label, classes.original_label)
        raise DataError(
            f"The data set's target_transform gives {original} the number {label}, so its classes "
            "no longer name its labels. Leave the transform out, or have it give each class's name."
        )
    return classes.names.get(label, label)


def _classes_by_row(pairs: Any) -> list[_RowClasses]:
    """Collect the class names for each row, looking through PyTorch's `Subset` and `ConcatDataset` wrappers."""
    torch_data = sys.modules.get("torch.utils.data")  # a program that uses these wrappers has imported the module
    if torch_data and not hasattr(pairs, "classes"):
        if isinstance(pairs, torch_data.Subset):
            all_rows = _classes_by_row(pairs.dataset)
            return [all_rows[index] for index in pairs.indices]
        if isinstance(pairs, torch_data.ConcatDataset):
            return [row for dataset in pairs.datasets for row in _classes_by_row(dataset)]
    names = dict(enumerate(map(str, getattr(pairs, "classes", ()))))
    if names and getattr(pairs, "target_transform", None) and len(getattr(pairs, "targets", ())) == len(pairs):
        return [_RowClasses(names, int(target)) for target in pairs.targets]
    return [_RowClasses(names, None)] * len(pairs)


def _as_indexable(items: Any) -> Any:
    """Return a collection that can be indexed from 0. Any other iterable is read into a list."""
    if not isinstance(items, str | bytes | Mapping):
        is_pandas = hasattr(items, "iloc")  # a pandas Series can be indexed, but its index need not start at 0
        torch_data = sys.modules.get("torch.utils.data")
        is_torch_stream = torch_data and isinstance(items, torch_data.IterableDataset)  # its __getitem__ only raises
        if hasattr(items, "__len__") and hasattr(items, "__getitem__") and not (is_pandas or is_torch_stream):
            return items
        if isinstance(items, Iterable):
            return [_copy_item(item) for item in items]
    raise DataError(f"A {type(items).__name__} is not a list of images or labels. {ACCEPTED_FORMS}")


def _copy_item(item: Any) -> Any:
    """Copy an image or a pair, because the iterator may reuse its buffer for the next one."""
    if isinstance(item, tuple | list):
        return tuple(map(copy_if_mutable, item))
    return copy_if_mutable(item)


def _as_label(label: Any) -> str | int:
    """Convert a label to plain text or a plain integer. A list with a single label is accepted too."""
    if isinstance(label, list | tuple) and len(label) == 1:
        label = label[0]
    if isinstance(label, str):
        return str(label)
    try:
        return operator.index(label)
    except TypeError:
        raise DataError(f"A label is text or a whole number, not a {type(label).__name__}. {ACCEPTED_FORMS}") from None


def _require_rows(rows: Sized) -> None:
    if len(rows) == 0:
        raise DataError(f"The data holds no images. {ACCEPTED_FORMS}")
