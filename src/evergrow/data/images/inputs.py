"""The forms that an image can have before it is decoded, and how each form is named in results and messages."""

import copy
import io
import os
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, TypeGuard, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evergrow.data.images.boxes import Region, whole_photo
from evergrow.data.images.formats import ImageBytes

if TYPE_CHECKING:
    import torch

FRAME_BITS = 12
"""The hashes of one video's frames differ only in this many low bits, which marks the frames as one group."""

LAZY_LOAD_LOCK = threading.Lock()
"""Held while a caller's Pillow image or open file is read, because the same object may reach two threads at once."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame of a video or stream."""

    video: str
    """The video's path or address, without any password."""
    time: float
    """Seconds since the start of a video, or the Unix time for a live source."""
    picture: Image.Image | bytes
    """The pixels, or a JPEG of them. Frames that wait to be learned are compressed, because there may be thousands."""
    digest: bytes = b""
    """The SHA-256 of the video file. Only frames that are to be learned have it."""
    number: int = 0
    """The frame's position among those sampled from the video. Only frames that are to be learned have it."""

    @property
    def image(self) -> Image.Image:
        return Image.open(io.BytesIO(self.picture)) if isinstance(self.picture, bytes) else self.picture


ImageInput = Union[str, os.PathLike[str], bytes, IO[bytes], Image.Image, NDArray[np.uint8], "torch.Tensor"]
"""The forms in which a user can pass an image."""
ImageSource = ImageInput | ImageBytes | Region | Frame
"""Everything that can be decoded: a user's image, or one of the forms that evergrow's own readers produce."""


def is_tensor(source: object) -> TypeGuard["torch.Tensor"]:
    """Recognise a PyTorch tensor without importing PyTorch. A program that has a tensor has imported it already."""
    return isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ()))


def path_of(source: object) -> str | None:
    """Return the source as a path with `~` expanded, or None if it is not a path."""
    if not isinstance(source, str | os.PathLike):
        return None
    return os.path.expanduser(source)  # noqa: PTH111 - Path.expanduser raises for a name such as ~old.jpg


def identity_of(source: Any) -> Any:
    """Return the image by which a source is named and hashed. That is itself, unless it stands for its photo."""
    return source.photo if isinstance(source, Region) and source.stands_for_photo else source


def location_of(source: object) -> str | None:
    """Return an image's path or its name inside an archive or table, or None for an image in memory.

    A region's box or a frame's time follows after `#`, as in `shelf.jpg#0,0,0.5,1` and `clip.mp4#t=2.5`.
    """
    source = identity_of(source)
    if isinstance(source, Region):
        photo_location = location_of(source.photo)
        return f"{photo_location}#{source.box}" if photo_location else photo_location
    if isinstance(source, Frame):
        return f"{source.video}#t={source.time:g}"
    if isinstance(source, ImageBytes):
        return source.name
    return path_of(source)


def name_of(source: object, position: int) -> str:
    """Name an image in a message: by its location if it has one, and otherwise by its position in the input."""
    return location_of(source) or f"Image {position}"


def frame_of(source: object) -> Frame | None:
    """Return the video frame that an image is, or was cut from. Return None if it does not come from a video."""
    photo = whole_photo(source)
    return photo if isinstance(photo, Frame) else None


def copy_if_mutable(source: Any) -> Any:
    """Copy an image whose producer could change it later, such as a generator that reuses one buffer.

    A source that cannot be read is returned unchanged, so that decoding reports the problem in the usual way.
    """
    with suppress(Exception):
        if isinstance(source, Image.Image):
            return source.copy()
        if hasattr(source, "read"):
            return read_open_file(source)
        if isinstance(source, memoryview):
            return bytes(source)
        if isinstance(source, np.ndarray | bytearray):
            return copy.copy(source)
        if is_tensor(source):
            return source.clone()
    return source


def read_open_file(file: Any) -> bytes:
    """Read an open file from its start, as Pillow would."""
    with LAZY_LOAD_LOCK:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        if not isinstance(file.read(0), bytes):
            raise ValueError('it is a file opened as text; open it with "rb"')
        return file.read()
