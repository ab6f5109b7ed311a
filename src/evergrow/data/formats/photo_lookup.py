"""Finding the photos that an annotation file refers to.

Ideally a reference is a path relative to the file. But tools also write paths from other machines, web addresses and
bare ids, and those have to be matched to the photos by name.
"""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from evergrow.data.images.formats import has_image_suffix
from evergrow.data.sources.class_folders import split_of
from evergrow.data.sources.files import Files, base_name, parent_folder
from evergrow.data.sources.masks import MASK_FOLDER
from evergrow.errors import DataError, first_few

log = logging.getLogger(__name__)

ANNOTATION_FOLDER = re.compile(r"annot.*|labels?|xmls?|meta(data)?|data|csvs?|splits?|lists?", re.IGNORECASE)
"""Folders that typically hold annotation files, with the photos in a folder next to them."""
GENERIC_PHOTO_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos?|data|media|uploads?|files")
"""Folder names that say nothing about a photo, so the folder may have been renamed since the file was written."""
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
"""The random prefix that Label Studio adds to the name of an uploaded photo."""
NOT_A_PLAIN_RELATIVE_PATH = re.compile(r"[/\\~.]|\w+:")


class PhotoReference(NamedTuple):
    """A photo, as an annotation file refers to it."""

    folder: Path
    """The folder of the annotation file."""
    text: str
    """The path, address, name or id in the file."""


class PhotoIndex:
    """An index of photos by name. The photos are only listed when the index is first used."""

    def __init__(self, list_photos: Callable[[], list[Path]]) -> None:
        self._list_photos = list_photos

    @classmethod
    def near(cls, files: Files, folder: Path) -> "PhotoIndex":
        """Index the photos under a folder. If it has none, and is or is in an annotation folder, look next to that."""

        def list_photos() -> list[Path]:
            if photos := files.images_under(folder):
                return photos
            for candidate in (folder, parent_folder(folder)):
                if ANNOTATION_FOLDER.fullmatch(base_name(candidate)):
                    return files.images_under(parent_folder(candidate))
            return []

        return cls(list_photos)

    @cached_property
    def paths(self) -> list[Path]:
        return self._list_photos()

    def matching(self, text: str) -> list[Path]:
        """Return the photos that a reference may mean. Among namesakes, keep those whose folders match best."""
        *folders, name = _reference_parts(text)
        photos = self._named(name)
        if len(photos) < 2:
            return photos

        def rank(photo: Path) -> tuple[int, bool]:
            is_mask = any(map(MASK_FOLDER.fullmatch, photo.parts[:-1]))
            return _count_matching_folders(folders, photo), not is_mask

        ranks = {photo: rank(photo) for photo in photos}
        best = max(ranks.values())
        return [photo for photo in photos if ranks[photo] == best]

    def has_stem(self, stem: str) -> bool:
        """Return whether any photo has this name, not counting its suffix."""
        return ("stem", _without_leading_zeros(_fold(stem))) in self._photos_by_key

    def _named(self, name: str) -> list[Path]:
        """Look a name up exactly, as an id without a suffix, as a Label Studio upload, and then with another suffix."""
        keys = [
            ("name", name),
            ("exact stem", name),
            ("stem", _without_leading_zeros(name)),
            ("upload", _as_uploaded(UPLOAD_PREFIX.sub("", name))),
        ]
        if has_image_suffix(name):
            keys.append(("stem", _without_leading_zeros(Path(name).stem)))
        for key in keys:
            if key in self._photos_by_key:
                return self._photos_by_key[key]
        return []

    @cached_property
    def _photos_by_key(self) -> dict[tuple[str, str], list[Path]]:
        index = defaultdict(list)
        for photo in self.paths:
            name = _fold(photo.name)
            index["name", name].append(photo)
            index["exact stem", _fold(photo.stem)].append(photo)
            index["stem", _without_leading_zeros(_fold(photo.stem))].append(photo)
            index["upload", _as_uploaded(name)].append(photo)
        return dict(index)


def find_photos(
    references: Collection[PhotoReference], origin: Path, files: Files, photos: PhotoIndex
) -> dict[PhotoReference, Path]:
    """Return the path for each reference in the annotation file `origin`. Raises DataError if no photo is found.

    Three interpretations are tried, and the first that finds any photo is used for all references: as paths relative to
    the annotation file, as names, and as paths relative to the working directory. A photo that is missing gets the path
    that it should have had, and is later reported with the other unreadable images.
    """

    @cache
    def images_by_name(folder: Path) -> dict[str, Path]:
        images = [entry for entry in files.children(folder) if has_image_suffix(entry.name)]
        by_stem = {_without_leading_zeros(_fold(image.stem)): image for image in images}
        by_stem |= {_fold(image.stem): image for image in images}
        return by_stem | {_fold(image.name): image for image in images}

    def find_by_path(folder: Path, text: str) -> Path | None:
        variants = list(path_variants(folder, text))
        for path in variants:
            if files.is_file(path):
                return path
        # The name may lack its suffix, or have another letter case because it was written on Windows.
        path = variants[0]
        images = images_by_name(path.parent)
        return images.get(_fold(path.name)) or images.get(_without_leading_zeros(_fold(path.name)))

    paths = {reference: find_by_path(reference.folder, reference.text) for reference in references}
    if not any(paths.values()):
        paths = find_by_name(references, origin, photos)
        photo_folders = {path.parent for path in paths.values() if path}
        if len(photo_folders) == 1:
            log.info("The images of %s are in %s.", origin, photo_folders.pop())
    if not any(paths.values()):
        paths = {reference: find_by_path(Path(), reference.text) for reference in references}
    if not any(paths.values()):
        example = next(iter(references))
        raise DataError(
            f"None of the images that {origin} lists is in or under {example.folder.absolute()}. "
            f"It has no {example.text}. Put the photos there, or list their full paths."
        )
    return {
        reference: path or next(path_variants(reference.folder, reference.text)) for reference, path in paths.items()
    }


def find_by_name(
    references: Collection[PhotoReference], origin: Path, photos: PhotoIndex
) -> dict[PhotoReference, Path | None]:
    """Match each reference in the annotation file `origin` to a photo by its name, or to None.

    If several photos have the name, prefer a folder that has all the referenced photos, and then a folder for the same
    split as the annotation file. Raises DataError if that still leaves several.
    """
    split = _nearest_split(origin)
    listed_folders = {folder for reference in references for folder in _reference_parts(reference.text)[-2:-1]}
    candidates = {
        reference: [
            photo
            for photo in photos.matching(reference.text)
            if _may_mean(reference.text, photo, split, listed_folders)
        ]
        for reference in references
    }
    references_per_folder: Counter[Path] = Counter()
    for matches in candidates.values():
        references_per_folder.update({photo.parent for photo in matches})
    matched_count = sum(1 for matches in candidates.values() if matches)
    complete_folders = {folder for folder, count in references_per_folder.items() if count == matched_count}

    paths = {}
    for reference, matches in candidates.items():
        matches = [photo for photo in matches if photo.parent in complete_folders] or matches
        if split:
            matches = [photo for photo in matches if _nearest_split(photo.parent) == split] or matches
        if len(matches) > 1:
            raise DataError(
                f"{origin} lists {reference.text}, which could be each of {first_few(matches)}. "
                "Move it to the folder with its images, or list their full paths."
            )
        paths[reference] = matches[0] if matches else None
    return paths


def path_variants(folder: Path, text: str) -> Iterator[Path]:
    """Yield the paths that a reference may mean, allowing for backslashes and for either encoding of accents."""
    path = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 - Path.expanduser raises for ~name.jpg
    yield folder / path
    if not path.isascii():
        yield folder / unicodedata.normalize("NFC", path)
        yield folder / unicodedata.normalize("NFD", path)


def common_prefix_length(paths: Iterable[Sequence[str]]) -> int:
    """Count the leading components that all the paths have in common."""
    length = 0
    for components in zip(*paths, strict=False):
        if len(set(components)) > 1:
            break
        length += 1
    return length


def _nearest_split(path: Path) -> str | None:
    """Return the split that a path's last component mentions, or else the one that the component before it mentions."""
    return split_of(reversed(path.parts[-2:]))


def _may_mean(text: str, photo: Path, split: str | None, listed_folders: Collection[str]) -> bool:
    """Rule out a photo that has the right name but is clearly another one.

    For example, `week2/a.jpg` does not mean `week1/a.jpg`, and a training photo's id means no test photo and no mask.
    `listed_folders` are the innermost folders of all the references, which the file thus tells apart.
    """
    *folders, _ = _reference_parts(text)
    if folders:
        if _count_matching_folders(folders, photo) > 0:
            return True
        if _fold(photo.parent.name) in listed_folders:
            return False
        if not NOT_A_PLAIN_RELATIVE_PATH.match(text) and not GENERIC_PHOTO_FOLDER.fullmatch(folders[-1]):
            return False
    if MASK_FOLDER.fullmatch(photo.parent.name):
        return False
    return not (split == "train" and split_of([photo.parent.name]) == "test")


def _reference_parts(text: str) -> tuple[str, ...]:
    """Split a path or a web address into its folders and its file name, all folded."""
    if "?d=" in text:  # Label Studio serves local files as `/data/local-files/?d=PATH`
        text = unquote(text.partition("?d=")[2])
    elif "://" in text or UPLOAD_PREFIX.match(Path(text).name):
        text = unquote(text.partition("?")[0])
    return PurePosixPath(_fold(text).replace("\\", "/")).parts or ("",)


def _count_matching_folders(folders: list[str], photo: Path) -> int:
    """Count how many of a reference's folders match a photo's, starting from the innermost."""
    photo_folders = [_fold(name) for name in photo.absolute().parts[:-1]]
    return common_prefix_length([folders[::-1], photo_folders[::-1]])


def _fold(name: str) -> str:
    """Normalise a name so that letter case and the encoding of accents do not matter."""
    return unicodedata.normalize("NFC", name).casefold()


def _without_leading_zeros(stem: str) -> str:
    """Strip the leading zeros from a numeric name, because a spreadsheet may have done so in the annotation file."""
    return stem.lstrip("0") if stem.isdecimal() else stem


def _as_uploaded(name: str) -> str:
    """Sanitise a file name in the way that Label Studio does on upload."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))
