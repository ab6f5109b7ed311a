"""From any of Pillow's modes and colour profiles to 8-bit sRGB, with transparency laid over a background."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, TiffImagePlugin

SPACES = {b"RGB ": "RGB", b"CMYK": "CMYK", b"GRAY": "L"}
"""This is the mode that goes with the colour space in a profile's header."""
FAINT = 10
"""A picture is blank if no channel varies by more than this, out of 255."""


def declared_bits(image: Image.Image) -> int:
    """Give the bits of one channel, as the file states them.

    Pillow reads deep colour as 8 bits, and says so only before it loads.
    """
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return int(np.max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 1)))
    deep = image.mode.startswith("I") or any(";16B" in str(tile.args) for tile in getattr(image, "tile", ()))
    return 16 if deep else 8


def eight_bits(image: Image.Image, bits: int, background: int) -> Image.Image:
    """Give an opaque image of 8 bits, in a mode that can be resampled. `background` is a level of grey.

    `convert` would clip deep grey instead of scaling it.
    """
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers of no known range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if bits > 16 or values.min() < 0 or values.max() >> bits:
            raise ValueError("its pixels are 32-bit or signed numbers of no known range; save it with 8 or 16 bits")
        clear = values == image.info.get("transparency", -1)
        return Image.fromarray(np.where(clear, background, values >> max(0, bits - 8)).astype(np.uint8))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, (background,) * 3)
        image.paste(layer, mask=layer)
    return image if image.mode in SPACES.values() else image.convert("RGB")


def is_blank(image: Image.Image) -> bool:
    return bool(np.ptp(image.getextrema(), axis=-1).max() <= FAINT)


def srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """`image` is what `eight_bits` gave. Like a viewer, it ignores a profile that is damaged or does not fit."""
    if profile and SPACES.get(profile[16:20]) == image.mode and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Give None where there is nothing to do. Without LittleCMS's cache of one pixel, threads can share it."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB IEC61966"):
            return None
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None
