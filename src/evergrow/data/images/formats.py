"""Image file formats: recognising image files, and opening one without decoding its pixels.

A ValueError raised here holds only the reason, such as "it is not a plain file". The caller adds the image's name.
"""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pi_heif
from PIL import Image, UnidentifiedImageError

from evergrow.data.images.memory import require_memory

pi_heif.register_heif_opener()

FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM")
"""The formats that are read. Pillow knows more, but one of those (EPS) runs an external program to decode."""
UNMISTAKABLE_FORMATS = tuple(name for name in FORMATS if name not in ("TIFF", "PPM"))
"""The formats that can be recognised by content alone. Camera raw files look like TIFF, and some text like PPM."""
IMAGE_SUFFIXES = frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS)
VIDEO_SUFFIXES = (
    ".3gp",
    ".avi",
    ".h264",
    ".h265",
    ".hevc",
    ".m2ts",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ts",
    ".webm",
    ".wmv",
)

MAX_FILE_BYTES = 2 * 10**9
MAX_PIXELS = 250 * 10**6
TOO_MANY_PIXELS_REASON = f"it has over {MAX_PIXELS // 10**6} megapixels"
DAMAGED_REASON = "it is damaged, or not an image"
MAX_BYTES_TO_OPEN = 8 * 16_383**2
"""The most memory that opening a file can take. The WebP reader allocates two canvases before it reports a size."""


class ImageBytes(NamedTuple):
    """The content of an image file that is not on disk, such as an upload or a member of an archive."""

    name: str
    content: bytes
    fault: str | None = None
    """The reason why the content is missing, if it is. Decoding the image reports this reason."""
    photo: int | None = None
    """The photo's hash, if that is known. It identifies the photo even if the content is missing."""


ImageFile = str | os.PathLike[str] | ImageBytes


class _LargeImagesAllowed:
    """A context manager that increases Pillow's pixel limit while any thread is inside it.

    Pillow's default limit refuses the largest photos from phones. The limit is a global that also protects the rest of
    the caller's program, so the last thread to leave restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_blocks = 0
        self._original: int | None = None

    def __enter__(self) -> None:
        with self._lock:
            if self._open_blocks == 0:
                self._original = Image.MAX_IMAGE_PIXELS
                if self._original is not None:
                    # Ours is doubled, because Pillow's AVIF decoder stops at half of the limit.
                    Image.MAX_IMAGE_PIXELS = max(self._original, 2 * MAX_PIXELS)
            self._open_blocks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._open_blocks -= 1
            if self._open_blocks == 0:
                Image.MAX_IMAGE_PIXELS = self._original


LARGE_IMAGES_ALLOWED = _LargeImagesAllowed()


def has_image_suffix(name: str) -> bool:
    return Path(name).suffix.lower() in IMAGE_SUFFIXES


def has_video_suffix(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def has_image_content(file: ImageFile) -> bool:
    """Return whether a file's content is an image, whatever the file is called."""
    with suppress(Exception), _open_as(file, UNMISTAKABLE_FORMATS):  # Pillow's readers raise errors of many kinds
        return True
    return False


def has_image_signature(start: bytes) -> bool:
    """Work like `has_image_content`, but judge only by the first 16 bytes of a file."""
    checks = (Image.OPEN[name][1] for name in UNMISTAKABLE_FORMATS)
    return any(accepts and accepts(start[:16]) is True for accepts in checks)


@contextmanager
def open_image(file: ImageFile) -> Iterator[Image.Image]:
    """Open an image file without decoding it. Raises ValueError if it has more than `MAX_PIXELS` pixels."""
    with _open_as(file, FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{TOO_MANY_PIXELS_REASON} ({image.width} x {image.height})")
        yield image


def read_image_file(file: ImageFile) -> bytes:
    """Return the undecoded bytes of an image file."""
    _check_readable(file)
    return file.content if isinstance(file, ImageBytes) else Path(file).read_bytes()


@contextmanager
def _open_as(file: ImageFile, formats: tuple[str, ...]) -> Iterator[Image.Image]:
    """Open a file as one of these formats, without checking it against `MAX_PIXELS`."""
    _check_readable(file)
    with (
        io.BytesIO(file.content) if isinstance(file, ImageBytes) else Path(file).open("rb") as stream,
        LARGE_IMAGES_ALLOWED,
    ):
        try:
            image = Image.open(stream, formats=formats)
        except Image.DecompressionBombError:
            raise ValueError(TOO_MANY_PIXELS_REASON) from None
        except UnidentifiedImageError:
            raise ValueError(DAMAGED_REASON) from None
        except OSError as error:
            if error.errno:  # the operating system failed to read the file
                raise
            require_memory(MAX_BYTES_TO_OPEN)
            raise ValueError(DAMAGED_REASON) from error
        yield image


def _check_readable(file: ImageFile) -> None:
    """Refuse a file that is too large, or that might never end, such as a pipe, before any of it is read."""
    if isinstance(file, ImageBytes):
        if file.fault:
            raise ValueError(file.fault)
        _check_size(len(file.content))
        return
    path = Path(file)
    _check_size(path.stat().st_size)
    if not path.is_file():
        raise ValueError("it is a folder with no images" if path.is_dir() else "it is not a plain file")


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 10**9} GB")
