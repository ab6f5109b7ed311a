"""The photos that arrive in a folder, each once it has been written whole."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

import watchfiles

from evergrow.data.images.decode import decode
from evergrow.data.images.formats import has_image_suffix
from evergrow.data.sources.files import Files
from evergrow.data.sources.folders import is_hidden
from evergrow.errors import ImageError
from evergrow.utils.files import signature_of

log = logging.getLogger(__name__)

SECONDS_STILL, SECONDS_FOR_A_WRITER = 0.3, 15
"""A file is tried once it has not changed for so long. One that cannot be read is given up after so long."""


def arrivals(folder: Path) -> Iterator[str]:
    """Give each photo that is added or written again, at any depth."""
    waiting: dict[Path, tuple[object, float]] = {}
    """Each has had this size and date since this time."""
    root = folder.resolve()
    every = watchfiles.watch(root, watch_filter=None, debounce=200, rust_timeout=200, yield_on_timeout=True)
    for number, changes in enumerate(every):
        if not number:
            log.info("Watching %s for new photos.", folder)
        for kind, changed in sorted(changes):
            inner = Path(changed).relative_to(root)
            if kind != watchfiles.Change.deleted and not any(map(is_hidden, inner.parts)):
                is_new_folder = kind == watchfiles.Change.added and (folder / inner).is_dir()
                files = Files().under(folder / inner) if is_new_folder else [folder / inner]
                waiting |= {file: (None, 0) for file in files if has_image_suffix(file.name) and file not in waiting}
        for file, (earlier, since) in list(waiting.items()):
            if (now := signature_of(file)) is None:
                del waiting[file]
            elif now != earlier:
                waiting[file] = now, time.monotonic()
            elif (still := time.monotonic() - since) > SECONDS_FOR_A_WRITER or (
                still > SECONDS_STILL and _is_whole(file)
            ):
                del waiting[file]
                yield str(file)


def _is_whole(file: Path) -> bool:
    try:
        return bool(decode(file, 0, 1))
    except ImageError:
        return False
