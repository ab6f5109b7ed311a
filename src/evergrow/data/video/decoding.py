"""Reading frames from video files with FFmpeg, through PyAV."""

import hashlib
import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np

from evergrow.data.images.inputs import FRAME_BITS, Frame
from evergrow.data.images.sketches import MAX_COPY_DISTANCE, is_blank, sketch_images
from evergrow.data.video.frames import MIN_HOLD_SECONDS, DecodedFrame, decode_packets
from evergrow.errors import DataError, counted
from evergrow.utils.reporting import warn

FILE_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,h264,hevc"}
"""Without these limits, a playlist that is named like a video could make FFmpeg read other files or other hosts."""
CANDIDATE_FRAMES = 100
"""About this many frames are sampled from a clip, in order to choose the ones to learn."""
MAX_LEARNED_FRAMES = 12
MAX_FRAME_SIDE = 1920
"""Sampled frames are shrunk to fit in a square of this many pixels."""
SKETCH_INPUT_SIDE = 64
JPEG_QUALITY = 95
MAX_JITTER_SECONDS = 0.5
"""A frame's time may be this much before that of the previous frame. A larger step back starts a new recording."""
MAX_MISSING_SECONDS = 1
"""A complete video may end this much earlier than its stated duration."""
DEFAULT_FRAME_RATE = 25


def frames_of(file: str, every: float, max_looks: int = 1) -> Iterator[Frame]:
    """Yield the first frame of each period of `every` seconds, or all frames if `every` is 0. Raises DataError.

    A frame that stays on screen through further periods is yielded again for each, up to `max_looks` times in all.
    """
    with _open_video(file) as container:
        yield from _sample_frames(file, container, every, max_looks)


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
    return [_compressed(frames[index]) for index in np.sort(usable[chosen])]


def _compressed(frame: Frame) -> Frame:
    jpeg = io.BytesIO()
    frame.image.save(jpeg, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4")
    return replace(frame, picture=jpeg.getvalue())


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
        address = f"file:{Path(file).absolute()}"
        with av.open(address, "r", container_options=FILE_OPTIONS) as container:
            if not container.streams.video:
                raise DataError(f"{file} has no picture, only sound or data. Choose a video.")
            yield container
    except av.FFmpegError as error:
        cause = str(error.strerror).lower()
        raise DataError(f"{file} cannot be read as a video: {cause}. Get a complete copy.") from None


def _stated_seconds(container: av.container.InputContainer) -> float:
    """Return the duration that a file states, or 0 if it states none."""
    return (container.duration or 0) / av.time_base


def _sample_frames(
    file: str, container: av.container.InputContainer, every: float, max_looks: int = 1
) -> Iterator[Frame]:
    """Implement `frames_of`, and warn at the end if any of the file is damaged or missing."""
    stream = container.streams.video[0]
    stream.codec_context.thread_type = "AUTO"
    seconds_read = 0.0
    damaged_packets = 0

    def packets() -> Iterator["av.Packet[Any]"]:
        nonlocal seconds_read
        for packet in container.demux():  # the packets of all streams count, because the sound may outlast the picture
            packet_end = (packet.pts or 0) + (packet.duration or 0)
            seconds_read = max(seconds_read, float(packet_end * (packet.time_base or 0)))
            yield packet

    def count_damage() -> None:
        nonlocal damaged_packets
        damaged_packets += 1

    frames = decode_packets(stream, packets(), count_damage)
    hold_seconds = max(every, MIN_HOLD_SECONDS)
    last_period = None
    for start, end, decoded in _with_times(frames, 1 / float(stream.guessed_rate or DEFAULT_FRAME_RATE)):
        period = _period_at(start, every) if every else start
        looks = int(period != last_period)
        last_period = period
        if max_looks > 1:  # count the periods in which no new frame appears
            looks += max(0, _period_at(end, hold_seconds) - _period_at(start, hold_seconds) - 1)
        if looks:
            yield from [Frame(file, round(start, 3), decoded.as_shown())] * min(looks, max_looks)

    if last_period is None:
        raise DataError(f"{file} has no frame that can be read. Get a complete copy.")
    if damaged_packets:
        warn("Skipped %s of %s.", counted(damaged_packets, "damaged frame"), file)
    stated = _stated_seconds(container)
    if stated > seconds_read + MAX_MISSING_SECONDS:
        warn("%s is cut short: it holds %.0f of its %.0f seconds. Get a complete copy.", file, seconds_read, stated)


def _period_at(time: float, every: float) -> int:
    return math.floor(time / every + 1e-6)


def _with_times(frames: Iterable[DecodedFrame], usual_seconds: float) -> Iterator[tuple[float, float, DecodedFrame]]:
    """Yield each frame with the times at which it appears and is replaced, in seconds since the first frame.

    The times never fall. If the file's own times start again, as they do where two recordings were joined, ours go on.
    `usual_seconds` is the length of a frame that does not state its time or its duration.
    """
    previous = None
    start = end = offset = 0.0
    for decoded in frames:
        frame = decoded.frame
        if frame.time is None:
            time = end
        else:
            if not previous or frame.time + offset < start - MAX_JITTER_SECONDS:
                offset = end - frame.time
            time = max(start, frame.time + offset)
        if previous:
            yield start, time, previous
        previous = decoded
        start = time
        end = start + (float(frame.duration * (frame.time_base or 0)) or usual_seconds)
    if previous:
        yield start, end, previous
