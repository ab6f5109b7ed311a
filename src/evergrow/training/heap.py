"""Keeping freed memory for the next training step.

glibc hands a step's activations back to the system, and the next step then faults every page in again.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MMAP_MOST = 32 * 2**20
"""This is where glibc's own adjustment ends once large tensors have been freed, with twice that as the trim threshold.
"""


@contextmanager
def kept_heap() -> Iterator[None]:
    # platform.libc_ver() would open the interpreter's own file, which Python from the Windows Store may not.
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        yield
        return
    libc.mallopt(M_MMAP_THRESHOLD, MMAP_MOST)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, 2 * MMAP_MOST)
        libc.malloc_trim(0)
