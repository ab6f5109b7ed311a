"""Whether the labels are the folders' names, or are in files. A doubt gets a message, and never a guess."""

import re
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path

from evergrow.data.exports.document import Context, Document
from evergrow.data.exports.photos import shared_start
from evergrow.data.exports.pictures import Listing
from evergrow.data.filing import classes_of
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
        marks = [(export.file.parent, mark) for export in exports for mark in export.marks if mark.label]
        shared = {skeleton(str(label)) for label in {mark.label for _, mark in marks}} & set(map(skeleton, self._names))
        places = [
            (skeleton(str(label)), [self.of(photo) for photo in listing.context.photos.called(typed_as)])
            for typed_as, label in {(f"{folder}/{mark.photo}", mark.label) for folder, mark in marks}
        ]
        pairs = {(label, parts[self._depth :][:1]) for label, options in places for parts in options}
        unlisted = self._siblings.difference(*(folder for _, folder in pairs))
        if any(split_of([name]) == "train" for name in unlisted) and any(map(HELD_OUT.fullmatch, self._siblings)):
            return True  # reading the folders refuses them as splits
        if any(mark.region for _, mark in marks):
            is_inside = any(shared.intersection(map(skeleton, self.of(export.file))) for export in exports)
            return (is_inside or (self._has_expected and not shared)) and self._pass_over(first.place)
        if shared and all(label in map(skeleton, chain(*options)) for label, options in places if options):
            return all(len(self.of(export.file)) >= self._depth for export in exports)
        has_one_for_each = len(pairs) == len(dict(pairs)) == len({folder for _, folder in pairs}) > 1
        if self._has_expected or (has_one_for_each and self._look_like_classes and not shared):
            return self._pass_over(first.place)
        guessed = getattr(first.marks, "guessed", None)
        is_guess = guessed is not None and (NO_LABEL_HEADING.fullmatch(guessed) or self._look_like_classes)
        is_of_one_class = self._siblings.intersection(self.of(first.file)) and self._are_like_classes(unlisted)
        if shared or is_guess or is_of_one_class:
            cause = "has other labels than the folders' names" if shared else "may or may not hold the labels"
            remedy = f"For its labels, give {typed(first.place)}. {self._remedy(first.place)}"
            raise DataError(f"{first.place} {cause}. {remedy}".strip())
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

    def _pass_over(self, place: Path) -> bool:
        warn("The classes are the folders in %s. For the labels in files instead, give %s.", self._top, typed(place))
        return True

    def _remedy(self, file: Path) -> str:
        if not self._paths or () in self._paths:
            return ""
        if len(self._paths) == 1 and (name := min(self._paths)[-1]) in self._names:
            return f"For the one class {name}, add {option('classes', classes_of([name]))}."
        return f"If the folders are the classes, move {file.name} elsewhere."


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
