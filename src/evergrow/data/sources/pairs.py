"""Images that a Python program already has: a list with its labels, or a data set of (image, label) pairs."""

import operator
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from evergrow.data.images.decode import snapshot
from evergrow.data.labelled import LabelledImages, class_name
from evergrow.errors import DataError

ORIGIN = "The data"
FORMS = "Give a folder, a zip, CSV or Parquet file, (images, labels), or a data set of (image, label) pairs."


def read_lists(images: Any, labels: Any) -> LabelledImages:
    images = _indexable(images)
    labels = list(map(_label, _indexable(labels)))
    if len(images) != len(labels):
        raise DataError(f"There are {len(images)} images and {len(labels)} labels. Give one label for each image.")
    return LabelledImages.by_label(ORIGIN, _filled(labels), images.__getitem__)


def read_pairs(pairs: Any) -> LabelledImages:
    """A data set with a length and an index is asked for each image again when it is needed, and so not held."""
    pairs = _indexable(pairs)
    known, labels = _filled(_class_names(pairs)), []
    for row, (names, target) in enumerate(known):
        pair = pairs[row]
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise DataError(f"Item {row} of the data is a {type(pair).__name__}, not a pair. {FORMS}")
        if isinstance(label := _label(pair[1]), int) and names and target not in (None, label):
            raise DataError(
                f"The data set's target_transform gives {names.get(target, target)} the number {label}, so its classes "
                "no longer name its labels. Leave the transform out, or have it give each class's name."
            )
        labels.append(names.get(label, label))
    data = LabelledImages.by_label(ORIGIN, labels, lambda row: pairs[row][0])
    # Named classes keep the order of their numbers.
    order = (class_name(name) for names in {id(each): each for each, _ in known}.values() for name in names.values())
    present = set(data.classes)
    return data.select([name for name in dict.fromkeys([*order, *data.classes]) if name in present]).in_source_order()


def _class_names(pairs: Any) -> list[tuple[dict[Any, str], int | None]]:
    """Give, for each row, the `classes` of the data set that it comes from, and its number before any transform."""
    loaded = sys.modules.get("torch.utils.data")  # a program that has one of its data sets has imported it
    if not hasattr(pairs, "classes") and loaded and isinstance(pairs, loaded.Subset):
        inner = _class_names(pairs.dataset)
        return [inner[index] for index in pairs.indices]
    if not hasattr(pairs, "classes") and loaded and isinstance(pairs, loaded.ConcatDataset):
        return [known for part in pairs.datasets for known in _class_names(part)]
    names = dict(enumerate(map(str, getattr(pairs, "classes", ()))))
    if names and getattr(pairs, "target_transform", None) and len(getattr(pairs, "targets", ())) == len(pairs):
        return [(names, int(target)) for target in pairs.targets]
    return [(names, None)] * len(pairs)


def _indexable(items: Any) -> Any:
    if not isinstance(items, str | bytes | Mapping):
        # A pandas column has an index too, but it need not count from 0.
        if hasattr(items, "__len__") and hasattr(items, "__getitem__") and not hasattr(items, "iloc"):
            return items
        if isinstance(items, Iterable):
            return [tuple(map(snapshot, item)) if isinstance(item, tuple | list) else snapshot(item) for item in items]
    raise DataError(f"A {type(items).__name__} is not a list of images or labels. {FORMS}")


def _label(label: Any) -> str | int:
    if isinstance(label, list | tuple) and len(label) == 1:
        label = label[0]
    try:
        return str(label) if isinstance(label, str) else operator.index(label)
    except TypeError:
        raise DataError(f"A label is text or a whole number, not a {type(label).__name__}. {FORMS}") from None


def _filled(rows: list[Any]) -> list[Any]:
    if not rows:
        raise DataError(f"The data holds no images. {FORMS}")
    return rows
