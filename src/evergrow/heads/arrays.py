"""Array types and functions that NumPy lacks.

The functions use only operations that `evergrow.encoders.graph` can record. An ONNX export therefore runs the same
scoring code as Python does, and needs no second implementation of a head.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]
"""An array of floats with one row, or one number, per photo or per class."""
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Item = TypeVar("Item")


def squared_lengths(rows: Rows) -> Rows:
    """Return the squared Euclidean length of each row, (rows, 1)."""
    return np.square(rows).sum(axis=1, keepdims=True)


def normalised(rows: Rows, min_length: float = 1e-12) -> Rows:
    """Scale each row to unit length. A row that is shorter than `min_length` is divided by `min_length` instead."""
    return rows / np.maximum(np.sqrt(squared_lengths(rows)), min_length)


def logsumexp(rows: Rows) -> Rows:
    """Return log(sum(exp(row))) for each row without overflow, (rows, 1)."""
    largest = rows.max(axis=1, keepdims=True)
    return largest + np.log(np.exp(rows - largest).sum(axis=1, keepdims=True))


def softmax(rows: Rows) -> Rows:
    powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def sigmoid(values: Rows) -> Rows:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


def padded(rows: NDArray[Any], count: int) -> NDArray[Any]:
    """Return a copy that is extended with rows of zeros until it has at least `count` rows."""
    missing = max(0, count - len(rows))
    return np.concatenate([rows, np.zeros((missing, *rows.shape[1:]), rows.dtype)])


def batch_slices(count: int, size: int = 1000) -> list[slice]:
    """Split `count` rows into slices of at most `size` rows, to bound the memory that a computation needs."""
    return [slice(start, start + size) for start in range(0, count, size)]


def evenly_spaced(items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` items, at equal steps from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(len(items), max_count)).round().astype(np.int64)
    return [items[position] for position in positions]
