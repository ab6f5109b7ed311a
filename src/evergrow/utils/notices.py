"""Warnings, which go to the logger `evergrow` and to whoever is collecting them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("evergrow")

_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())


def warn(message: str, *values: object) -> None:
    """The values fill the message's % fields."""
    text = message % values if values else message
    log.warning("%s", text)
    for collected in _collectors.get():
        if text not in collected:
            collected.append(text)


@contextmanager
def collecting(warnings: list[str]) -> Iterator[None]:
    """Add this thread's warnings to a list, once each, however logging is set up."""
    token = _collectors.set((*_collectors.get(), warnings))
    try:
        yield
    finally:
        _collectors.reset(token)
