"""From whatever holds an image to upright RGB pixels."""

import copy
import hashlib
import io
import math
import os
import sys
import threading
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, TypeGuard, Union

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from evergrow.data.images.colours import declared_bits, eight_bits, is_blank, srgb
from evergrow.data.images.formats import MOST_PIXELS, MOST_PIXELS_BY_FORMAT, ImageBytes, ImageFile, opened, read_whole
from evergrow.data.images.frames import Frame
from evergrow.data.images.memory import BAND_PIXELS, DECODING, bytes_to_decode, reduction
from evergrow.data.images.parts import Part
from evergrow.errors import ImageError
from evergrow.utils.notices import warn

if TYPE_CHECKING:
    import torch

ImageInput = Union[str, os.PathLike[str], bytes, IO[bytes], Image.Image, NDArray[np.uint8], "torch.Tensor"]
ImageSource = ImageInput | ImageBytes | Part | Frame

NO_MEMORY = "there is not enough memory to decode it; free some, or use a smaller copy"
DARK = 64
"""A deep picture that stays below this, out of 255, likely holds fewer bits than its file declares."""
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""These set each EXIF orientation upright.

`ImageOps.exif_transpose` also writes all other tags again, and fails on an odd one.
"""
SIDEWAYS = {TURNS[orientation] for orientation in (5, 6, 7, 8)}
LAST_ROW_FIRST = {TURNS[orientation] for orientation in (3, 4, 6, 7)}
END_OF_JPEG = b"\xff\xd9"
FILLERS = bytes(64), b"\xaa" * 64 + b"".join(bytes([0xFF, restart]) + b"\xaa" * 64 for restart in range(0xD0, 0xD8))

# A caller's Pillow image or open file is read on first use, and the same one may reach two threads at once.
_loading = threading.Lock()
# The first dark picture takes it, and it is given back when other images are opened.
_warned_of_dark = threading.Lock()


def is_tensor(source: object) -> TypeGuard["torch.Tensor"]:
    """A program that has a tensor has imported PyTorch, and no other should have to."""
    return isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ()))


def path_of(source: object) -> str | None:
    # Path's expanduser raises for a name such as ~old.jpg.
    return os.path.expanduser(source) if isinstance(source, str | os.PathLike) else None  # noqa: PTH111


def place_of(source: object) -> str | None:
    """Give an image's path, or its name inside an archive or a table, and after `#` any time or box."""
    if isinstance(source, Part):
        return (place := place_of(source.photo)) and f"{place}#{source.box}"
    if isinstance(source, Frame):
        return f"{source.video}#t={source.time:g}"
    return source.name if isinstance(source, ImageBytes) else path_of(source)


def frame_of(source: object) -> Frame | None:
    """Give the frame of a video that an image is, or is a part of."""
    photo = source.photo if isinstance(source, Part) else source
    return photo if isinstance(photo, Frame) else None


def name_of(source: object, position: int) -> str:
    return place_of(source) or f"Image {position}"


def decode(source: ImageSource, position: int, size: int = 1024) -> Image.Image:
    """Decode one image, for a view of `size`. `position` names it in an error where it has no name of its own."""
    if isinstance(source, Part):
        return cut_out(decode_for(source, position, size), source, size)
    return _decoded(source, name_of(source, position), _short_side(size))


def decode_for(part: Part, position: int, size: int) -> Image.Image:
    """Decode a part's photo, as finely as all its parts need."""
    return _decoded(part.photo, name_of(part.photo, position), math.ceil(_short_side(size) / part.least_side))


def cut_out(photo: Image.Image, part: Part, size: int) -> Image.Image:
    """The part is reduced as a file of it alone would be."""
    picture = photo.crop(part.box.widened(part.margin).in_pixels(*photo.size))
    return picture.reduce(reduction(picture.size, _short_side(size)))


def thumbnail(source: ImageSource, position: int, side: int) -> bytes:
    """Give a JPEG that fits a square of this side, without the file's metadata."""
    (image := decode(source, position, side // 3).copy()).thumbnail((side, side))
    image.info = {}
    image.save(content := io.BytesIO(), "JPEG", quality=82)
    return content.getvalue()


def stored_shape(source: ImageSource) -> tuple[tuple[int, int], Image.Transpose | None]:
    """Give the size in which a file stores its pixels, and the turn that sets them upright. Raises ImageError."""
    name = name_of(source, 0)
    try:
        with opened(_file(source, name) or "") as image:
            return image.size, _orientation(image)
    except Exception as error:
        raise ImageError(name, _reason(error)) from error


def _short_side(size: int) -> int:
    return max(512, 3 * size)


def _decoded(source: ImageSource, name: str, short_side: int) -> Image.Image:
    source = source.image if isinstance(source, Frame) else source
    try:
        if (file := _file(source, name)) is None:
            with DECODING.reserved(2 * getattr(source, "nbytes", 0)):  # Pillow copies an array
                return _upright_rgb(*_in_memory(source), short_side, name)
        return _from_file(file, short_side, name)
    except Exception as error:  # Pillow's decoders raise errors of many kinds on damaged files
        raise ImageError(name, _reason(error)) from error


def content_of(source: ImageSource, position: int) -> bytes:
    """Give a file's bytes, or the pixels of an image in memory. A part has its photo's hash and its box.

    A frame has its video's hash.
    """
    if isinstance(source, Frame):
        return source.digest
    if isinstance(source, Part):
        return hashlib.sha256(content_of(source.photo, position)).digest() + str(source.box).encode()
    name = name_of(source, position)
    try:
        file = _file(source, name)
        return decode(source, position).tobytes() if file is None else read_whole(file)
    except (OSError, ValueError, MemoryError) as error:
        raise ImageError(name, _reason(error)) from error


def snapshot(source: Any) -> Any:
    """Copy an image as it is now, whatever a generator does with it next.

    What cannot be read is left for `decode` to report.
    """
    with suppress(Exception):
        if isinstance(source, Image.Image):
            return source.copy()
        if hasattr(source, "read"):
            return _read(source)
        if isinstance(source, memoryview):
            return bytes(source)
        if isinstance(source, np.ndarray | bytearray):
            return copy.copy(source)
        if is_tensor(source):
            return source.clone()
    return source


def warn_anew() -> None:
    """Other images follow, so what was said once of the last ones may be said again."""
    with suppress(RuntimeError):
        _warned_of_dark.release()


def _file(source: Any, name: str) -> ImageFile | None:
    """Give the file that holds an image, or None for one that is decoded already."""
    if isinstance(source, ImageBytes):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return ImageBytes(name, bytes(source))
    return ImageBytes(name, _read(source)) if hasattr(source, "read") else path_of(source)


def _read(file: Any) -> bytes:
    """Read an open file from its start, as Pillow would."""
    with _loading:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        if not isinstance(file.read(0), bytes):
            raise ValueError('it is a file opened as text; open it with "rb"')
        return file.read()


def _from_file(file: ImageFile, short_side: int, name: str, mend: bool = True) -> Image.Image:
    with opened(file) as image:
        most_pixels = MOST_PIXELS_BY_FORMAT.get(image.format or "", MOST_PIXELS)
        if image.width * image.height > most_pixels:
            raise ValueError(f"it has over {most_pixels // 10**6} megapixels ({image.width} x {image.height})")
        # A progressive JPEG keeps two bytes for each of its values, at whatever size it is decoded.
        coefficients = 2 * image.width * image.height * len(image.getbands()) * ("progressive" in image.info)
        if is_jpeg := image.format in ("JPEG", "MPO"):  # a large one decodes at 1/2, 1/4 or 1/8 of its size
            image.draft(None, (short_side, short_side))
        try:
            with DECODING.reserved(coefficients + bytes_to_decode(image, short_side)):
                bits = declared_bits(image)
                image.load()
                return _upright_rgb(image, bits, short_side, name)
        except OSError as error:
            if not (mend and is_jpeg and "truncated" in str(error)):
                raise
    return _without_end_marker(read_whole(file), short_side, name)


def _without_end_marker(jpeg: bytes, short_side: int, name: str) -> Image.Image:
    """Decode a JPEG whose end marker is missing, as some cameras leave it.

    Given one, the decoder would also paint over pixels that are missing. None is missing if the picture is the
    same whatever bytes come before that marker.
    """
    with suppress(OSError):
        mended = (ImageBytes(name, jpeg + filler + END_OF_JPEG) for filler in FILLERS)
        first, second = (_from_file(file, short_side, name, mend=False) for file in mended)
        if first.tobytes() == second.tobytes():
            return first
    raise ValueError("it is truncated, and part of the picture is missing")


def _in_memory(source: Any) -> tuple[Image.Image, int]:
    """Give a Pillow image or an array as an image, with its bits a channel."""
    if isinstance(source, Image.Image):
        with _loading:
            bits = declared_bits(source)
            try:
                source.load()
            except (AssertionError, AttributeError):  # all that Pillow says of a file that was closed first
                raise ValueError(
                    "its file was closed before it was read; call its load() first, or give its path"
                ) from None
            _orientation(source)
        return source, bits
    array = np.asarray(source.cpu() if is_tensor(source) else source)
    given = f"{array.dtype} in the shape {array.shape}"
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(
            f"it holds {given}, and an image is a path, a file's bytes, a Pillow image, "
            "or a uint8 array of (height, width), with any channels first or last"
        )
    return Image.fromarray(array), 8


def _upright_rgb(image: Image.Image, bits: int, short_side: int, name: str) -> Image.Image:
    if 0 in image.size:
        raise ValueError("it has no pixels")
    factor = reduction(image.size, short_side)
    small = _reduced(image, bits, factor, background=255)
    # White shapes vanish on white.
    if image.has_transparency_data and is_blank(small) and not is_blank(dark := _reduced(image, bits, factor, 0)):
        small = dark
    if bits > 8 and np.max(small.getextrema()) < DARK and _warned_of_dark.acquire(blocking=False):
        warn(
            "Pictures such as %s use little of their %d-bit range, and are read as nearly black. "
            "Scale them to the whole range, or save them with 8 bits.",
            *(name, bits),
        )
    return srgb(small, image.info.get("icc_profile"))


def _reduced(image: Image.Image, bits: int, factor: int, background: int) -> Image.Image:
    """Make an image opaque, upright and smaller, a band of rows at a time, so that it is never copied whole."""
    turn, rows = _orientation(image), factor * max(1, BAND_PIXELS // (factor * image.width))

    def converted(band: Image.Image) -> Image.Image:
        band = eight_bits(band, bits, background)
        band = band if turn is None else band.transpose(turn)
        return band.reduce(factor) if factor > 1 else band

    if rows >= image.height:
        return converted(image)
    spans = [(top, min(top + rows, image.height)) for top in range(0, image.height, rows)]
    if turn in LAST_ROW_FIRST:
        spans = [(image.height - bottom, image.height - top) for top, bottom in spans]
    width, height = (-(-side // factor) for side in image.size)
    mode = converted(image.crop((0, 0, 1, 1))).mode
    whole = Image.new(mode, (height, width) if turn in SIDEWAYS else (width, height))
    for number, (top, bottom) in enumerate(spans):
        band, start = converted(image.crop((0, top, image.width, bottom))), number * rows // factor
        whole.paste(band, (start, 0) if turn in SIDEWAYS else (0, start))
    return whole


def _orientation(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # damaged tags never spoil a photo
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return NO_MEMORY
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error).strip().rstrip(".") or type(error).__name__
