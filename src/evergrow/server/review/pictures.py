"""The files of the photos that a server was given. They are kept in a folder, or only until the server ends."""

import os
import re
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from evergrow.data.filing import save_photo
from evergrow.data.images.formats import ImageBytes
from evergrow.errors import SettingsError, as_option
from evergrow.server.requests import MAX_PHOTO_BYTES
from evergrow.server.served import ServedModel
from evergrow.utils.files import PARTIAL_FILE, explain_write_errors, real_path, signature_of
from evergrow.view import example_id, photo_of, short_hash

# These folders are hidden, so `evergrow learn` sees only the class folders beside them.
INBOX = ".inbox"
INCOMING = ".incoming"
"""The photos of a change that is being made."""
FORGOTTEN = ".forgotten"
"""The photos that the model has lost, and that `undo` may bring back."""

OUR_FILE_NAME = re.compile(r"([0-9a-f]{16})-(.*)", re.DOTALL)
"""A file is ours if its name starts with the hash of its content. No other file is ever touched."""


class Pictures(ABC):
    """Pictures by their hashes. Each is in a folder, which is that of a class or a hidden one such as `INBOX`.

    Attributes:
        root: The folder that holds those folders. It is None if nothing outlasts the server.
    """

    root: Path | None = None

    @abstractmethod
    def __contains__(self, photo: int) -> bool: ...

    @abstractmethod
    def photos(self) -> set[int]: ...

    @abstractmethod
    def folders(self, photo: int) -> set[str]:
        """Return the folders that hold the photo. There can be several if another program has made copies."""

    @abstractmethod
    def name(self, photo: int) -> str:
        """Return the name under which a photo was sent."""

    @abstractmethod
    def get(self, photo: int) -> ImageBytes | None: ...

    @abstractmethod
    def put(self, photo: int, picture: ImageBytes, folder: str) -> None:
        """Store a picture. One that is stored already stays where it is."""

    @abstractmethod
    def move(self, photo: int, folder: str) -> None: ...

    @abstractmethod
    def delete(self, photo: int) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def verify(self, photo: int) -> None:  # noqa: B027
        """Make sure that `folders` counts only true copies of the photo, and no file that is just named like one."""

    def find_copies(self, photos: Collection[int]) -> None:  # noqa: B027
        """Find the copies of these photos that other programs have made, at any depth, so that `delete` gets them."""


def open_pictures(served: ServedModel) -> Pictures:
    """Return where the options say to keep the photos. A read-only server keeps none, unless it is asked to."""
    options = served.options
    if options.photos and not options.keeps_photos:
        raise SettingsError(
            f"{as_option('photos')} and {as_option('no_photos')} contradict each other. Leave one of them out."
        )
    is_asked_to_keep = options.photos or options.collect
    if not options.keeps_photos or (served.read_only and not is_asked_to_keep):
        return TemporaryPictures()
    beside_model = real_path(served.path).with_name(f"{served.name}-photos")
    return PictureFolder(options.photos or beside_model, options.path)


class TemporaryPictures(Pictures):
    """Keeps the pictures in a temporary SQLite database. Its file has no name, so even a kill leaves nothing behind."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._folders: dict[int, str] = {}
        self._database = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self._database.execute("CREATE TABLE pictures (photo INTEGER PRIMARY KEY, name, content)")

    def __contains__(self, photo: int) -> bool:
        return photo in self._folders

    def photos(self) -> set[int]:
        with self._lock:
            return set(self._folders)

    def folders(self, photo: int) -> set[str]:
        folder = self._folders.get(photo)
        return {folder} if folder else set()

    def name(self, photo: int) -> str:
        picture = self.get(photo)
        return picture.name if picture else ""

    def get(self, photo: int) -> ImageBytes | None:
        with self._lock:
            row = self._database.execute("SELECT name, content FROM pictures WHERE photo = ?", [photo]).fetchone()
        return ImageBytes(*row) if row else None

    def put(self, photo: int, picture: ImageBytes, folder: str) -> None:
        with self._lock:
            statement = "INSERT OR IGNORE INTO pictures VALUES (?, ?, ?)"
            self._database.execute(statement, (photo, picture.name, picture.content))
            self._folders.setdefault(photo, folder)

    def move(self, photo: int, folder: str) -> None:
        with self._lock:
            if photo in self._folders:
                self._folders[photo] = folder

    def delete(self, photo: int) -> None:
        with self._lock:
            self._database.execute("DELETE FROM pictures WHERE photo = ?", [photo])
            self._folders.pop(photo, None)

    def close(self) -> None:
        self._database.close()


class PictureFolder(Pictures):
    """Keeps each picture as the file `FOLDER/HASH-NAME`.

    Reading all files would make the start slow, so the listing goes by their names. A file's content is checked before
    the file is served, moved or deleted.

    Raises:
        SettingsError: The folder overlaps the model's, cannot be written, or is used by another server.
    """

    root: Path

    def __init__(self, root: Path, model: Path) -> None:
        self.root = root.expanduser().absolute()
        real_root = real_path(self.root)
        real_model = real_path(model.expanduser())
        if real_root.is_relative_to(real_model) or real_model.is_relative_to(real_root):
            raise SettingsError(f"One of {root} and {real_model} is inside the other. Keep the photos elsewhere.")

        remedy = f"Name another folder with {as_option('photos')}, or keep no photos with {as_option('no_photos')}."
        self._folder_lock = FileLock(self.root / ".lock", thread_local=False)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self._folder_lock.acquire(blocking=False)
        except Timeout:
            raise SettingsError(f"Another server keeps its photos in {root}. {remedy}") from None
        except OSError as error:
            raise SettingsError(f"{root} cannot hold the photos: {error.strerror}. {remedy}") from None

        self._delete_unfinished_files()
        self._lock = threading.RLock()
        self._files = _group_by_photo(self.root.glob("*/*"))
        # The signature that each file had when its content was found to match its name.
        self._verified: dict[Path, object] = {}

    def __contains__(self, photo: int) -> bool:
        return photo in self._files

    def photos(self) -> set[int]:
        with self._lock:
            return set(self._files)

    def folders(self, photo: int) -> set[str]:
        with self._lock:
            return {file.parts[-2] for file in self._files.get(photo, ())}  # much quicker than parent.name

    def name(self, photo: int) -> str:
        return self._files[photo][0].name.partition("-")[2]

    def get(self, photo: int) -> ImageBytes | None:
        with self._lock, suppress(FileNotFoundError):
            if copies := self._true_copies(photo):
                return ImageBytes(self.name(photo), copies[0].read_bytes())
        return None

    def put(self, photo: int, picture: ImageBytes, folder: str) -> None:
        with self._lock:
            if self._true_copies(photo):
                return
            name = f"{example_id(photo)}-{PureWindowsPath(picture.name).name}"
            file = save_photo(self.root / folder, name, picture.content)
            self._files[photo] = [file]
            self._verified[file] = signature_of(file)

    def move(self, photo: int, folder: str) -> None:
        """Move every copy of a photo. Copies that have the same name become one."""
        if self.folders(photo) <= {folder}:
            return
        with self._lock, explain_write_errors(self.root / folder):
            for file in self._true_copies(photo):
                if file.parent.name == folder:
                    continue
                (self.root / folder).mkdir(exist_ok=True)
                target = self._free_path(photo, self.root / folder / file.name)
                file.replace(target)
                others = [other for other in self._files[photo] if other not in (file, target)]
                self._files[photo] = [*others, target]
                self._verified[target] = signature_of(target)
                self._tidy_up_after(file)

    def delete(self, photo: int) -> None:
        with self._lock:
            for file in self._true_copies(photo):
                file.unlink(missing_ok=True)
                self._tidy_up_after(file)
            self._files.pop(photo, None)

    def close(self) -> None:
        self._folder_lock.release()

    def verify(self, photo: int) -> None:
        self._true_copies(photo)

    def find_copies(self, photos: Collection[int]) -> None:
        with self._lock:
            found = _group_by_photo(self.root.rglob("*"))
            self._files.update((photo, found[photo]) for photo in photos if photo in found)

    def _delete_unfinished_files(self) -> None:
        """Delete the files whose writing a kill has cut short."""
        for folder in INBOX, INCOMING:
            for file in list(self.root.glob(f"{folder}/*")):
                is_empty_picture = OUR_FILE_NAME.fullmatch(file.name) and not file.lstat().st_size
                if is_empty_picture or PARTIAL_FILE.fullmatch(file.name):
                    file.unlink()

    def _true_copies(self, photo: int) -> list[Path]:
        """Return the files that hold the photo. Those that are only named after it are dropped from the listing."""
        with self._lock:
            copies = [file for file in self._files.get(photo, ()) if self._is_copy(file, photo)]
            if copies:
                self._files[photo] = copies
            else:
                self._files.pop(photo, None)
            return copies

    def _is_copy(self, file: Path, photo: int) -> bool:
        signature = signature_of(file)
        if signature and signature == self._verified.get(file):
            return True
        if file.is_symlink() or not file.is_file():
            return False
        if file.stat().st_size > MAX_PHOTO_BYTES or short_hash(file.read_bytes()) != photo:
            return False
        self._verified[file] = signature
        return True

    def _free_path(self, photo: int, wanted: Path) -> Path:
        """Return the wanted path, or one with a number if the user has a different file there."""
        path = wanted
        number = 1
        while os.path.lexists(path) and not self._is_copy(path, photo):
            number += 1
            path = wanted.with_stem(f"{wanted.stem}-{number}")
        return path

    def _tidy_up_after(self, file: Path) -> None:
        """Forget a file that has been moved or deleted, and remove its folder if that is empty now."""
        self._verified.pop(file, None)
        with suppress(OSError):
            file.parent.rmdir()


def _group_by_photo(files: Iterable[Path]) -> dict[int, list[Path]]:
    """Group the files that are named after a photo's hash."""
    groups = defaultdict(list)
    for file in sorted(files):
        if match := OUR_FILE_NAME.fullmatch(file.name):
            groups[photo_of(match[1])].append(file)
    return dict(groups)
