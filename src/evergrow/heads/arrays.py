"""Array functions that NumPy lacks. They keep to what an ONNX graph can record, so that export needs no second head."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]
"""This has a row of floats, or one float, for each image."""
Indices = NDArray[np.int64]


def squared_lengths(rows: Rows) -> Rows:
    """Give (rows, 1)."""
    return np.square(rows).sum(axis=1, keepdims=True)


def normalised(rows: Rows, least_length: float = 1e-12) -> Rows:
    return rows / np.maximum(np.sqrt(squared_lengths(rows)), least_length)


def logsumexp(rows: Rows) -> Rows:
    """Give (rows, 1)."""
    greatest = rows.max(axis=1, keepdims=True)
    return greatest + np.log(np.exp(rows - greatest).sum(axis=1, keepdims=True))


def softmax(rows: Rows) -> Rows:
    powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def sigmoid(values: Rows) -> Rows:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


def in_parts(count: int, size: int = 1000) -> list[slice]:
    """Work on so many rows at a time needs a bounded memory."""
    return [slice(start, start + size) for start in range(0, count, size)]
