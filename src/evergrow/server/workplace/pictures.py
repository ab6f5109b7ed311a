"""The pictures that a server was given: in a folder that `learn` can take whole, or only until the server ends."""

import re
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from evergrow.data.filing import file_photo
from evergrow.data.images.formats import Encoded
from evergrow.errors import SettingsError, option
from evergrow.model.examples import example_id, photo_of
from evergrow.utils.files import PARTIAL, real_path, writing

INBOX, INCOMING, FORGOTTEN = ".inbox", ".incoming", ".forgotten"
"""`learn` does not look into these folders. They hold the photos that wait for review, those of a change that is being
made, and those that the model has lost and `undo` may bring back."""
OURS = re.compile(r"([0-9a-f]{16})-(.*)", re.DOTALL)
"""A file of ours starts with its photo's hash. No other is ever touched."""


class Pictures:
    """Keeps them in a file without a name, which even a kill does not leave behind."""

    root: Path | None = None

    def __init__(self) -> None:
        self._lock, self._folders = threading.RLock(), dict[int, str]()
        self._store = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self._store.execute("CREATE TABLE pictures (photo INTEGER PRIMARY KEY, name, content)")

    def folders(self) -> dict[int, str]:
        """Give the folder of each photo, by its hash."""
        with self._lock:
            return dict(self._folders)

    def __contains__(self, photo: int) -> bool:
        return photo in self._folders

    def put(self, photo: int, picture: Encoded, folder: str) -> None:
        """One that is there already stays where it is."""
        with self._lock:
            self._store.execute("INSERT OR IGNORE INTO pictures VALUES (?, ?, ?)", (photo, *picture[:2]))
            self._folders.setdefault(photo, folder)

    def get(self, photo: int) -> Encoded | None:
        with self._lock:
            found = self._store.execute("SELECT name, content FROM pictures WHERE photo = ?", [photo]).fetchone()
        return found and Encoded(*found)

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
    """The folder is listed once, so the files themselves say where each photo is, whenever the server was killed."""

    root: Path

    def __init__(self, root: Path, model: Path) -> None:
        """Raises SettingsError."""
        self.root, self._lock = root.expanduser().absolute(), threading.RLock()
        own, model = real_path(self.root), real_path(model.expanduser())
        if own.is_relative_to(model) or model.is_relative_to(own):
            raise SettingsError(f"One of {root} and {model} is inside the other. Keep the photos elsewhere.")
        remedy = f"Name another folder with {option('photos')}, or keep no photos with {option('no_photos')}."
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self._turn = FileLock(self.root / ".lock", thread_local=False).acquire(blocking=False).lock
        except Timeout:
            raise SettingsError(f"Another server keeps its photos in {root}. {remedy}") from None
        except OSError as error:
            raise SettingsError(f"{root} cannot hold the photos: {error.strerror}. {remedy}") from None
        self._files: dict[int, Path] = {}
        for file in sorted(self.root.glob("*/*")):
            if file.parent.name in (INBOX, INCOMING) and (file.suffix == PARTIAL or not file.stat().st_size):
                file.unlink()  # a kill has cut its writing short
            elif found := OURS.fullmatch(file.name):
                self._files[photo_of(found[1])] = file
        self._folders = {photo: file.parent.name for photo, file in self._files.items()}

    def put(self, photo: int, picture: Encoded, folder: str) -> None:
        with self._lock:
            if not (photo in self._files and self._files[photo].exists()):
                name = f"{example_id(photo)}-{PureWindowsPath(picture.name).name}"
                self._files[photo], self._folders[photo] = file_photo(self.root / folder, name, picture.content), folder

    def get(self, photo: int) -> Encoded | None:
        with self._lock, suppress(KeyError, FileNotFoundError):
            return Encoded(self.name(photo), self._files[photo].read_bytes())
        return None

    def name(self, photo: int) -> str:
        return self._files[photo].name.partition("-")[2]

    def move(self, photo: int, folder: str) -> None:
        with self._lock, writing(self.root / folder):
            if (file := self._files.get(photo)) and file.parent.name != folder:
                (self.root / folder).mkdir(exist_ok=True)
                with suppress(FileNotFoundError):  # someone has taken it away
                    file.replace(self.root / folder / file.name)
                self._files[photo], self._folders[photo] = self.root / folder / file.name, folder
                _remove_if_empty(file.parent)

    def delete(self, photo: int) -> None:
        with self._lock:
            if file := self._files.get(photo):
                file.unlink(missing_ok=True)
                del self._files[photo], self._folders[photo]
                _remove_if_empty(file.parent)

    def close(self) -> None:
        self._turn.release()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
