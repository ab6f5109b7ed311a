"""Videos among the user's files: which of them are read, and their frames. PyAV is imported only if there are any."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from evergrow.data.images.formats import has_image_suffix, has_video_suffix
from evergrow.data.images.inputs import Frame, path_of
from evergrow.data.sources.files import Files
from evergrow.errors import DataError, SettingsError, counted
from evergrow.utils.extras import require_extra
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)


def is_video(image: object) -> bool:
    """Return whether the input is the path of an existing video file."""
    path = path_of(image)
    return path is not None and has_video_suffix(path) and Files().is_file(Path(path))


def has_videos(paths: Sequence[str]) -> bool:
    """Return whether any of these paths is a video, or a folder with one."""
    files = Files()
    folders = [folder for path in paths if files.is_folder(folder := Path(path_of(path) or ""))]
    return any(map(is_video, paths)) or any(clips_among(files.under(folder)) for folder in folders)


def clips_among(files: Sequence[Path]) -> list[Path]:
    """Return the videos among a folder's files. One with the name of a photo is part of that photo, and is skipped.

    A phone saves a Live Photo as IMG_1.HEIC and IMG_1.MOV. Learning both would count that scene thirteen times.
    """
    videos = [file for file in files if has_video_suffix(file.name)]
    photos = {file.with_suffix("") for file in files if has_image_suffix(file.name)} if videos else set()
    return [video for video in videos if video.with_suffix("") not in photos]


def readable_clips(files: Sequence[Path], are_on_disk: bool) -> list[Path]:
    """Work like `clips_among`, and tell the user about any videos that are not going to be read."""
    clips = clips_among(files)
    if companions := sum(has_video_suffix(file.name) for file in files) - len(clips):
        log.info("Skipped %s with the same name as a photo, as in a Live Photo.", counted(companions, "video"))
    if not clips:
        return []
    count = counted(len(clips), "video")
    if not are_on_disk:
        warn("Left out %s. Videos are read only from files on disk, and not from an archive or an upload.", count)
        return []
    try:
        require_extra("data", "Reading video")
    except SettingsError as error:
        warn("Left out %s. %s", count, error)
        return []
    return clips


def video_frames(path: str, every: float | None) -> Iterable[Frame]:
    """Return one frame per `every` seconds, or with None the frames that are best to learn from. Raises DataError."""
    require_extra("data", "Reading video")
    from evergrow.data.video import decoding

    return decoding.most_varied(path) if every is None else decoding.frames_of(path, every)


def frames_in_folder(path: Path, every: float | None) -> Iterator[Frame]:
    """Work like `video_frames`, but only warn if the file cannot be read. The user has not named it as a video."""
    try:
        yield from video_frames(str(path), every)
    except DataError as error:
        warn("Left out a file. %s", error)
