"""Fetching an archive into the cache, and verifying it."""

import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from evergrow.errors import DataError, one_line, option
from evergrow.utils.files import cache_folder
from evergrow.utils.progress import Progress


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str
    """This is hashlib's name of the algorithm, a colon, and the digest."""

    @property
    def file(self) -> Path:
        """Only a verified archive has this name."""
        return cache_folder() / "data" / self.url.rpartition("/")[2]

    def fetch(self, progress: Progress) -> Path:
        if (file := self.file).exists():  # pooch would hash gigabytes again at every start
            return file
        import pooch  # type: ignore[import-untyped]

        has_bar = progress.shown and sys.stderr.isatty()
        downloader = pooch.HTTPDownloader(has_bar, chunk_size=2**20, headers={"User-Agent": "evergrow"}, timeout=60)
        try:
            with FileLock(f"{file}.lock"):  # processes that start together download it once
                pooch.retrieve(self.url, self.checksum, file.name, file.parent, downloader=downloader)
        except (OSError, ValueError) as error:
            raise DataError(
                f"{self.url} could not be downloaded to {file.parent} ({one_line(error, 300)}). "
                f"Try again, or name your own copy with {option('data')}."
            ) from error
        return file
