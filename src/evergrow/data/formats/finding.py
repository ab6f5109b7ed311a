"""Finding the files of labels in what a user gave, and reading them as one."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from evergrow.data.formats import sheets, tables, yolo
from evergrow.data.formats.document import Context, Document
from evergrow.data.formats.doubts import Doubts, Folders, OtherPhotosError, tell_of_unread
from evergrow.data.formats.layouts import SUFFIXES, TABLE, Export, read_export
from evergrow.data.formats.photos import Photos
from evergrow.data.formats.pictures import Listing
from evergrow.data.images.formats import has_image_suffix
from evergrow.data.images.frames import VIDEO_SUFFIXES
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.files import Files, above
from evergrow.data.sources.layout import split_of, warn_of_other_files
from evergrow.errors import DataError, counted, option, some, typed
from evergrow.utils.notices import warn

NO_LABELS = re.compile(r"(licen[sc]e|_?readme|credits|attribution|~\$|.*submission|.*sums?\b).*", re.IGNORECASE)
"""Files of such names may list the photos, and are never looked into unasked. `~$` starts a lock of Excel's."""


def read_file(file: Path, files: Files, expected: Collection[str], columns: Sequence[str] | None) -> LabelledImages:
    """A file that names YOLO's classes stands for its folder."""
    if has_image_suffix(file.name) or file.suffix.lower() in VIDEO_SUFFIXES:
        raise DataError(f"{file} is one photo or clip. Name its class, such as with {option('label', 'apple')}.")
    context, folder = Context(files, Photos.around(files, file.parent), columns), file.parent
    try:
        export = read_export(Document(file, context))
    except DataError:
        if yolo.NAMES.fullmatch(file.name) and (found := read_folder(folder, files.under(folder), files, (), columns)):
            return found
        raise
    return Listing([export], file, context).labelled(expected)


def read_frame(frame: Any, expected: Collection[str], columns: Sequence[str] | None) -> LabelledImages:
    """Its paths count from the working directory."""
    context, name = Context(Files(), Photos.around(Files(), Path()), columns), Path("The table")
    marks = tables.read_csv(sheets.of_frame(frame), str(name), Path(), context)
    return Listing([Export(TABLE, name, marks)], name, context).labelled(expected)


def read_folder(
    top: Path, names: Sequence[Path], files: Files, expected: Collection[str], columns: Sequence[str] | None
) -> LabelledImages | None:
    """`names` are the files under `top`. Give None where the folders' names are the labels."""
    photos = [name for name in names if has_image_suffix(name.name)]
    context = Context(files, Photos(lambda: photos) if photos else Photos.around(files, top), columns)
    others = [name for name in names if not (has_image_suffix(name.name) or NO_LABELS.fullmatch(name.name))]
    exports, doubts = exports_among(others, context)
    if photos and not exports and (twin := yolo.twin_folder(files, top, "images", "labels")):
        exports, beside = exports_among(files.under(twin), context)
        doubts, others = doubts | beside, [*others, *beside]
    folders, listing = Folders(top, photos, expected), Listing(exports, top, context)
    if not exports:
        folders.refuse_unread(doubts, others, context)
        if photos and not any(map(folders.of, photos)):
            _refuse_labels_beside(top, context)
        return None
    if not columns and folders.are_classes(listing):
        return None
    _refuse_several(top, exports)
    tell_of_unread(listing, doubts)
    data = listing.labelled(expected)
    if len(splits := sorted(filter(None, {split_of(folders.of(photo)) for photo in listing.paths.values()}))) > 1:
        warn("%s lists the photos of several splits, which are all used: %s.", listing.source, some(splits))
    used = set(map(os.path.abspath, listing.paths.values()))
    if unused := [photo.relative_to(top) for photo in photos if os.path.normpath(photo.absolute()) not in used]:
        warn("Left out %s without a label: %s.", counted(len(unused), "image"), some(unused, 3))
    warn_of_other_files([name.name for name in names])
    return data


def exports_among(names: Sequence[Path], context: Context) -> tuple[list[Export], Doubts]:
    """Give those that label any of the photos."""
    exports, doubts = [], Doubts()
    for file in (name for name in names if name.suffix.lower() in SUFFIXES):
        try:
            document = Document(file, context)
            if document.content.strip() and (export := read_export(document)).marks:
                if any(context.photos.called(mark.photo) for mark in export.marks):
                    exports.append(export)
                else:
                    doubts[file] = OtherPhotosError(
                        f"{file} labels none of these photos, but such as {export.marks[0].photo}. Put those beside it."
                    )
        except DataError as error:
            doubts[file] = error
    return exports, doubts


def _refuse_labels_beside(folder: Path, context: Context) -> None:
    """The photos are in no class folder. A file next to theirs may be why."""
    names = [name for name in context.files.within(above(folder)) if not NO_LABELS.fullmatch(name.name)]
    if exports := exports_among(list(filter(context.files.is_file, names)), context)[0]:
        file = exports[0].file
        raise DataError(f"The photos in {folder} seem to have their labels in {file.name}. So give {typed(file)}.")


def _refuse_several(top: Path, exports: Sequence[Export]) -> None:
    """Files of one layout add up if each is of one photo, or if all have one name. Splits never do."""
    splits: dict[str | None, Path] = {}
    for place, per_photo in sorted({(export.place, export.layout.per_photo) for export in exports}):
        inner = Path(os.path.relpath(place, top))
        outer = [each for each in (inner, *inner.parents) if per_photo and split_of([each.name])]
        splits.setdefault(split_of(inner.parts), top / (outer[-1] if outer else inner))
    if len(names := sorted(filter(None, splits))) > 1:
        raise DataError(
            f"{top} holds the labels of several splits, in {some([splits[name] for name in names])}. "
            f"Give one of them alone, such as {typed(splits.get('train') or splits[names[0]])}."
        )
    kinds = {(each.layout.name, each.layout.per_photo or each.file.name): each for each in reversed(exports)}
    if len(places := sorted(each.place for each in kinds.values())) > 1:
        choice = min(kinds.values(), key=lambda each: (each.layout.per_photo, each.place)).place
        raise DataError(f"{top} has labels in each of {some(places)}. Give one of them, such as {typed(choice)}.")
