"""From whatever holds an image to upright RGB pixels."""

import io
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from evergrow.errors import ImageError

pillow_heif.register_heif_opener()

# Pillow knows more formats, and one of them (EPS) runs a program to decode.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM")
SUFFIXES = frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS)


class Encoded(NamedTuple):
    """The bytes of an image file that has no path of its own."""

    name: str
    content: bytes


ImageInput = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]
ImageSource = ImageInput | Encoded

# A caller's Pillow image reads its file on first use, and the same image may reach two threads at once.
_loading = threading.Lock()


def path_of(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def decode(source: ImageSource, position: int, size: int = 1024) -> Image.Image:
    """Decode one image, for a view of `size`. `position` names it in an error where it has no name of its own."""
    try:
        return _upright_rgb(_open(source, size))
    except Exception as error:  # Pillow's decoders raise errors of many kinds on damaged files
        name = source.name if isinstance(source, Encoded) else path_of(source) or f"Image {position}"
        raise ImageError(name, _reason(error)) from error


def content_of(source: ImageSource, position: int) -> bytes:
    """A file's bytes, or the pixels of an image in memory."""
    if isinstance(source, Encoded):
        return source.content
    if (path := path_of(source)) is None:
        return decode(source, position).tobytes()
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ImageError(path, _reason(error)) from error


def _open(source: Any, size: int) -> Image.Image:
    if isinstance(source, Image.Image):
        with _loading:
            source.load()
            source.getexif()
        return source
    if isinstance(source, str | os.PathLike | Encoded):
        file = io.BytesIO(source.content) if isinstance(source, Encoded) else Path(source)
        with Image.open(file, formats=FORMATS) as image:
            if image.format in ("JPEG", "MPO"):  # a large one decodes at 1/2, 1/4 or 1/8 of its size
                image.draft(None, (max(512, 3 * size),) * 2)
            image.load()
            image.getexif()
        return image
    array = np.asarray(source)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(
            f"it holds {array.dtype} in the shape {array.shape}, and an image is a path, a Pillow image, "
            "or a uint8 array of (height, width) or (height, width, channels)"
        )
    return Image.fromarray(array)


def _upright_rgb(image: Image.Image) -> Image.Image:
    if 0 in image.size:
        raise ValueError("it has no pixels")
    if image.getexif():  # without any, this would only copy the pixels
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip instead of scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or not an image"
    if isinstance(error, IsADirectoryError):
        return "it is a folder with no images"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error).strip().rstrip(".")
