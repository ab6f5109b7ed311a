"""The entry point for images without labels, such as those to predict."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np
from PIL import Image

from evergrow.data.formats.table_columns import PATH
from evergrow.data.images.decoding import reset_warnings
from evergrow.data.images.formats import ImageBytes, has_image_content, has_image_suffix
from evergrow.data.images.inputs import ImageSource, copy_if_mutable, is_tensor, location_of, path_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.class_folders import describe_unsupported_files, warn_of_unsupported_files
from evergrow.data.sources.files import ArchiveFiles, Files, open_enclosing_archive
from evergrow.data.sources.in_memory import IN_MEMORY_ORIGIN, is_data_frame
from evergrow.data.sources.opening import existing_path
from evergrow.data.sources.videos import frames_in_folder, is_video, readable_clips, video_frames
from evergrow.errors import DataError, SettingsError, as_option, counted, first_few
from evergrow.utils.reporting import warn


@dataclass(frozen=True)
class _ArchiveMember:
    """An image in an archive, which is only read when it is needed."""

    archive: ArchiveFiles
    path: Path


@dataclass(frozen=True)
class _Video:
    """A video that has not been decoded yet. The user has either named it, or named a folder that contains it."""

    path: str
    is_named: bool


_Entry: TypeAlias = "ImageSource | _ArchiveMember | _Video"


@dataclass(frozen=True)
class Window:
    """A run of consecutive images from an input that may be endless.

    Indices count from the start of the whole input, so that messages can identify an image by its position. The valid
    indices are `range(window.start, len(window))`.
    """

    images: Sequence[ImageSource | _ArchiveMember]
    start: int = 0

    def __len__(self) -> int:
        return self.start + len(self.images)

    def __getitem__(self, index: int) -> ImageSource:
        image = self.images[index - self.start]
        return image.archive.source(image.path) if isinstance(image, _ArchiveMember) else image

    def location(self, index: int) -> str | None:
        """Return where an image is stored, without reading it."""
        image = self.images[index - self.start]
        return str(image.path) if isinstance(image, _ArchiveMember) else location_of(image)


def open_unlabelled(images: Any, size: int, every: float | None = None) -> Iterable[Window]:
    """Open one image or many, replacing each folder or archive with the images in it.

    A list or array becomes a single window. Any other iterable may be endless or reuse its buffer, so it is read
    lazily, in windows of `size` images. So are the frames of videos.

    A video is replaced with one frame per `every` seconds. If `every` is None, it is replaced with the frames that are
    best to learn from.

    A path that leads to no image stays in the window, so that it is reported in its turn as unreadable. DataError is
    only raised if none of the paths in a list leads to an image.
    """
    reset_warnings()
    if isinstance(images, Window):
        return [images]
    images = _as_collection(images)
    if not (isinstance(images, list | tuple | np.ndarray) or is_tensor(images)):
        return _windows(_expand(map(copy_if_mutable, images)), every, size, photos_per_window=size)
    entries = _listed(images)
    if any(isinstance(entry, _Video) for entry in entries):
        return _windows(entries, every, size, photos_per_window=len(entries))
    return [Window(_without_videos(entries))]


def list_photos(images: Any, purpose: str) -> Window:
    """Open images as one window, for a job that cannot use videos.

    A video that the user has named is refused, and those in folders are left out with a warning. `purpose` completes
    the sentence "Only photos can be ...".
    """
    reset_warnings()
    if isinstance(images, Window):
        return images
    entries = _listed(_as_collection(images))
    photos = _without_videos(entries)
    if videos := [entry for entry in entries if isinstance(entry, _Video)]:
        if named := [video.path for video in videos if video.is_named]:
            raise SettingsError(f"{named[0]} is a video, and only photos can be {purpose}. Leave it out.")
        count = counted(len(videos), "video")
        if not photos:
            raise DataError(f"Found {count} and no photo, and only photos can be {purpose}. `predict` reads videos.")
        warn("Left out %s, because only photos can be %s.", count, purpose)
    return Window(photos)


def open_with_label(images: Any, label: object) -> LabelledImages:
    """Open images as `open_unlabelled` does, and give all of them the same label."""
    window = Window([image for window in open_unlabelled(images, size=1000) for image in window.images])
    if len(window) == 0:
        raise DataError("No image is given. Name image files, or folders that hold some.")
    inputs = images if isinstance(images, list | tuple) else [images]
    paths = [path for path in map(path_of, inputs) if path]
    origin = first_few(paths, 1) or IN_MEMORY_ORIGIN
    return LabelledImages.of(origin, [label], [0] * len(window), window.__getitem__)


def checked_period(every: object) -> float:
    """Validate the user's number of seconds between video frames. Raises SettingsError."""
    if not (isinstance(every, Real) and 0 <= float(every) < math.inf):
        raise SettingsError(f"{as_option('every')} cannot be {every!r}. Use a number of seconds, or 0 for every frame.")
    return float(every)


def _is_single_image(images: Any) -> bool:
    if isinstance(images, np.ndarray) and images.ndim == 1 and images.dtype.kind in "OU":
        return False  # an array of paths or other objects
    if isinstance(images, np.ndarray) or is_tensor(images):
        if images.ndim != 3:
            return images.ndim < 3
        # One image has its channels last, or three channels first. Any other shape is a stack of grey images.
        return images.shape[2] <= 4 or images.shape[0] == 3
    if isinstance(images, str | bytes | bytearray | memoryview | Image.Image | ImageBytes):
        return True
    return hasattr(images, "read") or not isinstance(images, Iterable)


def _image_column(frame: Any) -> list[Any]:
    """Return the cells of a DataFrame's only column, or of its only column that is headed like a path."""
    headings = [name for name in frame.columns if PATH.headings.fullmatch(str(name).lower())] or list(frame.columns)
    if len(headings) != 1:
        raise DataError(
            f"The table has the columns {first_few(headings)}. Give the one with the images, as table[name]."
        )
    return list(frame[headings[0]])


def _as_collection(images: Any) -> Any:
    if is_data_frame(images):
        return _image_column(images)
    return [images] if _is_single_image(images) else images


def _listed(images: Iterable[Any]) -> list[_Entry]:
    """Expand all inputs at once. Raises DataError if they are all paths that lead to nothing."""
    entries = list(_expand(images))
    if entries and all(map(_is_path_without_file, entries)):
        _refuse_paths_without_images(entries)
    return entries


def _without_videos(entries: Iterable[_Entry]) -> list[ImageSource | _ArchiveMember]:
    return [entry for entry in entries if not isinstance(entry, _Video)]


def _expand(images: Iterable[Any]) -> Iterator[_Entry]:
    """Replace each folder and archive with its images and videos. Everything else passes through."""
    for image in images:
        path = path_of(image)
        if not path:
            yield image
        elif is_video(path):
            yield _Video(path, is_named=True)
        else:
            yield from _entries_in(Path(path)) or [image]


def _entries_in(path: Path) -> Sequence[_Entry]:
    """Return the images and then the videos in a folder, or at a path into an archive. Any other path has none."""
    archive = open_enclosing_archive(path)
    if archive and archive.is_file(path):
        return [_ArchiveMember(archive, path)]
    files = archive or Files()
    if not files.is_folder(path):
        return []
    all_files = files.under(path)
    images = [file for file in all_files if has_image_suffix(file.name) or has_image_content(files.source(file))]
    clips = readable_clips(all_files, are_on_disk=not archive)
    if images or clips:
        warn_of_unsupported_files(file.name for file in all_files)
    if archive:
        return [_ArchiveMember(archive, file) for file in images]
    return [*map(str, images), *(_Video(str(clip), is_named=False) for clip in clips)]


def _is_path_without_file(image: object) -> bool:
    path = path_of(image)
    return path is not None and not Path(path).is_file()


def _refuse_paths_without_images(paths: Sequence[object]) -> NoReturn:
    if len(paths) == 1:
        existing_path(str(paths[0]))  # raises a more precise error if the path does not exist
    file_names = (file.name for path in paths for file in Files().children(Path(str(path))))
    if description := describe_unsupported_files(file_names):
        raise DataError(f"{first_few(paths)} holds only {description}")
    raise DataError(f"There are no images at {first_few(paths)}. Name image files, or folders that hold some.")


def _windows(entries: Iterable[_Entry], every: float | None, size: int, photos_per_window: int) -> Iterator[Window]:
    """Read the entries lazily. A window has up to `size` video frames, or up to `photos_per_window` other images."""
    start = 0
    for are_videos, run in groupby(entries, lambda entry: isinstance(entry, _Video)):
        images = _with_frames(run, every)
        while chunk := list(islice(images, size if are_videos else photos_per_window)):
            yield Window(chunk, start)
            start += len(chunk)


def _with_frames(entries: Iterable[_Entry], every: float | None) -> Iterator[ImageSource | _ArchiveMember]:
    for entry in entries:
        if not isinstance(entry, _Video):
            yield entry
        elif entry.is_named:
            yield from video_frames(entry.path, every)
        else:
            yield from frames_in_folder(Path(entry.path), every)
