"""Frames from FFmpeg, by way of PyAV."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from PIL import Image

from evergrow.data.images.frames import FRAME_BITS, Frame
from evergrow.data.images.sketches import MOST_DISTANCE, is_blank, sketched
from evergrow.errors import DataError
from evergrow.utils.notices import warn

OF_A_FILE = {"protocol_whitelist": "file", "format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf"}
"""A playlist under a video's name could otherwise have FFmpeg read other files, or other hosts."""
LOOKED_AT, TAUGHT, SKETCH_SIDE, MOST_SIDE = 100, 12, 64, 1920
"""About so many frames of a clip are looked at, and so many of those are taught, at no more than this size."""
MOST_MISSING = 1
"""A whole video may end so many seconds before it says."""


def upright(frame: av.VideoFrame) -> Image.Image:
    """A phone stores its video as the sensor saw it, with the angle beside it."""
    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def frames_of(file: str, every: float) -> Iterator[Frame]:
    """Give the first frame of each period of so many seconds, or with 0 all. Raises DataError."""
    with _opened(file) as container:
        yield from _sampled(file, container, every)


def most_varied(file: str) -> list[Frame]:
    """Choose frames to learn: a typical one, and then always the one least like those so far. Raises DataError.

    It goes by the pixels, so that the same clip gives the same frames to every model.
    """
    with _opened(file) as container, Path(file).open("rb") as content:
        digest, frames = hashlib.file_digest(content, "sha256").digest(), list[Frame]()
        for number, frame in enumerate(_sampled(file, container, (container.duration or 0) / av.time_base / LOOKED_AT)):
            frame.image.thumbnail((MOST_SIDE, MOST_SIDE))
            frames.append(replace(frame, digest=digest, number=number % 2**FRAME_BITS))
            frames = frames[::2] if len(frames) > 2 * LOOKED_AT else frames  # it did not say how long it is
    small = [np.asarray(frame.image.resize((SKETCH_SIDE, SKETCH_SIDE))).transpose(2, 0, 1) for frame in frames]
    shown = np.flatnonzero(~is_blank(sketches := sketched(np.stack(small))))
    rows = shown if len(shown) else np.arange(len(frames))
    sums = sketches[rows, 1:].astype(np.float32)
    distances = np.linalg.norm(sums[:, None] - sums, axis=2)
    chosen = [int(distances.sum(1).argmin())]
    while len(chosen) < TAUGHT and (gaps := distances[chosen].min(0)).max() > MOST_DISTANCE:
        chosen.append(int(gaps.argmax()))
    return [frames[row] for row in np.sort(rows[chosen])]


@contextmanager
def _opened(file: str) -> Iterator[av.container.InputContainer]:
    try:
        with av.open(f"file:{Path(file).absolute()}", "r", container_options=OF_A_FILE) as container:
            if not container.streams.video:
                raise DataError(f"{file} has no picture, only sound or data. Name a video.")
            yield container
    except av.FFmpegError as error:
        raise DataError(f"{file} cannot be read as a video: {str(error.strerror).lower()}. Get a whole copy.") from None


def _sampled(file: str, container: av.container.InputContainer, every: float) -> Iterator[Frame]:
    (stream := container.streams.video[0]).thread_type = "AUTO"
    period, reached = None, 0.0

    def decoded() -> Iterator[av.VideoFrame]:
        nonlocal reached
        for packet in container.demux():  # the sound may outlast the picture
            reached = max(reached, float(((packet.pts or 0) + (packet.duration or 0)) * (packet.time_base or 0)))
            if packet.stream is stream:
                yield from stream.decode(packet)

    for time, frame in _timed(decoded(), float(stream.guessed_rate or 25)):
        if (now := math.floor(time / every + 1e-6) if every else time) != period:
            period = now
            yield Frame(file, round(time, 3), upright(frame))
    if period is None:
        raise DataError(f"{file} has no frame that can be read. Get a whole copy.")
    if (stated := (container.duration or 0) / av.time_base) > reached + MOST_MISSING:
        warn("%s is cut short: it holds %.0f of its %.0f seconds. Get a whole copy.", file, reached, stated)


def _timed(frames: Iterable[av.VideoFrame], rate: float) -> Iterator[tuple[float, av.VideoFrame]]:
    """Count the seconds from the first frame."""
    start = None
    for number, frame in enumerate(frames):
        time = number / rate if frame.time is None else frame.time
        start = time if start is None else start
        yield time - start, frame
