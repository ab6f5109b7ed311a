"""The pictures that a server was given: in a folder that `learn` can take whole, or only until the server ends."""

import os
import re
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from evergrow.data.filing import save_photo
from evergrow.data.images.formats import ImageBytes
from evergrow.errors import SettingsError, as_option
from evergrow.model.photos import example_id, photo_of, short_hash
from evergrow.server.uploads import MOST_PHOTO_BYTES
from evergrow.utils.files import PARTIAL_FILE, explain_write_errors, real_path, signature_of

INBOX, INCOMING, FORGOTTEN = ".inbox", ".incoming", ".forgotten"
"""`learn` does not look into these folders. They hold the photos that wait for review, those of a change that is being
made, and those that the model has lost and `undo` may bring back."""
OURS = re.compile(r"([0-9a-f]{16})-(.*)", re.DOTALL)
"""A file is ours if its name starts with the hash of its content. No other is ever touched."""


class Pictures:
    """Keeps them in a file without a name, which even a kill does not leave behind."""

    root: Path | None = None

    def __init__(self) -> None:
        self._lock, self._folders = threading.RLock(), dict[int, str]()
        self._store = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self._store.execute("CREATE TABLE pictures (photo INTEGER PRIMARY KEY, name, content)")

    def photos(self) -> set[int]:
        with self._lock:
            return set(self._folders)

    def folders(self, photo: int) -> set[str]:
        """Return the folders that hold a copy of the photo."""
        with self._lock:
            return {self._folders[photo]} if photo in self._folders else set()

    def verify(self, photo: int) -> None:
        """Make sure that `folders` counts only true copies of the photo."""

    def find_copies(self, photos: Collection[int]) -> None:
        """Find the copies of these photos that other programs have made, at any depth."""

    def __contains__(self, photo: int) -> bool:
        return photo in self._folders

    def put(self, photo: int, picture: ImageBytes, folder: str) -> None:
        """One that is there already stays where it is."""
        with self._lock:
            self._store.execute("INSERT OR IGNORE INTO pictures VALUES (?, ?, ?)", (photo, *picture[:2]))
            self._folders.setdefault(photo, folder)

    def get(self, photo: int) -> ImageBytes | None:
        with self._lock:
            found = self._store.execute("SELECT name, content FROM pictures WHERE photo = ?", [photo]).fetchone()
        return found and ImageBytes(*found)

    def name(self, photo: int) -> str:
        return ((picture := self.get(photo)) and picture.name) or ""

    def move(self, photo: int, folder: str) -> None:
        if photo in self._folders:
            self._folders[photo] = folder

    def delete(self, photo: int) -> None:
        with self._lock:
            self._store.execute("DELETE FROM pictures WHERE photo = ?", [photo])
            self._folders.pop(photo, None)

    def close(self) -> None:
        self._store.close()


class PictureFolder(Pictures):
    """The files themselves say where each photo is, whenever the server was killed.

    Reading them all would make the start slow, so the listing goes by their names. A file's content is checked before
    the file is served, moved or deleted.
    """

    root: Path

    def __init__(self, root: Path, model: Path) -> None:
        """Raises SettingsError."""
        self.root, self._lock = root.expanduser().absolute(), threading.RLock()
        own, model = real_path(self.root), real_path(model.expanduser())
        if own.is_relative_to(model) or model.is_relative_to(own):
            raise SettingsError(f"One of {root} and {model} is inside the other. Keep the photos elsewhere.")
        remedy = f"Name another folder with {as_option('photos')}, or keep no photos with {as_option('no_photos')}."
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self._turn = FileLock(self.root / ".lock", thread_local=False).acquire(blocking=False).lock
        except Timeout:
            raise SettingsError(f"Another server keeps its photos in {root}. {remedy}") from None
        except OSError as error:
            raise SettingsError(f"{root} cannot hold the photos: {error.strerror}. {remedy}") from None
        self._verified: dict[Path, object] = {}
        """The signature that each file had when its content was found to match its name."""
        for file in [*self.root.glob(f"{INBOX}/*"), *self.root.glob(f"{INCOMING}/*")]:
            if PARTIAL_FILE.fullmatch(file.name) or (OURS.fullmatch(file.name) and not file.lstat().st_size):
                file.unlink()  # a kill has cut its writing short
        self._files = _by_photo(self.root.glob("*/*"))

    def photos(self) -> set[int]:
        with self._lock:
            return set(self._files)

    def folders(self, photo: int) -> set[str]:
        with self._lock:
            return {file.parts[-2] for file in self._files.get(photo, ())}  # much quicker than parent.name

    def verify(self, photo: int) -> None:
        self._copies(photo)

    def find_copies(self, photos: Collection[int]) -> None:
        with self._lock:
            found = _by_photo(self.root.rglob("*"))
            self._files |= {photo: found[photo] for photo in photos if photo in found}

    def __contains__(self, photo: int) -> bool:
        return photo in self._files

    def put(self, photo: int, picture: ImageBytes, folder: str) -> None:
        with self._lock:
            if not self._copies(photo):
                name = f"{example_id(photo)}-{PureWindowsPath(picture.name).name}"
                file = save_photo(self.root / folder, name, picture.content)
                self._files[photo], self._verified[file] = [file], signature_of(file)

    def get(self, photo: int) -> ImageBytes | None:
        with self._lock, suppress(FileNotFoundError):
            if copies := self._copies(photo):
                return ImageBytes(self.name(photo), copies[0].read_bytes())
        return None

    def name(self, photo: int) -> str:
        return self._files[photo][0].name.partition("-")[2]

    def move(self, photo: int, folder: str) -> None:
        """Copies in several folders become one in that folder, unless their names differ."""
        with self._lock, explain_write_errors(self.root / folder):
            if self.folders(photo) <= {folder}:
                return
            for file in [file for file in self._copies(photo) if file.parent.name != folder]:
                (self.root / folder).mkdir(exist_ok=True)
                target = self._free_place(photo, self.root / folder / file.name)
                file.replace(target)
                self._files[photo] = [*(each for each in self._files[photo] if each not in (file, target)), target]
                self._verified[target] = signature_of(target)
                self._has_left(file)

    def delete(self, photo: int) -> None:
        with self._lock:
            for file in self._copies(photo):
                file.unlink(missing_ok=True)
                self._has_left(file)
            self._files.pop(photo, None)

    def close(self) -> None:
        self._turn.release()

    def _copies(self, photo: int) -> list[Path]:
        """Return the files that hold the photo, and forget those that are only named after it."""
        with self._lock:
            copies = [file for file in self._files.get(photo, ()) if self._holds(file, photo)]
            if copies:
                self._files[photo] = copies
            else:
                self._files.pop(photo, None)
            return copies

    def _holds(self, file: Path, photo: int) -> bool:
        signature = signature_of(file)
        if signature and signature == self._verified.get(file):
            return True
        if file.is_symlink() or not file.is_file():
            return False
        if file.stat().st_size > MOST_PHOTO_BYTES or short_hash(file.read_bytes()) != photo:
            return False
        self._verified[file] = signature
        return True

    def _free_place(self, photo: int, wanted: Path) -> Path:
        """Return that path, or one with a number if the user has a different file there."""
        numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in count(2))
        paths = chain([wanted], numbered)
        return next(path for path in paths if not os.path.lexists(path) or self._holds(path, photo))

    def _has_left(self, file: Path) -> None:
        self._verified.pop(file, None)
        with suppress(OSError):
            file.parent.rmdir()  # this succeeds only if the folder is empty


def _by_photo(files: Iterable[Path]) -> dict[int, list[Path]]:
    """Group the files that are named after a photo's hash."""
    groups = defaultdict(list)
    for file in sorted(files):
        if found := OURS.fullmatch(file.name):
            groups[photo_of(found[1])].append(file)
    return dict(groups)
