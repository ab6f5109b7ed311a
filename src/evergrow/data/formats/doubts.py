"""Whether the labels are the folders' names, or are in files. A doubt gets a message, and never a guess."""

import re
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path

from evergrow.data.filing import classes_of
from evergrow.data.formats.document import Context, Document
from evergrow.data.formats.photos import shared_start
from evergrow.data.formats.pictures import Listing
from evergrow.data.sources.layout import HELD_OUT, split_of
from evergrow.data.spelling import skeleton
from evergrow.errors import DataError, option, typed
from evergrow.utils.notices import warn

NO_CLASS_NAME = re.compile(
    r"((jpeg|raw|all)?(image|img|photo|picture|pic|frame|data|dataset|file|batch|part|folder|week|day|cam|camera"
    r"|session|shard|upload|mask|segmentation(class|object))s?[-_ .\d]*)+|\d{4}([-_.]\d\d){1,2}",
    re.IGNORECASE,
)
"""A folder of such a name, or of a split's, is likely no class."""
LABELS_NAME = re.compile(r".*(label|annot|ground.?truth).*\.\w+", re.IGNORECASE)
LABELS_FILE = re.compile(rf"{LABELS_NAME.pattern}|(metadata|train.*|.*classes)\.\w+", re.IGNORECASE)
SPREADSHEETS = ".csv", ".tsv", ".xlsx", ".xls", ".ods", ".numbers"
NO_LABEL_HEADING = re.compile(r"text|caption|prompt|description|notes?|comments?|url|author|date|size", re.IGNORECASE)
PROBES = 50

Doubts = dict[Path, DataError]
"""These files may hold labels, and were not read for these causes."""


class OtherPhotosError(DataError):
    """A file was read, and has the labels of none of the photos beside it."""


class Folders:
    """The folders that the photos lie in, as what may be the classes."""

    def __init__(self, top: Path, photos: Sequence[Path], expected: Collection[str]) -> None:
        self._top = top
        self._paths = paths = {self.of(photo) for photo in photos}
        self._depth = shared_start(paths)
        self._siblings = {parts[self._depth] for parts in paths if len(parts) > self._depth}
        """These are the folders at the first level where there are several."""
        self._names = {name for name in set[str]().union(*paths) if not split_of([name])}
        self._has_expected = any(name in expected for name in classes_of(self._names, expected))
        self._look_like_classes = self._are_like_classes(self._siblings)

    def of(self, file: Path) -> tuple[str, ...]:
        return file.relative_to(self._top).parts[:-1] if file.is_relative_to(self._top) else ()

    def are_classes(self, listing: Listing) -> bool:
        """Say whether they win over the files of labels. Raises DataError where either could be meant."""
        exports, first = listing.exports, listing.exports[0]
        marks = {
            (f"{each.file.parent}/{mark.photo}", mark.label) for each in exports for mark in each.marks if mark.label
        }
        places = [(skeleton(str(label)), listing.context.photos.called(typed_as)) for typed_as, label in marks]
        listed = {photo for _, photos in places for photo in photos}
        shared = {label for label, _ in places}.intersection(map(skeleton, self._names))
        unlisted = self._siblings.difference(*(self.of(photo)[self._depth :][:1] for photo in listed))
        if any(split_of([name]) == "train" for name in unlisted) and any(map(HELD_OUT.fullmatch, self._siblings)):
            return True  # reading the folders refuses them as splits
        has_boxes = any(mark.region for each in exports for mark in each.marks)
        is_inside = any(shared.intersection(map(skeleton, self.of(each.file))) for each in exports)
        if shared and has_boxes:
            return is_inside and self._pass_over("For the boxes in them instead, give each in turn.")
        if shared and all(label in map(skeleton, chain(*map(self.of, own))) for label, own in places if own):
            return all(len(self.of(each.file)) >= self._depth for each in exports)
        guessed, remedy = getattr(first.marks, "guessed", None), f"For its labels, give {typed(first.place)}."
        is_prose = guessed is not None and NO_LABEL_HEADING.fullmatch(guessed)
        is_named = not is_prose and LABELS_FILE.fullmatch(first.file.name)
        has_one_for_each = _is_renaming({(label, self.of(photo)) for label, own in places for photo in own})
        is_export = first.layout.is_a_tool and 2 * len(listed) >= len(listing.context.photos.every())
        if is_export and not (shared or self._has_expected):
            return False
        if self._has_expected or (self._look_like_classes and not shared and (has_one_for_each or not is_named)):
            return self._pass_over(f"{first.place} is not read." + f" {remedy}" * (not is_prose))
        if is_prose:
            raise DataError(f"{first.place} has no column of labels, only {guessed}. Add one that is headed label.")
        if shared or self._look_like_classes:
            raise DataError(
                f"{first.place} has other labels than the folders' names. {remedy} {self._remedy(first.place)}"
            )
        return False

    def refuse_unread(self, doubts: Doubts, others: Sequence[Path], context: Context) -> None:
        """Refuse a file that looks like labels.

        Beside folders that look like classes, it must both name the photos and be named as labels are.
        """
        for file in others if not self._has_expected else ():
            is_named, is_read = bool(LABELS_NAME.fullmatch(file.name)), file in doubts
            if not self._look_like_classes:
                is_named |= file.suffix.lower() in SPREADSHEETS or isinstance(doubts.get(file), OtherPhotosError)
                is_about = is_read and (context.photos.has_stem(file.stem) or _names_photos(file, context))
                is_refused = is_named or is_about
            elif self._siblings.intersection(self.of(file)) or not (is_read and _names_photos(file, context)):
                continue
            elif not (is_refused := is_named):
                warn("%s names these photos, but is not read. The classes are the folders' names.", file)
            if is_refused:
                cause = doubts.get(file) or f"{file} looks like labels, in a format that is not read. Save it as CSV."
                raise DataError(f"{cause} {self._remedy(file)}".strip())

    def _are_like_classes(self, names: set[str]) -> bool:
        return not all(map(NO_CLASS_NAME.fullmatch, names & self._names))

    def _pass_over(self, more: str) -> bool:
        warn("The classes are the folders' names. %s", more)
        return True

    def _remedy(self, file: Path) -> str:
        """Say how to have the folders read, unless they are plainly no classes."""
        if len(self._paths) == 1 and (parts := min(self._paths)) and self._are_like_classes({parts[-1]}):
            return f"For the one class {parts[-1]}, add {option('classes', classes_of(parts[-1:]))}."
        return f"If the folders are the classes, move {file.name} elsewhere." * self._look_like_classes


def _is_renaming(pairs: set[tuple[str, tuple[str, ...]]]) -> bool:
    """Say whether each label has one folder, and each folder one label."""
    return len(pairs) == len(dict(pairs)) == len({folder for _, folder in pairs}) > 1


def tell_of_unread(listing: Listing, doubts: Doubts) -> None:
    """A file of the same kind as those that were read must not go unnoticed."""
    first, context = listing.exports[0], listing.context
    for file in (file for file in doubts if file.suffix.lower() == first.file.suffix.lower()):
        if first.layout.per_photo and context.photos.has_stem(file.stem):
            raise doubts[file]
        if _names_photos(file, context):
            warn("%s is left out. %s", file.name, doubts[file])


def _names_photos(file: Path, context: Context) -> bool:
    """A bare list of photos says nothing about them, and does not count. The file may be in any encoding."""
    try:
        text = Document(file, context).content.replace(b"\0", b"").decode(errors="ignore")
    except DataError:
        return False
    photos = context.photos.every()
    probes = photos[:: 1 + len(photos) // PROBES]
    words = {photo.name if photo.stem.isdecimal() and len(photo.stem) < 4 else photo.stem for photo in probes}
    found = sum(word in text and bool(re.search(rf"(?<![^\W_]){re.escape(word)}\b", text)) for word in words)
    return found >= max(1, min(2, len(words))) and bool(re.search(r"[,;|<:\t]|\w \w", text))
