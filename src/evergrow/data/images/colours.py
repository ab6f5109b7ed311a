"""Converting any of Pillow's modes and colour profiles to opaque 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, TiffImagePlugin

MODE_BY_COLOUR_SPACE = {b"RGB ": "RGB", b"CMYK": "CMYK", b"GRAY": "L"}
"""Pillow's mode for each colour space that an ICC profile can state in bytes 16 to 20 of its header."""
MAX_BLANK_RANGE = 10
"""An image is blank if no channel varies by more than this, out of 255."""


def declared_bits(image: Image.Image) -> int:
    """Return the number of bits per channel that the file declares.

    Call this before the image is loaded. Pillow reads 16-bit colour as 8 bits, and then forgets the original depth.
    """
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return int(np.max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 1)))
    if image.mode.startswith("I") or any(";16B" in str(tile.args) for tile in getattr(image, "tile", ())):
        return 16
    return 8


def to_opaque_8_bit(image: Image.Image, bits: int, background: int) -> Image.Image:
    """Convert an image to 8-bit RGB, CMYK or grey, with transparency laid over the grey level `background`."""
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers of no known range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        return _scale_deep_grey(image, bits, background)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, (background,) * 3)
        image.paste(layer, mask=layer)
    return image if image.mode in MODE_BY_COLOUR_SPACE.values() else image.convert("RGB")


def _scale_deep_grey(image: Image.Image, bits: int, background: int) -> Image.Image:
    """Scale grey values of up to 16 bits to 8 bits. Pillow's `convert` would clip them instead."""
    values = np.asarray(image)
    if bits > 16 or values.min() < 0 or int(values.max()) >= 2**bits:
        raise ValueError("its pixels are 32-bit or signed numbers of no known range; save it with 8 or 16 bits")
    is_transparent = values == image.info.get("transparency", -1)
    scaled = values >> max(0, bits - 8)
    return Image.fromarray(np.where(is_transparent, background, scaled).astype(np.uint8))


def is_blank(image: Image.Image) -> bool:
    """Return whether an image is one flat colour."""
    channel_ranges = np.ptp(image.getextrema(), axis=-1)
    return bool(channel_ranges.max() <= MAX_BLANK_RANGE)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert the result of `to_opaque_8_bit` to sRGB, using its ICC profile.

    As in an image viewer, a profile that is damaged or does not match the image's mode is ignored.
    """
    if profile and MODE_BY_COLOUR_SPACE.get(profile[16:20]) == image.mode:
        transform = _transform_to_srgb(profile, image.mode)
        if transform:
            return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build the colour transform for a profile. Return None if the profile is damaged or is already sRGB."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB IEC61966"):
            return None
        # NOCACHE turns off LittleCMS's one-pixel cache, so that threads can share the transform.
        target = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
