"""Images that a Python program already has: a list with its labels, or a data set of (image, label) pairs."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError

ORIGIN = "The data"
FORMS = "Give a folder, a zip, CSV or Parquet file, (images, labels), or a data set of (image, label) pairs."


def read_lists(images: Any, labels: Any) -> LabelledImages:
    images = _indexable(images)
    labels = list(map(_label, _indexable(labels)))
    if len(images) != len(labels):
        raise DataError(f"There are {len(images)} images and {len(labels)} labels. Give one label for each image.")
    return _labelled(labels, images.__getitem__)


def read_pairs(pairs: Any) -> LabelledImages:
    """A data set with a length and an index is asked for each image again when it is needed, and so not held."""
    pairs = _indexable(pairs)
    labels = []
    for row in range(len(pairs)):
        pair = pairs[row]
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise DataError(f"Item {row} of the data is a {type(pair).__name__}, not a pair. {FORMS}")
        labels.append(_label(pair[1]))
    return _labelled(labels, lambda row: pairs[row][0], getattr(pairs, "classes", ()))


def _indexable(items: Any) -> Any:
    if not isinstance(items, str | bytes | Mapping):
        # A pandas column has an index too, but it need not count from 0.
        if hasattr(items, "__len__") and hasattr(items, "__getitem__") and not hasattr(items, "iloc"):
            return items
        if isinstance(items, Iterable):
            return list(items)
    raise DataError(f"A {type(items).__name__} is not a list of images or labels. {FORMS}")


def _label(label: Any) -> str | int:
    try:
        return str(label) if isinstance(label, str) else operator.index(label)
    except TypeError:
        raise DataError(f"A label is text or a whole number, not a {type(label).__name__}. {FORMS}") from None


def _labelled(labels: list[str | int], fetch: Any, names: Any = ()) -> LabelledImages:
    """`names` says what the numbers among the labels stand for, as torchvision's `classes` does."""
    if not labels:
        raise DataError(f"The data holds no images. {FORMS}")
    return LabelledImages.by_label(ORIGIN, labels, fetch, names)
