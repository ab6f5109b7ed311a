"""Fetching an archive into the cache: verified, and going on from where an earlier try stopped."""

import hashlib
import logging
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from evergrow.errors import DataError
from evergrow.utils.files import cache_folder
from evergrow.utils.progress import Progress

log = logging.getLogger(__name__)

MEGABYTE = 10**6
SECONDS = 60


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
        if self.file.exists():
            return self.file
        part = self.file.with_name(f"{self.file.name}.part")
        try:
            part.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.file}.lock"):
                if not self.file.exists():
                    log.info("Downloading %s to %s.", self.url, part.parent)
                    self._complete(part, progress)
                    self._verify(part)
                    part.replace(self.file)
        except (OSError, HTTPException) as error:
            raise DataError(
                f"{self.url} could not be downloaded to {part.parent} ({error}). "
                "Give the command again to go on, or name your own copy with --data."
            ) from error
        return self.file

    def _complete(self, part: Path, progress: Progress) -> None:
        held = part.stat().st_size if part.exists() else 0
        headers = {"User-Agent": "evergrow"} | ({"Range": f"bytes={held}-"} if held else {})
        try:
            response = urlopen(Request(self.url, headers=headers), timeout=SECONDS)
        except HTTPError as error:
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left to fetch
                return
            raise
        mode = "ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb"
        megabytes = -(-(response.length or 0) // MEGABYTE)
        with response, part.open(mode) as file, progress.stage("Downloading", megabytes, "MB") as advance:
            while chunk := response.read(MEGABYTE):
                file.write(chunk)
                advance(1)
            if response.length:
                raise ConnectionError("the connection ended early")

    def _verify(self, part: Path) -> None:
        algorithm, _, expected = self.checksum.partition(":")
        with part.open("rb") as file:
            found = hashlib.file_digest(file, algorithm).hexdigest()
        if found != expected:
            part.unlink()
            raise DataError(
                f"{self.url} gave a file with the {algorithm} checksum {found}, not {expected}, which was deleted. "
                "Give the command again, or name your own copy with --data."
            )
