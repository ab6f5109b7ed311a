"""Reading a folder that the user has chosen in the page, just as the command would read it.

The page sends the names of all the folder's files, the content of those that may hold labels, and the first bytes of
any others that are not named as photos. It sends the photos only later, once the user has agreed to the labels.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from evergrow.data.class_names import look_alike_key, require_distinct
from evergrow.data.formats.ambiguity import LabelsBesideFoldersError
from evergrow.data.formats.document import Choices
from evergrow.data.images.boxes import Region
from evergrow.data.images.formats import ImageBytes, has_image_signature, has_image_suffix
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.archives import RelativePath
from evergrow.data.sources.class_folders import FOLDERS, warn_of_unsupported_files
from evergrow.data.sources.files import ArchiveFiles
from evergrow.data.sources.masks import masks_among
from evergrow.data.sources.opening import read_tree
from evergrow.data.sources.trees import Tree, is_hidden
from evergrow.data.sources.videos import readable_clips
from evergrow.errors import DataError
from evergrow.utils.reporting import collect_warnings

PLACEHOLDER_IMAGE = b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
"""An image of one pixel, which stands in for every photo."""


@dataclass(frozen=True)
class FolderReading:
    """What the page is to upload of a folder. Each message is only the first sentence of the command's.

    Attributes:
        photos: The paths of the photos, each with its label or None.
        doubt: Why the command would refuse the folder, if it would. Any labels are then those of its likeliest
            reading, for the user to confirm.
    """

    photos: Sequence[tuple[str, str | None]]
    warnings: Sequence[str] = field(default_factory=list)
    doubt: str | None = None


def read_chosen_folder(contents: Mapping[str, bytes], classes: Collection[str]) -> FolderReading:
    """Read a folder, given what the page has sent of each file, and the names of the model's classes."""
    folder = _ChosenFolder(contents, classes)
    try:
        return folder.read(layout=None)
    except DataError as error:
        reading = folder.without_labels()
        if isinstance(error, LabelsBesideFoldersError):
            with suppress(DataError):
                reading = folder.read(FOLDERS)
        return replace(reading, doubt=_first_sentence(error))


class _ChosenFolder:
    def __init__(self, contents: Mapping[str, bytes], classes: Collection[str]) -> None:
        self._contents = contents
        self._classes = classes
        paths = [path for path in map(RelativePath, contents) if path.parts and not any(map(is_hidden, path.parts))]
        self._root, self._names = _split_root(sorted(paths))
        self._photos = {name for name in self._names if self._is_photo(name)}

    def read(self, layout: str | None) -> FolderReading:
        """Raises DataError if the labels are ambiguous, or are boxes.

        The command refuses photos that are in no class folder. Here they just get no label.
        """
        try:
            images, warnings = self._read_files(self._names, layout)
        except DataError:
            loose_photos = {name for name in self._photos if len(name.parts) == 1}
            if loose_photos == self._photos:
                return self.without_labels()
            if not loose_photos:
                raise
            images, warnings = self._read_files([name for name in self._names if name not in loose_photos], layout)
        self._refuse_boxes(images)

        doubt = None
        try:
            require_distinct(images.filled_classes(), set(self._classes))
        except DataError as error:
            doubt = _first_sentence(error)
        # Names that look alike are offered as one class, under the model's name for it if there is one.
        names = {look_alike_key(name): name for name in [*reversed(images.classes), *self._classes]}
        labelled = []
        for row, index in enumerate(images.labels):
            label = images.classes[index]
            path = Path(str(images.path(row))).as_posix()
            labelled.append((path, label if label in self._classes else names[look_alike_key(label)]))
        labelled_paths = {path for path, _ in labelled}
        others = [(path, None) for path in self._photo_paths() if path not in labelled_paths]
        present = [(path, label) for path, label in labelled if path in self._contents]
        return FolderReading([*present, *others], list(map(_first_sentence, warnings)), doubt)

    def without_labels(self) -> FolderReading:
        warnings: list[str] = []
        with collect_warnings(warnings):
            readable_clips(list(map(Path, self._names)), are_on_disk=False)
            warn_of_unsupported_files(name.name for name in self._names)
        return FolderReading([(path, None) for path in self._photo_paths()], list(map(_first_sentence, warnings)))

    def _photo_paths(self) -> list[str]:
        photos = sorted(self._photos)
        masks = masks_among(photos)
        return [str(self._root / name) for name in photos if name not in masks]

    def _is_photo(self, name: RelativePath) -> bool:
        return has_image_suffix(name.name) or has_image_signature(self._contents.get(str(self._root / name), b""))

    def _read_files(self, names: list[RelativePath], layout: str | None) -> tuple[LabelledImages, list[str]]:
        def open_file(name: RelativePath) -> ImageBytes:
            path = str(self._root / name)
            return ImageBytes(path, PLACEHOLDER_IMAGE if name in self._photos else self._contents.get(path, b""))

        folders = {folder for name in names for folder in name.parents} - {RelativePath()}
        tree = Tree(Path(self._root), names, folders, open_file, {})
        warnings: list[str] = []
        with collect_warnings(warnings):
            choices = Choices(layout=layout, purpose="train")
            return read_tree(tree, tree.path, ArchiveFiles(tree), self._classes, choices), warnings

    def _refuse_boxes(self, images: LabelledImages) -> None:
        for row in range(len(images)):
            source = images[row]
            # A box that is given in pixels lies outside the placeholder, so its photo comes back with a fault.
            is_box_in_pixels = isinstance(source, ImageBytes) and source.fault and source.name in self._contents
            if isinstance(source, Region) or is_box_in_pixels:
                raise DataError("Its labels are boxes, which only the command `evergrow learn` reads from files.")


def _split_root(names: list[RelativePath]) -> tuple[RelativePath, list[RelativePath]]:
    """If all files are in one folder, return that folder and their paths within it."""
    first_parts = {name.parts[0] for name in names}
    if len(first_parts) != 1 or any(len(name.parts) == 1 for name in names):
        return RelativePath(), names
    root = RelativePath(first_parts.pop())
    return root, [name.relative_to(root) for name in names]


def _first_sentence(message: object) -> str:
    """The first sentence of a reader's message names the cause. The rest is advice for the command."""
    return str(message).split(". ")[0].rstrip(".") + "."
