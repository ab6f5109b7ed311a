"""The photos that arrive in a folder, each once it has been written whole.

The folder is listed again and again. A system's notices miss a network share, and a folder that is made anew.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evergrow.data.images.decode import decode
from evergrow.data.images.formats import has_image_suffix
from evergrow.data.sources.folders import is_hidden
from evergrow.errors import ImageError

log = logging.getLogger(__name__)

SECONDS_STILL, SECONDS_FOR_A_WRITER = 0.3, 15
"""A file is tried once it has not changed for so long. One that cannot be read is given up after so long."""
REST = 4
"""Between two listings, it rests so many times as long as one takes."""


def arrivals(folder: Path) -> Iterator[tuple[str, bool]]:
    """Give each photo that is added or written again, at any depth, and whether its name is new."""
    waiting: dict[str, tuple[float, bool]] = {}
    """Each last changed at this time."""
    present, seconds = _listed(folder), 0.0
    log.info("Watching %s for new photos.", folder)
    while True:
        time.sleep(max(SECONDS_STILL, REST * seconds))
        started, earlier, present = time.monotonic(), present, _listed(folder)
        seconds = time.monotonic() - started
        for file in sorted(file for file, signature in present.items() if signature != earlier.get(file)):
            waiting[file] = started, waiting[file][1] if file in waiting else file not in earlier
        for file, (since, is_new) in list(waiting.items()):
            if file not in present:
                del waiting[file]
            elif started - since > SECONDS_FOR_A_WRITER or (started > since and _is_whole(file)):
                del waiting[file]
                yield file, is_new


def _listed(folder: Path) -> dict[str, tuple[int, int]]:
    """Give each photo's size and date."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_hidden(name)]
        for file in (Path(parent, name) for name in names if has_image_suffix(name) and not is_hidden(name)):
            with suppress(OSError):  # it has just gone
                found[str(file)] = (status := file.stat()).st_size, status.st_mtime_ns
    return found


def _is_whole(file: str) -> bool:
    try:
        return bool(decode(file, 0, 1))
    except ImageError:
        return False
