"""Small matrix products on one thread.

After a product, BLAS's other threads spin for a tenth of a second, on the cores that the next photo needs.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock = threading.Lock()
"""The limit holds for the whole process, so two at once could restore it in the wrong order."""


@contextmanager
def on_one_thread() -> Iterator[None]:
    with _lock, _controller().limit(limits=1, user_api="blas"):
        yield
