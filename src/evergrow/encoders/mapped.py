"""Arrays that are views of a mapped file. A page that is touched counts as memory until the file is closed."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def place_in_file(array: NDArray[Any]) -> tuple[Path, int] | None:
    """Give the file and the offset of an array that is such a view, and None for any other."""
    mapped: Any = array
    while isinstance(mapped.base, np.ndarray):
        mapped = mapped.base
    if isinstance(mapped, np.memmap) and mapped.filename and array.flags.c_contiguous:
        return Path(mapped.filename), mapped.offset + array.ctypes.data - mapped.ctypes.data
    return None


def read_apart(array: NDArray[Any]) -> NDArray[Any]:
    """Give an array's values, and touch no mapped page for them."""
    if not (place := place_in_file(array)):
        return array
    return np.fromfile(place[0], array.dtype, array.size, offset=place[1]).reshape(array.shape)
