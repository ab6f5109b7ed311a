"""Deciding whether a folder's labels are its subfolders' names or are in its annotation files.

Many folders have both subfolders and files that mention the photos, such as a list of ratings or of old predictions.
Learning from the wrong one would go unnoticed, so an unclear case is refused with a message that explains both choices.
The rules are listed in docs/reference/data.md.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from evergrow.data.class_names import classes_of_folders, look_alike_key
from evergrow.data.formats.annotation_set import AnnotationSet
from evergrow.data.formats.document import Context, Document
from evergrow.data.formats.photo_lookup import common_prefix_length
from evergrow.data.sources.class_folders import HELD_OUT_FOLDER, split_of
from evergrow.errors import DataError, as_argument, as_option
from evergrow.utils.reporting import warn

GENERIC_FOLDER = re.compile(
    r"((jpeg|raw|all)?(image|img|photo|picture|pic|frame|data|dataset|file|batch|part|folder|week|day|cam|camera"
    r"|session|shard|upload|mask|segmentation(class|object))s?[-_ .\d]*)+|\d{4}([-_.]\d\d){1,2}",
    re.IGNORECASE,
)
"""Folder names such as `images`, `batch2` and `2024-05`, which are unlikely to be classes."""
CERTAIN_LABEL_FILE = re.compile(r".*(label|annot|ground.?truth).*\.\w+", re.IGNORECASE)
"""File names that say outright that the file holds labels."""
LIKELY_LABEL_FILE = re.compile(rf"{CERTAIN_LABEL_FILE.pattern}|(metadata|train.*|.*classes)\.\w+", re.IGNORECASE)
"""Those names, and others that data sets commonly use for their labels."""
SPREADSHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".numbers")
NON_LABEL_HEADING = re.compile(r"text|caption|prompt|description|notes?|comments?|url|author|date|size", re.IGNORECASE)
"""Headings of table columns that describe a photo without classifying it."""
SAMPLE_PHOTOS = 50
"""The number of photo names that are searched for in an unread file."""

UnreadFiles = dict[Path, DataError]
"""The files that may hold labels but could not be used, with the reason for each."""


class OtherPhotosError(DataError):
    """An annotation file was read, but it labels none of the photos next to it."""


class _LabelledPhoto(NamedTuple):
    """A label from an annotation file, reduced to its `look_alike_key`, and the photos that it may belong to."""

    label: str
    photos: list[Path]


class PhotoFolders:
    """The folders that hold the photos under `top`, considered as possible classes.

    `expected` are the classes that the model knows, or that the user has named.
    """

    def __init__(self, top: Path, photos: Sequence[Path], expected: Collection[str]) -> None:
        self._top = top
        self._folder_paths = {self.folders_of(photo) for photo in photos}
        # The classes would be at the first level where the photos' paths differ.
        self._class_depth = common_prefix_length(self._folder_paths)
        self._class_folders = self._folders_at_class_depth(self._folder_paths)
        # These are the folder names at any level, apart from the names of splits.
        all_names = {name for path in self._folder_paths for name in path}
        self._names = {name for name in all_names if not split_of([name])}
        self._has_expected_class = any(name in expected for name in classes_of_folders(self._names, expected))
        self._look_like_classes = any(map(self._looks_like_class, self._class_folders))

    def folders_of(self, file: Path) -> tuple[str, ...]:
        """Return the names of the folders between `top` and a file. A file outside `top` has none."""
        return file.relative_to(self._top).parts[:-1] if file.is_relative_to(self._top) else ()

    def take_priority_over(self, annotation_set: AnnotationSet) -> bool:
        """Return whether to use the folder names instead of the annotations. Raises DataError if that is unclear."""
        labelled = _labelled_photos(annotation_set)
        listed_photos = {photo for entry in labelled for photo in entry.photos}
        if self._has_unlisted_training_split(listed_photos):
            return True  # the reader of class folders then raises an error that asks the user to pass one split

        shared_names = {entry.label for entry in labelled}.intersection(map(look_alike_key, self._names))
        if shared_names:
            file_folders = [self.folders_of(file.path) for file in annotation_set.files]
            if any(annotation.rectangle for _, annotation in annotation_set.entries):
                # Boxes normally win. But files inside the class folders only accompany a classification data set.
                if not any(look_alike_key(name) in shared_names for path in file_folders for name in path):
                    return False
                warn("The classes are the folders' names. To learn the boxes, run learn on each class folder.")
                return True
            if self._labels_match_folders(labelled):
                # Both give the same labels, so the folders are read. But with labels.csv beside images/cat and
                # images/dog, the file is read. From the folders alone, it is unclear whether `images` is a class.
                return all(len(path) >= self._class_depth for path in file_folders)
        return self._decide_for_differing_labels(annotation_set, labelled, listed_photos, bool(shared_names))

    def refuse_unread_labels(self, unread: UnreadFiles, candidates: Sequence[Path], context: Context) -> None:
        """When no annotation file could be read, raise DataError if one of the `candidates` seems to hold labels.

        Otherwise a damaged file would silently make `images` the only class.
        """
        if self._has_expected_class:
            return
        for file in candidates:
            if self._look_like_classes:
                is_refused = self._competes_with_class_folders(file, unread, context)
            else:
                is_refused = _may_hold_labels(file, unread, context)
            if is_refused:
                cause = unread.get(file) or f"{file} looks like labels, in a format that is not read. Save it as CSV."
                raise DataError(f"{cause} {self._how_to_use_folders(file)}".strip())

    def _decide_for_differing_labels(
        self, annotation_set: AnnotationSet, labelled: list[_LabelledPhoto], listed: set[Path], shares_names: bool
    ) -> bool:
        """Finish `take_priority_over` for annotations that are not simply the folder names."""
        first = annotation_set.files[0]
        lists_most_photos = 2 * len(listed) >= len(annotation_set.context.photos.paths)
        if first.layout.from_labelling_tool and lists_most_photos and not (shares_names or self._has_expected_class):
            return False

        heading = first.guessed_heading
        has_no_label_column = heading is not None and bool(NON_LABEL_HEADING.fullmatch(heading))
        is_named_as_labels = not has_no_label_column and bool(LIKELY_LABEL_FILE.fullmatch(first.path.name))
        can_be_ignored = not shares_names and (not is_named_as_labels or self._labels_rename_folders(labelled))
        how_to_use_file = f"To use its labels, pass {as_argument(first.location)}."

        if self._has_expected_class or (self._look_like_classes and can_be_ignored):
            message = f"The classes are the folders' names. {first.location} is not read."
            warn(message if has_no_label_column else f"{message} {how_to_use_file}")
            return True
        if has_no_label_column:
            raise DataError(f"{first.location} has no column of labels, only {heading}. Add one that is headed label.")
        if shares_names or self._look_like_classes:
            raise DataError(
                f"{first.location} has other labels than the folders' names. "
                f"{how_to_use_file} {self._how_to_use_folders(first.location)}"
            )
        return False

    def _folders_at_class_depth(self, paths: Iterable[tuple[str, ...]]) -> set[str]:
        return {path[self._class_depth] for path in paths if len(path) > self._class_depth}

    def _looks_like_class(self, name: str) -> bool:
        return name in self._names and not GENERIC_FOLDER.fullmatch(name)

    def _has_unlisted_training_split(self, listed_photos: set[Path]) -> bool:
        """Return whether the folders are splits, and the annotations cover none of the training split."""
        unlisted = self._class_folders - self._folders_at_class_depth(map(self.folders_of, listed_photos))
        has_held_out_split = any(map(HELD_OUT_FOLDER.fullmatch, self._class_folders))
        return has_held_out_split and any(split_of([name]) == "train" for name in unlisted)

    def _labels_match_folders(self, labelled: Sequence[_LabelledPhoto]) -> bool:
        """Return whether every listed photo that exists is in a folder that is named after its label."""
        for label, photos in labelled:
            folder_keys = (look_alike_key(name) for photo in photos for name in self.folders_of(photo))
            if photos and label not in folder_keys:
                return False
        return True

    def _labels_rename_folders(self, labelled: Sequence[_LabelledPhoto]) -> bool:
        """Return whether there are several labels, and they correspond one-to-one with folders."""
        pairs = {(label, self.folders_of(photo)) for label, photos in labelled for photo in photos}
        labels = {label for label, _ in pairs}
        folders = {folder for _, folder in pairs}
        return len(pairs) > 1 and len(pairs) == len(labels) == len(folders)

    def _competes_with_class_folders(self, file: Path, unread: UnreadFiles, context: Context) -> bool:
        """Return whether an unread file mentions the photos and matches `CERTAIN_LABEL_FILE`.

        A file that only mentions them gets a warning.
        """
        is_in_class_folder = any(name in self._class_folders for name in self.folders_of(file))
        if is_in_class_folder or file not in unread or not _mentions_photos(file, context):
            return False
        if CERTAIN_LABEL_FILE.fullmatch(file.name):
            return True
        warn("%s names these photos, but is not read. The classes are the folders' names.", file)
        return False

    def _how_to_use_folders(self, file: Path) -> str:
        """Return advice on having the folders read instead of a file, or nothing if they are clearly not classes."""
        if len(self._folder_paths) == 1:
            [path] = self._folder_paths
            if path and self._looks_like_class(path[-1]):
                return f"For the one class {path[-1]}, add {as_option('classes', classes_of_folders([path[-1]]))}."
        if self._look_like_classes:
            return f"If the folders are the classes, move {file.name} elsewhere."
        return ""


def report_unread_siblings(annotation_set: AnnotationSet, unread: UnreadFiles) -> None:
    """Report the unread files that have the same suffix as those that were read, because they probably belong to them.

    One that is named after a photo in a per-photo layout is an error. One that mentions the photos gets a warning.
    """
    first = annotation_set.files[0]
    context = annotation_set.context
    for file, error in unread.items():
        if file.suffix.lower() != first.path.suffix.lower():
            continue
        if first.layout.per_photo and context.photos.has_stem(file.stem):
            raise error
        if _mentions_photos(file, context):
            warn("%s is left out. %s", file.name, error)


def _labelled_photos(annotation_set: AnnotationSet) -> list[_LabelledPhoto]:
    pairs = {
        (f"{file.path.parent}/{annotation.photo}", annotation.label)
        for file, annotation in annotation_set.entries
        if annotation.label
    }
    photo_index = annotation_set.context.photos
    return [_LabelledPhoto(look_alike_key(label), photo_index.matching(reference)) for reference, label in pairs]


def _may_hold_labels(file: Path, unread: UnreadFiles, context: Context) -> bool:
    """Return whether a file's name, type or content suggests that it was meant to label the photos."""
    if CERTAIN_LABEL_FILE.fullmatch(file.name) or file.suffix.lower() in SPREADSHEET_SUFFIXES:
        return True
    if file not in unread:
        return False
    if isinstance(unread[file], OtherPhotosError):
        return True
    return context.photos.has_stem(file.stem) or _mentions_photos(file, context)


def _mentions_photos(file: Path, context: Context) -> bool:
    """Return whether a file names some of the photos and says something about them. A bare list does not count."""
    try:
        content = Document(file, context).content
    except DataError:
        return False
    text = content.replace(b"\0", b"").decode(errors="ignore")  # without its zero bytes, UTF-16 can be searched too

    photos = context.photos.paths
    step = 1 + len(photos) // SAMPLE_PHOTOS
    terms = {_search_term(photo) for photo in photos[::step]}
    # The plain substring test is only there to skip the slower search for a whole word.
    mentioned = [term for term in terms if term in text and re.search(rf"(?<![^\W_]){re.escape(term)}\b", text)]
    if len(mentioned) < (2 if len(terms) > 1 else 1):
        return False
    has_several_fields = re.search(r"[,;|<:\t]|\w \w", text)
    return bool(has_several_fields)


def _search_term(photo: Path) -> str:
    """Return a photo's stem, or its whole name if the stem is a short number that could occur in any file."""
    is_short_number = photo.stem.isdecimal() and len(photo.stem) < 4
    return photo.name if is_short_number else photo.stem
