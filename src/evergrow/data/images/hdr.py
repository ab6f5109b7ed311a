"""Showing photos and video frames that have a high dynamic range (HDR) or a wide gamut in sRGB.

Read as if it were sRGB, an HDR picture is grey and pale. FFmpeg does the conversion, but takes seconds to set it up for
each size of picture. So it converts one lattice of colours, and Pillow applies that lookup table to every picture.
"""

import re
import threading
from fractions import Fraction
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageFilter

from evergrow.utils.extras import require_extra

# These are the code points of ITU-T H.273, which FFmpeg, HEIF and AVIF all use.
BT709_PRIMARIES = 1
BT2020_PRIMARIES = 9
WIDE_PRIMARIES = (BT2020_PRIMARIES, 11, 12)
"""BT.2020, DCI-P3 and Display P3."""
UNSPECIFIED = 2
SRGB_TRANSFER = 13
HDR_TRANSFERS = (16, 18)
"""Perceptual quantisation (PQ) and hybrid log-gamma (HLG)."""

LATTICE_SIDE = 52
"""The lookup table has an entry for every fifth 8-bit value."""
COLOUR_BOX = re.compile(rb"colrnclx(..)(..)", re.DOTALL)
MAX_HEADER_BYTES = 2**16
_table_lock = threading.Lock()  # photos are decoded on several threads, and only one of them should compute a table


class ColourSpace(NamedTuple):
    primaries: int
    transfer: int

    @classmethod
    def of_photo(cls, image: Image.Image) -> Self | None:
        """Return what an open HEIF or AVIF file states. Call this before the image is loaded."""
        if profile := image.info.get("nclx_profile"):
            return cls(profile["color_primaries"], profile["transfer_characteristics"])
        file = getattr(image, "fp", None)
        if image.format != "AVIF" or not file:
            return None
        # Pillow does not report an AVIF's colour box. The first one belongs to the main image, and not to a gain map.
        file.seek(0)
        box = COLOUR_BOX.search(file.read(MAX_HEADER_BYTES))
        return cls(*map(int.from_bytes, box.groups())) if box else None

    @property
    def is_hdr(self) -> bool:
        return self.transfer in HDR_TRANSFERS

    def to_srgb(self, image: Image.Image) -> Image.Image:
        """Convert an RGB image. HDR's reference white of 203 nits becomes white, and brighter colours are clipped."""
        if not (self.is_hdr or self.primaries in WIDE_PRIMARIES):
            return image
        primaries = BT2020_PRIMARIES if self.primaries == UNSPECIFIED else self.primaries
        transfer = self.transfer if self.is_hdr else SRGB_TRANSFER  # players show all other transfer functions alike
        with _table_lock:
            table = _lookup_table(primaries, transfer)
        return image.filter(table)


@cache
def _lookup_table(primaries: int, transfer: int) -> ImageFilter.Color3DLUT:
    require_extra("data", "Converting HDR colours")
    import av.filter

    levels = np.linspace(0, 2**16 - 1, LATTICE_SIDE).round().astype(np.uint16)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")  # in Pillow's tables, red changes fastest
    colours = np.stack([red, green, blue], axis=-1).reshape(-1, LATTICE_SIDE, 3)
    lattice = av.VideoFrame.from_ndarray(colours, "rgb48le")

    graph = av.filter.Graph()
    source = graph.add_buffer(width=lattice.width, height=lattice.height, format=lattice.format, time_base=Fraction(1))
    conversion = graph.add(
        "scale",
        in_primaries=str(primaries),
        in_transfer=str(transfer),
        out_primaries=str(BT709_PRIMARIES),
        out_transfer=str(SRGB_TRANSFER),
        intent="relative_colorimetric",
    )
    graph.link_nodes(source, conversion, graph.add("format", "rgb48le"), graph.add("buffersink")).configure()
    graph.vpush(lattice)
    converted = graph.vpull().to_ndarray() / (2**16 - 1)
    return ImageFilter.Color3DLUT(LATTICE_SIDE, converted.astype(np.float32).ravel().tolist())
