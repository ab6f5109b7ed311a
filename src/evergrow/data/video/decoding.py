"""Reading frames from video files with FFmpeg, through PyAV."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from PIL import Image

from evergrow.data.images.inputs import FRAME_BITS, Frame
from evergrow.data.images.sketches import MAX_COPY_DISTANCE, is_blank, sketch_images
from evergrow.errors import DataError
from evergrow.utils.reporting import warn

FILE_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf"}
"""Without these limits, a playlist that is named like a video could make FFmpeg read other files or other hosts."""
CANDIDATE_FRAMES = 100
"""About this many frames are sampled from a clip, in order to choose the ones to learn."""
MAX_LEARNED_FRAMES = 12
MAX_FRAME_SIDE = 1920
"""Sampled frames are shrunk to fit in a square of this many pixels."""
SKETCH_INPUT_SIDE = 64
MAX_MISSING_SECONDS = 1
"""A complete video may end this much earlier than its stated duration."""
DEFAULT_FRAME_RATE = 25


def upright(frame: av.VideoFrame) -> Image.Image:
    """Convert a frame to an upright image. Phones store frames as the sensor saw them, along with a rotation angle."""
    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def frames_of(file: str, every: float) -> Iterator[Frame]:
    """Yield the first frame of each period of `every` seconds, or all frames if `every` is 0. Raises DataError."""
    with _open_video(file) as container:
        yield from _sample_frames(file, container, every)


def most_varied(file: str) -> list[Frame]:
    """Choose the frames of a clip to learn, in time order. Raises DataError.

    The choice starts with the most typical frame, and then keeps adding the frame that is farthest from all chosen
    ones. Frames are compared by their pixels, not their embeddings, so every model gets the same frames from a clip.
    """
    frames = _candidate_frames(file)
    small_images = [np.asarray(frame.image.resize((SKETCH_INPUT_SIDE, SKETCH_INPUT_SIDE))) for frame in frames]
    sketches = sketch_images(np.stack([image.transpose(2, 0, 1) for image in small_images]))
    usable = np.flatnonzero(~is_blank(sketches))
    if len(usable) == 0:
        usable = np.arange(len(frames))

    points = sketches[usable, 1:].astype(np.float32)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    chosen = [int(distances.sum(axis=1).argmin())]
    while len(chosen) < MAX_LEARNED_FRAMES:
        distance_to_chosen = distances[chosen].min(axis=0)
        if distance_to_chosen.max() <= MAX_COPY_DISTANCE:
            break  # all the remaining frames are copies of chosen ones
        chosen.append(int(distance_to_chosen.argmax()))
    return [frames[index] for index in np.sort(usable[chosen])]


def _candidate_frames(file: str) -> list[Frame]:
    """Sample frames evenly from a whole clip, and give each one the identity that a learned frame needs."""
    frames: list[Frame] = []
    with _open_video(file) as container, Path(file).open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").digest()
        every = _stated_seconds(container) / CANDIDATE_FRAMES
        for number, frame in enumerate(_sample_frames(file, container, every)):
            frame.image.thumbnail((MAX_FRAME_SIDE, MAX_FRAME_SIDE))
            frames.append(replace(frame, digest=digest, number=number % 2**FRAME_BITS))
            if len(frames) > 2 * CANDIDATE_FRAMES:  # the file does not state its duration
                frames = frames[::2]
    return frames


@contextmanager
def _open_video(file: str) -> Iterator[av.container.InputContainer]:
    try:
        with av.open(f"file:{Path(file).absolute()}", "r", container_options=FILE_OPTIONS) as container:
            if not container.streams.video:
                raise DataError(f"{file} has no picture, only sound or data. Choose a video.")
            yield container
    except av.FFmpegError as error:
        cause = str(error.strerror).lower()
        raise DataError(f"{file} cannot be read as a video: {cause}. Get a complete copy.") from None


def _stated_seconds(container: av.container.InputContainer) -> float:
    """Return the duration that a file states, or 0 if it states none."""
    return (container.duration or 0) / av.time_base


def _sample_frames(file: str, container: av.container.InputContainer, every: float) -> Iterator[Frame]:
    """Yield the first frame of each period, and warn at the end if the file is shorter than it claims."""
    stream = container.streams.video[0]
    stream.thread_type = "AUTO"
    seconds_read = 0.0

    def decoded_frames() -> Iterator[av.VideoFrame]:
        nonlocal seconds_read
        for packet in container.demux():  # the packets of all streams count, because the sound may outlast the picture
            packet_end = (packet.pts or 0) + (packet.duration or 0)
            seconds_read = max(seconds_read, float(packet_end * (packet.time_base or 0)))
            if packet.stream is stream:
                yield from stream.decode(packet)

    last_period = None
    for time, frame in _with_times(decoded_frames(), float(stream.guessed_rate or DEFAULT_FRAME_RATE)):
        period = math.floor(time / every + 1e-6) if every else time
        if period != last_period:
            last_period = period
            yield Frame(file, round(time, 3), upright(frame))
    if last_period is None:
        raise DataError(f"{file} has no frame that can be read. Get a complete copy.")
    stated = _stated_seconds(container)
    if stated > seconds_read + MAX_MISSING_SECONDS:
        warn("%s is cut short: it holds %.0f of its %.0f seconds. Get a complete copy.", file, seconds_read, stated)


def _with_times(frames: Iterable[av.VideoFrame], frame_rate: float) -> Iterator[tuple[float, av.VideoFrame]]:
    """Pair each frame with its time in seconds since the first frame. `frame_rate` serves for frames without a time."""
    start = None
    for number, frame in enumerate(frames):
        time = number / frame_rate if frame.time is None else frame.time
        if start is None:
            start = time
        yield time - start, frame
