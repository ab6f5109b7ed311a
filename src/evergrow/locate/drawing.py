"""Painting predictions on a copy of their photo: the boxes, their labels, and the anomaly detector's heat map."""

import io
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from evergrow.data.images.boxes import WHOLE, Box
from evergrow.data.images.decoding import OVERSAMPLING, decode
from evergrow.data.images.inputs import ImageSource
from evergrow.heads.arrays import Rows
from evergrow.results import Prediction

MIN_LONG_SIDE = 640
MAX_LONG_SIDE = 1600
"""The copy is scaled into this range, so that its labels are legible and its file is small."""

CLASS_COLOURS = ("#1d4ed8", "#15803d", "#7e22ce", "#0e7490", "#a16207", "#be185d", "#4d7c0f", "#4338ca")
UNKNOWN_COLOUR = "#dc2626"
NEUTRAL_COLOUR = "#374151"

HEAT_FROM = 0.25
"""A patch with a lower score is not tinted. From there, the tint goes from faint yellow to red."""
MAX_HEAT_OPACITY = 0.55


class HeatMap(NamedTuple):
    """Each patch's anomaly score, (side, side), and the part of the photo that the patches cover."""

    scores: Rows
    area: Box


def draw(photo: ImageSource, predictions: Sequence[Prediction], heat_maps: Sequence[HeatMap]) -> bytes:
    """Return a JPEG of a photo with all its predictions. It has none of the original's metadata."""
    image = decode(photo, 0, MAX_LONG_SIDE // OVERSAMPLING)
    long_side = min(max(*image.size, MIN_LONG_SIDE), MAX_LONG_SIDE)
    size = [max(1, round(side * long_side / max(image.size))) for side in image.size]
    image = image.resize((size[0], size[1]), Image.Resampling.BICUBIC)
    image.info = {}
    for heat_map in heat_maps:
        _tint(image, heat_map)

    canvas = ImageDraw.Draw(image)
    line_width = round(long_side / 300)
    rectangles = [Box(*prediction.box or WHOLE).in_pixels(*image.size) for prediction in predictions]
    for prediction, (left, top, right, bottom) in zip(predictions, rectangles, strict=True):
        if prediction.box:
            canvas.rectangle((left, top, right - 1, bottom - 1), outline=_colour(prediction), width=line_width)

    # The labels come last, so that no box crosses one. The best prediction's label ends up on top.
    font = ImageFont.load_default(long_side / 45)
    for prediction, (left, top, _, _) in reversed(list(zip(predictions, rectangles, strict=True))):
        text = _caption(prediction)
        _, _, width, height = canvas.textbbox((0, 0), f" {text} ", font)
        height += line_width
        x = max(0, min(left, image.width - width))
        y = top - height if top >= height else top
        canvas.rectangle((x, y, x + width, y + height), fill=_colour(prediction))
        canvas.text((x, y), f" {text}", "white", font)

    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=90)
    return jpeg.getvalue()


def heat_map_png(scores: Rows) -> bytes:
    """Return the tint that `draw` would use, with one pixel per patch."""
    png = io.BytesIO()
    _overlay(scores).save(png, "PNG")
    return png.getvalue()


def _tint(image: Image.Image, heat_map: HeatMap) -> None:
    left, top, right, bottom = heat_map.area.in_pixels(*image.size)
    overlay = _overlay(heat_map.scores).resize((right - left, bottom - top), Image.Resampling.BILINEAR)
    image.paste(overlay, (left, top), overlay)


def _overlay(scores: Rows) -> Image.Image:
    strength = ((scores - HEAT_FROM) / (1 - HEAT_FROM)).clip(0, 1)
    channels = [np.ones_like(strength), 1 - strength, np.zeros_like(strength), MAX_HEAT_OPACITY * np.sqrt(strength)]
    return Image.fromarray((255 * np.dstack(channels)).astype(np.uint8))


def _caption(prediction: Prediction) -> str:
    if prediction.unknown:
        return "unknown"
    if not prediction.top:
        return "nothing found"
    if prediction.label is None:
        return f"{prediction.top[0].label}?"
    return f"{prediction.label} {prediction.confidence:.0%}"


def _colour(prediction: Prediction) -> str:
    """A class has the same colour in every photo."""
    if prediction.unknown:
        return UNKNOWN_COLOUR
    if prediction.label is None:
        return NEUTRAL_COLOUR
    return CLASS_COLOURS[zlib.crc32(prediction.label.encode()) % len(CLASS_COLOURS)]
