"""A thread for each image, in place of all threads for each operator. That pays where the operators are small."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import torch
from torch import Tensor

LEAST_IMAGES = 8
"""With fewer, too many threads would have no image."""

_setting_threads = Lock()


class SideBySide:
    """Few images get all threads, so this serves only where the number of threads changes no bit of a result."""

    def __init__(self) -> None:
        self._exact: dict[int, bool] = {}  # by the number of threads

    def map(self, encode: Callable[[Tensor], Tensor], images: Sequence[Tensor]) -> list[Tensor]:
        threads = torch.get_num_threads()
        if threads > 1 and len(images) >= LEAST_IMAGES and self._exact.get(threads, True):
            expected = None if threads in self._exact else encode(images[0])
            with ThreadPoolExecutor(threads, initializer=_keep_to_one_thread) as pool:
                rows = list(pool.map(encode, images))
            self._exact[threads] = expected is None or torch.equal(rows[0], expected)
            if self._exact[threads]:
                return rows
        return list(map(encode, images))


def _keep_to_one_thread() -> None:
    """A thread takes its number at its first call, from the last that any thread set. Others must not get this one."""
    with _setting_threads, ThreadPoolExecutor(1) as other:
        usual = torch.get_num_threads()
        torch.set_num_threads(1)
        other.submit(torch.set_num_threads, usual)
