"""The photos that arrive in a folder, each once it has been written whole.

The folder is listed again and again. A system's notices miss a network share, and a folder that is made anew.
"""

import logging
import os
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evergrow.data.images.decode import decode
from evergrow.data.images.formats import has_image_suffix
from evergrow.data.sources.folders import is_hidden
from evergrow.errors import ImageError

log = logging.getLogger(__name__)

SECONDS_STILL, SECONDS_FOR_A_WRITER = 0.3, 15
"""A file is tried once it has not changed for so long. One that cannot be read is given up after so long."""
REST = 4
"""Between two listings, it rests so many times as long as one takes."""
LEAST_REMEMBERED = 100_000
"""The number of missing files that are remembered, unless the folder has held more at once."""


class Signature(NamedTuple):
    size: int
    modified: int
    changed: int
    """The system also sets this time when the file is moved or its permissions change."""


def arrivals(folder: Path) -> Iterator[tuple[str, bool]]:
    """Yield each photo that is added or written again, at any depth, and whether its name is new.

    A photo that is missing from some listings and comes back untouched is not an arrival. That happens when a network
    share is away, or a folder cannot be read for a moment.
    """
    waiting: dict[str, tuple[float, bool]] = {}  # when each file last changed, and whether its name is new
    missing: OrderedDict[str, Signature] = OrderedDict()
    present, seconds = _listed(folder), 0.0
    most_missing = LEAST_REMEMBERED
    log.info("Watching %s for new photos.", folder)
    while True:
        time.sleep(max(SECONDS_STILL, REST * seconds))
        started, earlier, present = time.monotonic(), present, _listed(folder)
        seconds = time.monotonic() - started

        missing.update((file, earlier[file]) for file in earlier.keys() - present.keys() - waiting.keys())
        most_missing = max(most_missing, len(earlier))
        while len(missing) > most_missing:
            missing.popitem(last=False)

        for file, now in sorted(present.items() - earlier.items()):
            if before := earlier.get(file):
                has_arrived = (now.size, now.modified) != (before.size, before.modified)
            else:
                has_arrived = missing.pop(file, None) != now
            if has_arrived:
                waiting[file] = started, waiting[file][1] if file in waiting else not before
        for file, (since, is_new) in list(waiting.items()):
            if file not in present:
                del waiting[file]
            elif started - since > SECONDS_FOR_A_WRITER or (started > since and _is_whole(file)):
                del waiting[file]
                yield file, is_new


def _listed(folder: Path) -> dict[str, Signature]:
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_hidden(name)]
        for file in (Path(parent, name) for name in names if has_image_suffix(name) and not is_hidden(name)):
            with suppress(OSError):  # it has just gone
                status = file.stat()
                found[str(file)] = Signature(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return found


def _is_whole(file: str) -> bool:
    try:
        return bool(decode(file, 0, 1))
    except ImageError:
        return False
