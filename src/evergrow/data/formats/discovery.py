"""Finding the annotation files in what the user gave, and reading them as labelled images."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from evergrow.data.formats import tables, yolo
from evergrow.data.formats.ambiguity import OtherPhotosError, PhotoFolders, UnreadFiles, report_unread_siblings
from evergrow.data.formats.annotation_set import AnnotationSet
from evergrow.data.formats.csv_conversion import data_frame_to_csv
from evergrow.data.formats.document import Choices, Context, Document, UnknownLayoutError
from evergrow.data.formats.layouts import (
    ANNOTATION_SUFFIXES,
    TABLE,
    AnnotationFile,
    read_annotation_file,
    refuse_unread_geometry,
)
from evergrow.data.formats.photo_lookup import PhotoIndex
from evergrow.data.formats.split_lists import with_listed_splits
from evergrow.data.images.formats import has_image_suffix, has_video_suffix
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.class_folders import split_of, warn_of_unsupported_files
from evergrow.data.sources.files import Files, parent_folder
from evergrow.data.sources.masks import masks_among
from evergrow.data.sources.videos import clips_among
from evergrow.errors import DataError, as_argument, as_option, counted, first_few
from evergrow.utils.reporting import warn

IGNORED_FILE = re.compile(r"(licen[sc]e|_?readme|credits|attribution|~\$|.*submission|.*sums?\b).*", re.IGNORECASE)
"""Files that may list the photos but hold no labels. They are only read if named. `~$` starts Excel's lock files."""


def read_named_file(file: Path, files: Files, expected: Collection[str], choices: Choices) -> LabelledImages:
    """Read the annotation file that the user named. A file of YOLO's class names stands for its whole folder."""
    if has_image_suffix(file.name) or has_video_suffix(file.name):
        raise DataError(f"{file} is one photo or clip. Name its class, such as with {as_option('label', 'apple')}.")
    folder = file.parent
    context = Context(files, PhotoIndex.near(files, folder), choices)
    try:
        annotation_file = read_annotation_file(Document(file, context))
    except DataError:
        if yolo.CLASS_NAMES_FILE.fullmatch(file.name):
            images = read_annotated_folder(folder, files.under(folder), files, (), choices, class_names_file=file)
            if images:
                return images
        raise
    return AnnotationSet([annotation_file], file, context).labelled_images(expected)


def read_data_frame(frame: Any, expected: Collection[str], choices: Choices) -> LabelledImages:
    """Read a pandas DataFrame, whose paths are relative to the working directory."""
    name = Path("The table")
    working_directory = Path()
    context = Context(Files(), PhotoIndex.near(Files(), working_directory), choices)
    annotations = tables.read_csv(data_frame_to_csv(frame), str(name), working_directory, context)
    table = AnnotationFile(TABLE, name, annotations, annotations.unread_columns)
    refuse_unread_geometry(table, choices)
    return AnnotationSet([table], name, context).labelled_images(expected)


def read_annotated_folder(
    top: Path,
    paths: Sequence[Path],
    files: Files,
    expected: Collection[str],
    choices: Choices,
    class_names_file: Path | None = None,
) -> LabelledImages | None:
    """Read the folder `top` by its annotation files. `paths` are all the files under it.

    Returns None if the folder names should be used as the labels instead. Raises DataError if that is unclear.
    """
    photos = [path for path in paths if has_image_suffix(path.name)]
    candidates = [path for path in paths if not has_image_suffix(path.name) and not IGNORED_FILE.fullmatch(path.name)]
    photo_index = PhotoIndex(lambda: photos) if photos else PhotoIndex.near(files, top)
    context = Context(files, photo_index, choices, class_names_file=class_names_file)

    annotation_files, unread = read_annotation_files(candidates, context)
    if photos and not annotation_files:
        # The user may have named the `images` folder of a YOLO data set, whose labels are outside it.
        label_folder = yolo.parallel_folder(files, top, "images", "labels")
        if label_folder:
            annotation_files, unread_labels = read_annotation_files(files.under(label_folder), context)
            unread |= unread_labels
            candidates += unread_labels.keys()

    masks = masks_among(photos)
    real_photos = [photo for photo in photos if photo not in masks]
    folders = PhotoFolders(top, real_photos, expected)
    if not annotation_files:
        if choices.layout:
            faults = [error for error in unread.values() if not isinstance(error, UnknownLayoutError)]
            if faults:
                raise faults[0]
            raise DataError(f"{top} has no labels in the layout {choices.layout}. Leave {as_option('layout')} out.")
        folders.refuse_unread_labels(unread, candidates, context)
        if photos and not any(map(folders.folders_of, photos)):
            _refuse_labels_in_parent(top, context)
        return None

    annotation_set = AnnotationSet(annotation_files, top, context)
    if not (choices.columns or choices.layout or class_names_file) and folders.take_priority_over(annotation_set):
        return None
    _refuse_several_splits(top, annotation_files)
    _refuse_several_sets(top, annotation_files)
    annotation_set = AnnotationSet(with_listed_splits(annotation_files, list(unread), context), top, context)
    report_unread_siblings(annotation_set, unread)
    images = annotation_set.labelled_images(expected)
    _warn_of_mixed_splits(annotation_set, folders)
    _warn_of_unlisted(annotation_set, {"image": real_photos, "mask": sorted(masks), "video": clips_among(paths)})
    warn_of_unsupported_files(path.name for path in paths)
    return images


def read_annotation_files(paths: Sequence[Path], context: Context) -> tuple[list[AnnotationFile], UnreadFiles]:
    """Try to read each file that has a suitable suffix.

    Returns the files that label any of the context's photos, and the errors of those that cannot be used. Files without
    any annotation are in neither.
    """
    annotation_files = []
    unread: UnreadFiles = {}
    for path in paths:
        if path.suffix.lower() not in ANNOTATION_SUFFIXES:
            continue
        try:
            if annotation_file := _read_candidate(Document(path, context)):
                annotation_files.append(annotation_file)
        except DataError as error:
            unread[path] = error
    return annotation_files, unread


def _read_candidate(document: Document) -> AnnotationFile | None:
    if not document.content.strip():
        return None
    annotation_file = read_annotation_file(document)
    annotations = annotation_file.annotations
    if not annotations:
        return None
    if not any(document.context.photos.matching(annotation.photo) for annotation in annotations):
        raise OtherPhotosError(
            f"{document.path} labels none of these photos, but others such as {annotations[0].photo}. "
            "Put those photos next to it."
        )
    return annotation_file


def _refuse_labels_in_parent(folder: Path, context: Context) -> None:
    """If a flat folder of photos has an annotation file next to it, raise a DataError that points to that file."""
    siblings = context.files.children(parent_folder(folder))
    candidates = [path for path in siblings if not IGNORED_FILE.fullmatch(path.name) and context.files.is_file(path)]
    annotation_files, _ = read_annotation_files(candidates, context)
    if annotation_files:
        file = annotation_files[0].path
        raise DataError(f"The photos in {folder} seem to have their labels in {file.name}. Pass {as_argument(file)}.")


def _refuse_several_splits(top: Path, annotation_files: Sequence[AnnotationFile]) -> None:
    """Refuse annotation files for more than one split, so that test photos are not learned by accident."""
    path_by_split: dict[str, Path] = {}
    for location, per_photo in sorted({(file.location, file.layout.per_photo) for file in annotation_files}):
        relative = Path(os.path.relpath(location, top))
        split = split_of(relative.parts)
        if not split:
            continue
        if per_photo:
            # Suggest the outermost folder that is named after a split, such as `train` for `train/labels`.
            split_folders = [folder for folder in (relative, *relative.parents) if split_of([folder.name])]
            relative = split_folders[-1]
        path_by_split.setdefault(split, top / relative)
    if len(path_by_split) > 1:
        paths = [path_by_split[split] for split in sorted(path_by_split)]
        raise DataError(
            f"{top} holds the labels of several splits, in {first_few(paths)}. "
            f"Pass only one of them, such as {as_argument(path_by_split.get('train', paths[0]))}."
        )


def _refuse_several_sets(top: Path, annotation_files: Sequence[AnnotationFile]) -> None:
    """Refuse annotation files that do not belong together.

    Files belong together if they have the same layout, and either it has one file per photo or they share one name.
    """
    first_file_by_set: dict[tuple[str, str | None], AnnotationFile] = {}
    for file in annotation_files:
        name = None if file.layout.per_photo else file.path.name
        first_file_by_set.setdefault((file.layout.name, name), file)
    if len(first_file_by_set) > 1:
        locations = sorted(file.location for file in first_file_by_set.values())
        if len(set(locations)) == 1:
            options = sorted(as_option("layout", file.layout.key) for file in first_file_by_set.values())
            raise DataError(f"{top} has labels in several layouts. Choose one with {' or '.join(options)}.")
        example = min(first_file_by_set.values(), key=lambda file: (file.layout.per_photo, file.location))
        raise DataError(
            f"{top} has labels in each of {first_few(locations)}. "
            f"Pass one of them, such as {as_argument(example.location)}."
        )


def _warn_of_mixed_splits(annotation_set: AnnotationSet, folders: PhotoFolders) -> None:
    photo_splits = {split_of(folders.folders_of(photo)) for photo in annotation_set.photo_paths.values()}
    splits = sorted(split for split in photo_splits if split)
    if len(splits) > 1:
        warn(
            "%s lists the photos of several splits, which are all used: %s.", annotation_set.location, first_few(splits)
        )


def _warn_of_unlisted(annotation_set: AnnotationSet, files_by_noun: Mapping[str, Sequence[Path]]) -> None:
    listed = set(map(os.path.abspath, annotation_set.photo_paths.values()))
    for noun, files in files_by_noun.items():
        unlisted = [file for file in files if os.path.normpath(file.absolute()) not in listed]
        if unlisted:
            names = [file.relative_to(annotation_set.origin) for file in unlisted]
            warn("Left out %s without a label: %s.", counted(len(names), noun), first_few(names, 3))
