"""Finding the files of the photos that a command has taught, so that the page can show them.

The model has each photo's hash and file name, and its history has the folders that it has learned from. A file is used
only if its content has the photo's hash, and it is never changed.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from evergrow.data.class_names import folder_name
from evergrow.data.formats.layouts import ANNOTATION_SUFFIXES
from evergrow.data.images.boxes import MARGIN, Region, regions_of, split_box
from evergrow.data.sources.trees import walk
from evergrow.errors import DataError
from evergrow.view import ModelView, hashes_of

MAX_LISTED = 200_000
"""Only this many entries of a folder and its subfolders are searched."""
LISTING_SECONDS = 30
"""A folder is listed again once its listing is this old."""


class Originals:
    """Any number of threads may use this object."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listings: dict[Path, tuple[float, dict[str, list[Path]]]] = {}

    def find(self, photo: int, model: ModelView) -> Path | Region | None:
        """Return a learned photo's file, or for a box that region of its file."""
        if not model.has_example(photo):
            return None
        name, box = split_box(model.file_name(photo))
        class_folder = folder_name(model.labels[photo])
        for paths in model.sources_of(photo).values():
            # Every class folder may have a file with this name, and the one in its own class is the likeliest.
            for file in sorted(self._files_named(name, paths), key=lambda file: file.parent.name != class_folder):
                picture = regions_of(file, [box], MARGIN)[0] if box else file
                if hashes_of([picture]) == [photo]:
                    return picture
        return None

    def _files_named(self, name: str, source_paths: Iterable[Path]) -> Iterator[Path]:
        for path in source_paths:
            with suppress(OSError):
                if path.is_dir():
                    yield from self._listing(path).get(name, ())
                elif path.suffix.lower() in ANNOTATION_SUFFIXES and path.is_file():
                    yield from self._listing(path.parent).get(name, ())
                else:  # the source is a list of photos, which starts with the path of the first
                    yield path.parent / name

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        """Return the files under a folder by their names."""
        with self._lock:
            if folder not in self._listings or time.monotonic() > self._listings[folder][0]:
                files = defaultdict(list)
                with suppress(DataError):  # a subfolder cannot be listed
                    for entry in islice(walk(folder), MAX_LISTED):
                        files[entry.name].append(entry)
                self._listings[folder] = (time.monotonic() + LISTING_SECONDS, files)
            return self._listings[folder][1]
