"""The folder of taught photos that `--photos` asks for. It follows the model, so `learn` can take it whole."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from evergrow.data.filing import file_photo, folder_name
from evergrow.data.images.formats import Encoded
from evergrow.errors import SettingsError
from evergrow.model.examples import example_id, photo_of, short_hash
from evergrow.model.model import Model
from evergrow.storage.folder import ModelFolder
from evergrow.utils.files import probe_writable, real_path, writing
from evergrow.utils.notices import warn

FORGOTTEN = ".forgotten"
"""Photos that the model no longer has lie here, where `learn` does not look and `undo` finds them."""
OURS = re.compile(r"([0-9a-f]{16})-.*")
"""A file of ours starts with its photo's hash. No other is ever touched."""


class Library:
    def __init__(self, root: Path, model: ModelFolder) -> None:
        self.root = root.expanduser()
        own = real_path(self.root)
        if own.is_relative_to(model.real_path) or model.real_path.is_relative_to(own):
            raise SettingsError(f"One of {root} and {model.path} is inside the other. Keep the photos elsewhere.")
        with writing(self.root):
            probe_writable(self.root)

    def keep(self, photos: Sequence[Encoded], labels: Sequence[str]) -> None:
        for photo, label in zip(photos, labels, strict=True):
            start = example_id(short_hash(photo.content))
            if not any((folder := self.root / folder_name(label)).glob(f"{start}-*")):
                file_photo(folder, f"{start}-{Path(photo.name).name}", photo.content)

    def follow(self, earlier: Model | None, model: Model) -> None:
        """Move each photo to the class that it has now. One that neither model knows is left where it is."""
        files = {file: photo_of(found[1]) for file in self.root.glob("*/*") if (found := OURS.fullmatch(file.name))}
        now = model.examples.classes_of(files.values())
        before = earlier.examples.classes_of(files.values()) if earlier else {}
        try:
            for file, hash_ in files.items():
                folders = [folder_name(model.classes.by_id[id_].name) for id_ in now.get(hash_, [])]
                if (folders or hash_ in before) and file.parent.name not in (folders := folders or [FORGOTTEN]):
                    (self.root / folders[0]).mkdir(exist_ok=True)
                    file.replace(self.root / folders[0] / file.name)  # a file of that name holds the same photo
                    with suppress(OSError):
                        file.parent.rmdir()
        except OSError as error:
            warn("The photos in %s cannot be moved to their classes: %s.", self.root, error.strerror)
