"""Which files are images, and opening one without decoding it."""

import io
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import Image

from evergrow.data.images.memory import require_memory

pi_heif.register_heif_opener()

# Pillow knows more formats, and one of them (EPS) runs a program to decode.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM")
SUFFIXES = frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS)
UNMISTAKABLE = tuple(name for name in FORMATS if name not in ("TIFF", "PPM"))
"""Camera raw files pass for TIFF, and some text for PPM."""
MOST_PIXELS, MOST_FILE_BYTES = 250 * 10**6, 2 * 10**9
MOST_PIXELS_BY_FORMAT = dict.fromkeys(["TIFF", "WEBP", "GIF"], 178 * 10**6)
"""Pillow has a limit of its own for these, which applies only at some points of decoding them."""
MOST_BYTES_TO_OPEN = 8 * 16_383**2
"""WebP's reader allocates two canvases before it tells their size, which is at most this."""


class CachedEmbedding(NamedTuple):
    """What an encoder has made of a photo before, so that it need not be encoded again, nor even be at hand."""

    photo: int
    """This is its short hash."""
    embedding_space: str
    embedding: NDArray[np.float16]
    sketch: NDArray[np.float16]


class ImageBytes(NamedTuple):
    """The bytes of an image file that has no path of its own."""

    name: str
    content: bytes
    fault: str | None = None
    """This says why there is no content, if there is none."""
    measured: CachedEmbedding | None = None


ImageFile = str | os.PathLike[str] | ImageBytes


def has_image_suffix(name: str) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def holds_image(file: ImageFile) -> bool:
    """Say whether a file is an image by its content, whatever its name."""
    with suppress(Exception), opened(file, UNMISTAKABLE):  # Pillow's readers raise errors of many kinds
        return True
    return False


@contextmanager
def opened(file: ImageFile, formats: Sequence[str] = FORMATS) -> Iterator[Image.Image]:
    """Do as `Image.open` does, whose pixel limit refuses a 200-megapixel photo and can only be raised for the whole
    program.
    """
    _check(file)
    with io.BytesIO(file.content) if isinstance(file, ImageBytes) else Path(file).open("rb") as stream:
        start, image = stream.read(16), None
        for read, accepts in map(Image.OPEN.__getitem__, formats):
            if image is None and accepts and accepts(start) is True:
                stream.seek(0)
                try:
                    image = read(stream, "")
                except (SyntaxError, IndexError, TypeError, struct.error):  # how a reader says "not mine"
                    continue
                except OSError:
                    require_memory(MOST_BYTES_TO_OPEN)
                    raise
        if image is None:
            raise ValueError("it is damaged, or not an image")
        yield image


def read_whole(file: ImageFile) -> bytes:
    _check(file)
    return file.content if isinstance(file, ImageBytes) else Path(file).read_bytes()


def _check(file: ImageFile) -> None:
    """Refuse what is too large or would never end, before any of it is read."""
    if isinstance(file, ImageBytes) and file.fault:
        raise ValueError(file.fault)
    if (len(file.content) if isinstance(file, ImageBytes) else Path(file).stat().st_size) > MOST_FILE_BYTES:
        raise ValueError(f"it is larger than {MOST_FILE_BYTES // 10**9} GB")
    if not isinstance(file, ImageBytes) and not Path(file).is_file():
        raise ValueError("it is a folder with no images" if Path(file).is_dir() else "it is not a plain file")
