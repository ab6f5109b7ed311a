"""Watching a folder for new photos and videos, and reporting each one once it has been written completely.

The folder is polled. The operating system's change notifications would miss changes on a network share, and stop when
the folder is deleted and created again.
"""

import logging
import os
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evergrow.data.images.decoding import decode
from evergrow.data.images.formats import has_image_suffix, has_video_suffix
from evergrow.data.sources.trees import is_hidden
from evergrow.errors import ImageError

log = logging.getLogger(__name__)

MIN_SECONDS_BETWEEN_POLLS = 0.3
PAUSE_PER_LISTING_TIME = 4
"""The pause between polls is at least this many times as long as the last poll took, which limits the CPU load."""
SECONDS_FOR_A_WRITER = 15
"""A file that still cannot be decoded this long after its last change is reported anyway, so that its error is seen."""
SECONDS_FOR_A_RECORDING = 3
"""A video counts as complete once it has not changed for this long. Many can be decoded while they still grow."""
MIN_REMEMBERED_FILES = 100_000
"""The number of vanished files that are remembered. The limit grows if the folder ever holds more files at once."""


class Signature(NamedTuple):
    """The metadata that shows whether a file has changed."""

    size: int
    modified: int
    changed: int
    """The ctime, which also changes when the file is moved or its permissions change."""


class _Pending(NamedTuple):
    """A file that has changed and has not been reported yet."""

    changed_at: float
    is_new: bool


def arrivals(folder: Path, max_count: int) -> Iterator[dict[str, bool]]:
    """Yield the photos that are added or rewritten, at any depth, and whether each one's path is new. Never ends.

    Photos that are ready at the same time come together, at most `max_count` of them.

    A photo that vanishes and comes back unchanged is not an arrival. That happens when a network share is briefly
    unavailable, or a folder cannot be read for a moment.
    """
    pending: dict[str, _Pending] = {}
    vanished: OrderedDict[str, Signature] = OrderedDict()
    max_vanished = MIN_REMEMBERED_FILES
    current = _list_photos(folder)
    listing_seconds = 0.0
    log.info("Watching %s for new photos.", folder)
    while True:
        time.sleep(max(MIN_SECONDS_BETWEEN_POLLS, PAUSE_PER_LISTING_TIME * listing_seconds))
        now = time.monotonic()
        previous = current
        current = _list_photos(folder)
        listing_seconds = time.monotonic() - now

        for file in previous.keys() - current.keys() - pending.keys():
            vanished[file] = previous[file]
        max_vanished = max(max_vanished, len(previous))
        while len(vanished) > max_vanished:
            vanished.popitem(last=False)

        for file, signature in sorted(current.items() - previous.items()):
            if before := previous.get(file):
                has_arrived = signature.size != before.size or signature.modified != before.modified
            else:
                has_arrived = vanished.pop(file, None) != signature
            if has_arrived:
                is_new = pending[file].is_new if file in pending else before is None
                pending[file] = _Pending(now, is_new)

        ready = {}
        for file, change in list(pending.items()):
            if file not in current:
                del pending[file]
            elif _is_ready(file, seconds_unchanged=now - change.changed_at):
                del pending[file]
                ready[file] = change.is_new
            if len(ready) == max_count:
                yield ready
                ready = {}
        if ready:
            yield ready


def _list_photos(folder: Path) -> dict[str, Signature]:
    signatures = {}
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not is_hidden(name)]
        for name in names:
            if not (has_image_suffix(name) or has_video_suffix(name)) or is_hidden(name):
                continue
            file = Path(parent, name)
            with suppress(OSError):  # the file has just been removed
                status = file.stat()
                signatures[str(file)] = Signature(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return signatures


def _is_ready(file: str, seconds_unchanged: float) -> bool:
    """Return whether to report a file now: it has stopped changing and can be decoded, or its writer has timed out."""
    if has_video_suffix(file):
        return seconds_unchanged > SECONDS_FOR_A_RECORDING
    if seconds_unchanged > SECONDS_FOR_A_WRITER:
        return True
    if seconds_unchanged <= 0:  # it changed in this very poll
        return False
    try:
        decode(file, position=0, size=1)
    except ImageError:
        return False
    return True
