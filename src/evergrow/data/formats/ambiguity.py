"""Deciding whether a folder's labels are its subfolders' names or are in its annotation files.

Learning from the wrong one would go unnoticed. So a file that may hold labels never loses silently to the folder names,
and an unclear case is refused with both choices. The user settles it by naming the layout. The rules are listed in
docs/reference/data.md.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from evergrow.data.class_names import RequestedClasses, classes_of_folders, look_alike_key
from evergrow.data.formats.annotation_set import AnnotationSet
from evergrow.data.formats.document import Context, Document, NoLabelsError, UnknownLayoutError
from evergrow.data.formats.other_tools import OtherToolError
from evergrow.data.formats.photo_lookup import GENERIC_PHOTO_FOLDER, common_prefix_length
from evergrow.data.formats.tables import PREDICTIONS
from evergrow.data.sources.class_folders import FOLDERS, HELD_OUT_FOLDER, split_of
from evergrow.errors import DataError, as_argument, as_option, first_few
from evergrow.utils.reporting import warn

LABEL_FILE = re.compile(r".*(label|annot|ground.?truth).*\.\w+|.*\.(csv|tsv|xlsx?|ods|numbers)", re.IGNORECASE)
"""The names of files that probably hold the labels, if the folders cannot be the classes."""
NAMED_AS_LABELS = re.compile(r".*(label|annot|ground.?truth).*\.(mat|xls|ods|numbers|pkl|npy)", re.IGNORECASE)
"""The names of files that hold labels in a format that is never read."""
FOUR_NUMBERS = re.compile(rb"(^|\s)(-?\d[\d.]*[ ,\t]+){3}-?\d")
"""What marks a photo's own text file as its boxes, as opposed to its caption."""
LABEL_KEY = re.compile(rb'["<](labels?|class\w*|categor\w+|tags?|shapes|objects?|annotations?|b?box\w*|regions)[">]')
"""A JSON key or an XML tag that marks a photo's own file as an annotation, as opposed to its metadata."""
SAMPLE_PHOTOS = 50
"""The number of photo names that are searched for in an unread file."""

UnreadFiles = dict[Path, DataError]
"""The files that may hold labels but could not be used, with the reason for each."""


class OtherPhotosError(DataError):
    """An annotation file was read, but it labels none of the photos next to it."""


class LabelsBesideFoldersError(DataError):
    """The folders could be the classes, but a file next to them may hold other labels."""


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
        self._possible_classes = sorted(name for name in self._class_folders if not split_of([name]))
        # These are the folder names at any level, apart from the names of splits.
        self._names = {name for path in self._folder_paths for name in path if not split_of([name])}
        has_expected_class = any(name in expected for name in classes_of_folders(self._names, expected))
        self._were_requested = has_expected_class and isinstance(expected, RequestedClasses)
        self._could_be_classes = has_expected_class or len(self._possible_classes) > 1
        # Folders such as batch1 and batch2, or 2024-05 and 2024-06, differ only in their numbers.
        patterns = {re.sub(r"\d+", "0", name) for name in self._possible_classes}
        self._are_numbered = not has_expected_class and len(patterns) == 1

    def folders_of(self, file: Path) -> tuple[str, ...]:
        """Return the names of the folders between `top` and a file. A file outside `top` has none."""
        return file.relative_to(self._top).parts[:-1] if file.is_relative_to(self._top) else ()

    def take_priority_over(self, annotation_set: AnnotationSet) -> bool:
        """Return whether to use the folder names instead of the annotations. Raises DataError if that is unclear."""
        first = annotation_set.files[0]
        labelled = _labelled_photos(annotation_set)
        listed_photos = {photo for entry in labelled for photo in entry.photos}
        if self._has_unlisted_training_split(listed_photos):
            return True  # the reader of class folders then raises an error that asks the user to pass one split

        shares_names = not {entry.label for entry in labelled}.isdisjoint(map(look_alike_key, self._names))
        has_boxes = any(annotation.rectangle for _, annotation in annotation_set.entries)
        lists_most_photos = 2 * len(listed_photos) >= len(annotation_set.context.photos.paths)
        if has_boxes and shares_names and lists_most_photos:
            return False
        if not has_boxes and shares_names and self._labels_match_folders(labelled):
            # Both give the same labels, so the folders are read, which also have any unlisted photos. But the file is
            # read if it says more, or if it lies beside images/cat and images/dog, where `images` might be a class.
            says_more = any(annotation.split or annotation.left_out for _, annotation in annotation_set.entries)
            depths = [len(self.folders_of(file.path)) for file in annotation_set.files]
            return not says_more and min(depths) >= self._class_depth

        if not (shares_names or self._could_be_classes):
            if first.other_content not in (None, PREDICTIONS):
                raise DataError(f"{first.location} has no column of labels, only {first.other_content}. Add one.")
            return False
        certainly_has_labels = first.layout.from_labelling_tool or (self._are_numbered and first.is_headed_as_labels)
        if certainly_has_labels and lists_most_photos and not (shares_names or self._were_requested):
            return False

        how_to_use_file = f"To use its labels, add {as_option('layout', first.layout.key)}."
        renames_folders = not (shares_names or has_boxes) and self._labels_rename_folders(labelled)
        if first.other_content or renames_folders or self._were_requested:
            message = f"The classes are the folders' names. {first.location} is not read."
            warn(message if first.other_content else f"{message} {how_to_use_file}")
            return True
        content = "boxes for only some of the photos" if has_boxes and shares_names else "other labels than the folders"
        raise self._refusal(f"{first.path} has {content}. {how_to_use_file}")

    def refuse_unread_labels(self, unread: UnreadFiles, candidates: Sequence[Path], context: Context) -> None:
        """When no annotation file could be read, raise DataError if one of the `candidates` seems to hold labels."""
        by_certainty = sorted(candidates, key=lambda file: not isinstance(unread.get(file), OtherToolError))
        for file in by_certainty:
            error = unread.get(file)
            if self._holds_labels(file, error, context):
                if self._were_requested:
                    warn("The classes are the folders' names. %s is not read.", file)
                    return
                cause = error or f"{file} looks like labels, in a format that is not read. Save it as CSV."
                raise self._refusal(str(cause))
            if isinstance(error, NoLabelsError):
                warn("%s names these photos, but is not read. The classes are the folders' names.", file)

    def _holds_labels(self, file: Path, error: DataError | None, context: Context) -> bool:
        """Return whether an unread file's name or content suggests that it was meant to label the photos."""
        if isinstance(error, OtherToolError) or NAMED_AS_LABELS.fullmatch(file.name):
            return True
        if not self._could_be_classes and (LABEL_FILE.fullmatch(file.name) or isinstance(error, OtherPhotosError)):
            return True
        if error is None or isinstance(error, NoLabelsError | OtherPhotosError):
            return False
        if context.photos.has_stem(file.stem) or context.photos.matching(file.stem):  # the file is one photo's own
            if file.suffix.lower() == ".txt":
                return bool(FOUR_NUMBERS.search(_content_of(file, context)))
            return not isinstance(error, UnknownLayoutError) or bool(LABEL_KEY.search(_content_of(file, context)))
        return _mentions_photos(file, context)

    def _folders_at_class_depth(self, paths: Iterable[tuple[str, ...]]) -> set[str]:
        return {path[self._class_depth] for path in paths if len(path) > self._class_depth}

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

    def _refusal(self, cause: str) -> DataError:
        """Return the error for a file with labels. It says how to use the folders instead, if they may be classes."""
        if self._could_be_classes:
            classes = first_few(self._possible_classes or sorted(self._names), 3)
            option = as_option("layout", FOLDERS)
            return LabelsBesideFoldersError(f"{cause} If the folders ({classes}) are the classes, add {option}.")
        if len(self._folder_paths) == 1:
            [path] = self._folder_paths
            if path and path[-1] in self._names and not GENERIC_PHOTO_FOLDER.fullmatch(path[-1].lower()):
                option = as_option("classes", classes_of_folders([path[-1]]))
                return DataError(f"{cause} If {path[-1]} is the only class, add {option}.")
        return DataError(cause)


def report_unread_siblings(annotation_set: AnnotationSet, unread: UnreadFiles) -> None:
    """Report the unread files that may hold more labels than those that were read.

    One that is named after a photo in a per-photo layout is an error. Others that mention the photos get a warning.
    """
    first = annotation_set.files[0]
    context = annotation_set.context
    other_tools = [file for file, error in unread.items() if isinstance(error, OtherToolError)]
    for file, error in unread.items():
        if file.suffix.lower() != first.path.suffix.lower():
            continue
        if first.layout.per_photo and context.photos.has_stem(file.stem):
            raise error
        if file not in other_tools and _mentions_photos(file, context):
            warn("%s is left out. %s", file.name, error)
    if other_tools:
        names = first_few([file.name for file in other_tools], 3)
        warn("Only the labels in %s are used, and not those in %s.", as_argument(annotation_set.location), names)


def _labelled_photos(annotation_set: AnnotationSet) -> list[_LabelledPhoto]:
    pairs = {
        (f"{file.path.parent}/{annotation.photo}", annotation.label)
        for file, annotation in annotation_set.entries
        if annotation.label
    }
    photo_index = annotation_set.context.photos
    return [_LabelledPhoto(look_alike_key(label), photo_index.matching(reference)) for reference, label in pairs]


def _content_of(file: Path, context: Context) -> bytes:
    """Return a file's bytes without any zeros, so that UTF-16 can be searched too. An unreadable file is empty."""
    try:
        return Document(file, context).content.replace(b"\0", b"")
    except DataError:
        return b""


def _mentions_photos(file: Path, context: Context) -> bool:
    """Return whether a file names some of the photos and says something about them. A bare list does not count."""
    text = _content_of(file, context).decode(errors="ignore")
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
