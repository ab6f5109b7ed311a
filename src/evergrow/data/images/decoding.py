"""Decoding any image source to an upright 8-bit sRGB image.

A large photo is reduced by a whole factor while it is decoded, because the model only needs a small view of it. The
private functions raise errors that hold only a reason, and the public ones turn those into an ImageError with the
image's name.
"""

import hashlib
import io
import math
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import ExifTags, Image

from evergrow.data.images.boxes import Region, whole_photo
from evergrow.data.images.colours import declared_bits, is_blank, to_opaque_8_bit, to_srgb
from evergrow.data.images.formats import LARGE_IMAGES_ALLOWED, ImageBytes, ImageFile, open_image, read_image_file
from evergrow.data.images.hdr import ColourSpace
from evergrow.data.images.inputs import (
    LAZY_LOAD_LOCK,
    Frame,
    ImageSource,
    identity_of,
    is_tensor,
    name_of,
    path_of,
    read_open_file,
)
from evergrow.data.images.memory import BAND_PIXELS, DECODING_BUDGET, bytes_to_decode, reduction_factor
from evergrow.errors import ImageError
from evergrow.utils.reporting import warn

OUT_OF_MEMORY_REASON = "there is not enough memory to decode it; free some, or use a smaller copy"
MIN_SHORT_SIDE = 512
"""A photo's shorter side is not reduced below this many pixels, nor below `OVERSAMPLING` times the input size."""
OVERSAMPLING = 3
DARK_LEVEL = 64
"""An image of more than 8 bits that stays below this level, out of 255, probably uses fewer bits than it declares."""

TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""The operation that sets each EXIF orientation upright.

`ImageOps.exif_transpose` is not used, because it also rewrites all other EXIF tags and fails on unusual ones.
"""
SWAPS_AXES = {TRANSPOSE_BY_ORIENTATION[orientation] for orientation in (5, 6, 7, 8)}
"""The operations that exchange width and height."""
REVERSES_ROWS = {TRANSPOSE_BY_ORIENTATION[orientation] for orientation in (3, 4, 6, 7)}
"""The operations that move the last stored row to the top or to the left."""

JPEG_END_MARKER = b"\xff\xd9"
JPEG_RESTART_MARKERS = [bytes([0xFF, code]) for code in range(0xD0, 0xD8)]
JPEG_FILLERS = (
    bytes(64),
    b"\xaa" * 64 + b"".join(marker + b"\xaa" * 64 for marker in JPEG_RESTART_MARKERS),
)
"""Two different continuations for a JPEG that ends early. See `_decode_unterminated_jpeg`."""

# A thread-safe flag. The first dark image acquires it and warns, and `reset_warnings` releases it.
_warned_of_dark_image = threading.Lock()


class _Header(NamedTuple):
    """What Pillow forgets about a file when it loads the pixels."""

    bits: int = 8
    colour_space: ColourSpace | None = None

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        return cls(declared_bits(image), ColourSpace.of_photo(image))


def decode(source: ImageSource, position: int, size: int = 1024) -> Image.Image:
    """Decode an image at a resolution that is ample for a view of `size` pixels. Raises ImageError.

    `position` is the image's index in the input. It identifies the image in errors if the image has no name.
    """
    if isinstance(source, Region):
        return crop_region(decode_photo_of(source, position, size), source, size)
    return _decode_photo(source, name_of(source, position), _short_side_for(size))


def decode_photo_of(region: Region, position: int, size: int) -> Image.Image:
    """Decode the whole photo that a region belongs to, at a resolution that is ample for its smallest region."""
    short_side = math.ceil(_short_side_for(size) / region.smallest_side)
    return _decode_photo(region.photo, name_of(region.photo, position), short_side)


def crop_region(photo: Image.Image, region: Region, size: int) -> Image.Image:
    """Cut a region out of its decoded photo, and reduce it just as if it had been a file of its own."""
    crop = photo.crop(region.area.in_pixels(*photo.size))
    return crop.reduce(reduction_factor(crop.size, _short_side_for(size)))


def thumbnail(source: ImageSource, position: int, side: int) -> bytes:
    """Return a JPEG that fits in a square of `side` pixels, without the original file's metadata."""
    image = decode(source, position, side // OVERSAMPLING).copy()
    image.thumbnail((side, side))
    image.info = {}
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=82)
    return jpeg.getvalue()


def stored_shape(source: ImageSource) -> tuple[tuple[int, int], Image.Transpose | None]:
    """Return a file's stored (width, height), and the operation that sets it upright. Raises ImageError."""
    name = name_of(source, 0)
    try:
        with open_image(_as_file(source, name) or "") as image:
            return image.size, _upright_transpose(image)
    except Exception as error:
        raise ImageError(name, _reason_for(error)) from error


def upright_size(source: ImageSource) -> tuple[int, int]:
    """Return a file's (width, height) as it is shown. Raises ImageError."""
    (width, height), transpose = stored_shape(source)
    return (height, width) if transpose in SWAPS_AXES else (width, height)


def capture_time(source: ImageSource) -> int:
    """Return when a photo was taken according to its EXIF data, in seconds since 1970, or 0 if it does not say.

    EXIF times have no time zone, so the camera's clock is read as UTC.
    """
    try:
        exif = Image.Exif()
        exif.load(_exif_bytes(whole_photo(source)))
        text = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return int(datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp())
    except Exception:  # many photos have no EXIF data, and Pillow raises errors of many kinds on damaged data
        return 0


def content_of(source: ImageSource, position: int) -> bytes:
    """Return the bytes that identify an image, for hashing or copying it. Raises ImageError.

    These are a file's bytes, or the pixels of an image in memory. A region is identified by its photo's hash and its
    box, and a video frame by its video's hash.
    """
    source = identity_of(source)
    if isinstance(source, Frame):
        return source.digest
    if isinstance(source, Region):
        return content_of_boxes(source.photo, [str(source.box)], position)[0]
    name = name_of(source, position)
    try:
        file = _as_file(source, name)
        if file is None:
            return decode(source, position).tobytes()
        return read_image_file(file)
    except (OSError, ValueError, MemoryError) as error:
        raise ImageError(name, _reason_for(error)) from error


def content_of_boxes(photo: ImageSource, boxes: Iterable[str], position: int) -> list[bytes]:
    """Return the bytes that identify each of these boxes in a photo. A box is given as text. Raises ImageError."""
    photo_digest = hashlib.sha256(content_of(photo, position)).digest()
    return [photo_digest + box.encode() for box in boxes]


def reset_warnings() -> None:
    """Allow the warning about dark images to appear again. Call this when a new set of images is opened."""
    with suppress(RuntimeError):  # the lock is not held
        _warned_of_dark_image.release()


def _exif_bytes(source: ImageSource) -> bytes:
    """Return the EXIF data in an image's header. Pillow's `getexif` would decode a whole PNG in search of more."""
    file = _as_file(source, "")
    if file is None:
        return source.info.get("exif", b"") if isinstance(source, Image.Image) else b""
    with open_image(file) as image:
        return image.info.get("exif", b"")


def _short_side_for(size: int) -> int:
    return max(MIN_SHORT_SIDE, OVERSAMPLING * size)


def _decode_photo(source: ImageSource, name: str, short_side: int) -> Image.Image:
    if isinstance(source, Frame):
        source = source.picture
    try:
        file = _as_file(source, name)
        if file is not None:
            return _decode_file(file, short_side, name)
        with DECODING_BUDGET.reserve(2 * getattr(source, "nbytes", 0)):  # Pillow copies an array
            if isinstance(source, Image.Image):
                return _upright_rgb(source, _load_pillow_image(source), short_side, name)
            return _upright_rgb(_image_from_array(source), _Header(), short_side, name)
    except Exception as error:  # Pillow's decoders raise errors of many kinds on damaged files
        raise ImageError(name, _reason_for(error)) from error


def _as_file(source: Any, name: str) -> ImageFile | None:
    """Return the encoded file behind a source, or None if the source is a Pillow image or an array."""
    if isinstance(source, ImageBytes):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return ImageBytes(name, bytes(source))
    if hasattr(source, "read"):
        return ImageBytes(name, read_open_file(source))
    return path_of(source)


def _decode_file(file: ImageFile, short_side: int, name: str, repair_jpeg: bool = True) -> Image.Image:
    with open_image(file) as image:
        pixels = image.width * image.height
        # A progressive JPEG needs two bytes for each full-size value, however small it is decoded.
        coefficient_bytes = 2 * pixels * len(image.getbands()) if "progressive" in image.info else 0
        is_jpeg = image.format in ("JPEG", "MPO")
        if is_jpeg:
            image.draft(None, (short_side, short_side))  # decodes a large JPEG at 1/2, 1/4 or 1/8 of its size
        try:
            with DECODING_BUDGET.reserve(coefficient_bytes + bytes_to_decode(image, short_side)):
                header = _Header.of(image)
                image.load()
                return _upright_rgb(image, header, short_side, name)
        except OSError as error:
            if not (repair_jpeg and is_jpeg and "truncated" in str(error)):
                raise
    return _decode_unterminated_jpeg(read_image_file(file), short_side, name)


def _decode_unterminated_jpeg(jpeg: bytes, short_side: int, name: str) -> Image.Image:
    """Decode a JPEG that lacks only its end marker, as some cameras write it.

    Simply appending the marker would also hide real truncation, because the decoder then invents any missing pixels.
    So the file is decoded twice, with different filler bytes before the marker. If both results are the same, no pixel
    came from the filler.
    """
    with suppress(OSError):
        first, second = (
            _decode_file(ImageBytes(name, jpeg + filler + JPEG_END_MARKER), short_side, name, repair_jpeg=False)
            for filler in JPEG_FILLERS
        )
        if first.tobytes() == second.tobytes():
            return first
    raise ValueError("it is truncated, and part of the picture is missing")


def _load_pillow_image(image: Image.Image) -> _Header:
    """Load a caller's Pillow image, and return what its header said."""
    with LAZY_LOAD_LOCK, LARGE_IMAGES_ALLOWED:
        header = _Header.of(image)
        try:
            image.load()
        except (AssertionError, AttributeError):  # Pillow has no better error for a file that has been closed
            raise ValueError(
                "its file was closed before it was read; call its load() first, or give its path"
            ) from None
        _upright_transpose(image)  # Pillow also reads the EXIF tags lazily, so read them while the lock is held
    return header


def _image_from_array(source: Any) -> Image.Image:
    """Convert a uint8 array or tensor of shape (height, width), with 1, 3 or 4 optional channels first or last."""
    array = np.asarray(source.cpu() if is_tensor(source) else source)
    original_shape = array.shape
    has_channels_first = array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4
    if has_channels_first:
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(
            f"it holds {array.dtype} in the shape {original_shape}, and an image is a path, a file's bytes, "
            "a Pillow image, or a uint8 array of (height, width), with any channels first or last"
        )
    return Image.fromarray(array)


def _upright_rgb(image: Image.Image, header: _Header, short_side: int, name: str) -> Image.Image:
    """Convert a loaded image to upright, opaque 8-bit sRGB, reduced towards `short_side`."""
    if 0 in image.size:
        raise ValueError("it has no pixels")
    bits, colour_space = header
    factor = reduction_factor(image.size, short_side)
    reduced = _convert_in_bands(image, bits, factor, background=255)
    if image.has_transparency_data and is_blank(reduced):
        # White shapes vanish on a white background, so try a black one.
        on_black = _convert_in_bands(image, bits, factor, background=0)
        if not is_blank(on_black):
            reduced = on_black
    if bits > 8 and np.max(reduced.getextrema()) < DARK_LEVEL and _warned_of_dark_image.acquire(blocking=False):
        warn(
            f"Pictures such as {name} use little of their {bits}-bit range, and are read as nearly black. "
            "Scale them to the whole range, or save them with 8 bits."
        )
    if colour_space and colour_space.is_hdr:
        return colour_space.to_srgb(reduced.convert("RGB"))
    return to_srgb(reduced, image.info.get("icc_profile"))


def _convert_in_bands(image: Image.Image, bits: int, factor: int, background: int) -> Image.Image:
    """Make an image opaque, upright and `factor` times smaller.

    A large image is processed in horizontal bands, so that no full-size copy of it is ever made.
    """
    transpose = _upright_transpose(image)

    def convert(band: Image.Image) -> Image.Image:
        band = to_opaque_8_bit(band, bits, background)
        if transpose is not None:
            band = band.transpose(transpose)
        return band.reduce(factor) if factor > 1 else band

    # The height of a band is a multiple of the factor, so that each band reduces to a whole number of rows.
    band_height = factor * max(1, BAND_PIXELS // (factor * image.width))
    if band_height >= image.height:
        return convert(image)

    row_ranges = [(top, min(top + band_height, image.height)) for top in range(0, image.height, band_height)]
    if transpose in REVERSES_ROWS:
        row_ranges = [(image.height - bottom, image.height - top) for top, bottom in row_ranges]
    width = math.ceil(image.width / factor)
    height = math.ceil(image.height / factor)
    mode = convert(image.crop((0, 0, 1, 1))).mode
    result = Image.new(mode, (height, width) if transpose in SWAPS_AXES else (width, height))
    for index, (top, bottom) in enumerate(row_ranges):
        band = convert(image.crop((0, top, image.width, bottom)))
        offset = index * band_height // factor
        result.paste(band, (offset, 0) if transpose in SWAPS_AXES else (0, offset))
    return result


def _upright_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the operation that sets an image upright, or None if it needs none."""
    with suppress(Exception):  # damaged EXIF tags must not make a photo unreadable
        return TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _reason_for(error: Exception) -> str:
    """Word an error as the end of the sentence 'X cannot be read: ...'."""
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY_REASON
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error).strip().rstrip(".") or type(error).__name__
