"""From whatever holds an image to upright RGB pixels."""

import io
import os
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps

from evergrow.data.formats import MOST_PIXELS, Encoded, opened
from evergrow.errors import ImageError

ImageInput = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]
ImageSource = ImageInput | Encoded

HUGE_PIXELS = 50 * 10**6

# A caller's Pillow image reads its file on first use, and the same image may reach two threads at once.
_loading = threading.Lock()
# Each takes gigabytes, so the threads take turns.
_huge = threading.Lock()


def path_of(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def decode(source: ImageSource, position: int, size: int = 1024) -> Image.Image:
    """Decode one image, for a view of `size`. `position` names it in an error where it has no name of its own."""
    short_side = max(512, 3 * size)
    try:
        if not isinstance(source, str | os.PathLike | Encoded):
            return _reduced(_upright_rgb(_in_memory(source)), short_side)
        with opened(source) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"it has over {MOST_PIXELS // 10**6} megapixels ({image.width} x {image.height})")
            if image.format in ("JPEG", "MPO"):  # a large one decodes at 1/2, 1/4 or 1/8 of its size
                image.draft(None, (short_side, short_side))
            with _huge if image.width * image.height > HUGE_PIXELS else nullcontext():
                image.load()
                return _reduced(_upright_rgb(image), short_side)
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


def _in_memory(source: Any) -> Image.Image:
    if isinstance(source, Image.Image):
        with _loading:
            source.load()
            source.getexif()
        return source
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
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers of no known range; save it with 8 or 16 bits")
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # otherwise this would only copy the pixels
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip instead of scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile", b""))[16:20] == b"CMYK":
        # Real inks are far from the ideal ones that `convert` assumes.
        inks, screen = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        image = ImageCms.applyTransform(image, ImageCms.buildTransform(inks, screen, "CMYK", "RGB")) or image
    if image.has_transparency_data:
        layer, image = image if image.mode == "RGBA" else image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _reduced(image: Image.Image, short_side: int) -> Image.Image:
    return image.reduce(factor) if (factor := min(image.size) // short_side) > 1 else image


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error).strip().rstrip(".") or type(error).__name__
