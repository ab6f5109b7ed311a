"""What every reader gives: which photo has which label, and where in it."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from PIL import Image

from evergrow.data.images.decode import LAST_ROW_FIRST, SIDEWAYS
from evergrow.data.images.parts import Box

Size = tuple[float, float]
FRACTIONS = 1, 1
"""This is the size of a photo in which positions are fractions."""


class Region(NamedTuple):
    """A rectangle in a tool's own units."""

    left: float
    top: float
    right: float
    bottom: float
    size: Size | None = None
    """The tool took the photo to be this large. Without a size, the units are the upright photo's pixels."""

    @classmethod
    def around(cls, numbers: Iterable[object], size: Iterable[object] = ()) -> Self:
        """Enclose points, which are given as x, y, x, y and so on. A size that is missing or 0 says nothing.

        No box in pixels is so small and so near the corner that it could be taken for one in fractions.
        """
        points, sides = list(map(number, numbers)), [number(side or 0) for side in size]
        sides = list(FRACTIONS) if max(points) < 1.5 else sides
        xs, ys = points[::2], points[1::2]
        return cls(min(xs), min(ys), max(xs), max(ys), (sides[0], sides[1]) if sides and min(sides) > 0 else None)

    @classmethod
    def from_corner(cls, numbers: Iterable[object], size: Iterable[object] = ()) -> Self:
        """Take the left, top, width and height."""
        x, y, width, height = map(number, numbers)
        return cls.around([x, y, x + width, y + height], size)

    def rotated(self, degrees: float, x: float, y: float) -> Self:
        """Enclose the rectangle once it has been turned clockwise about this point."""
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        corners = [(across - x, down - y) for across in (self.left, self.right) for down in (self.top, self.bottom)]
        points = [each for dx, dy in corners for each in (x + dx * cos - dy * sin, y + dx * sin + dy * cos)]
        return self.around(points, self.size or ()) if degrees else self

    @property
    def is_empty(self) -> bool:
        width, height = self.size or (math.inf, math.inf)
        return min(self.right, width) <= max(self.left, 0) or min(self.bottom, height) <= max(self.top, 0)

    def box(self, stored: tuple[int, int], turn: Image.Transpose | None) -> Box:
        """Place it in a photo whose pixels are stored in this size, and are set upright by this turn.

        Today's tools show a photo upright. Earlier ones showed it as stored, and then stated that size.
        Raises ValueError if it cannot have been drawn on this photo.
        """
        upright = stored[::-1] if turn in SIDEWAYS else stored
        width, height = self.size or upright
        x0, y0, x1, y1 = self.left / width, self.top / height, self.right / width, self.bottom / height
        if turn in SIDEWAYS and (width - height) * (stored[0] - stored[1]) > 0:
            if turn in (Image.Transpose.ROTATE_90, Image.Transpose.TRANSVERSE):
                x0, x1 = 1 - x1, 1 - x0
            x0, y0, x1, y1 = (1 - y1, x0, 1 - y0, x1) if turn in LAST_ROW_FIRST else (y0, x0, y1, x1)
        elif (height, width) == upright != (width, height):
            raise ValueError(f"its boxes were drawn on {width:g} x {height:g} pixels, and it has been turned since")
        if Region(x0, y0, x1, y1, FRACTIONS).is_empty:
            raise ValueError(f"one of its boxes lies outside its {upright[0]} x {upright[1]} pixels")
        return Box(x0, y0, x1, y1).clipped()


class Mark(NamedTuple):
    photo: str
    """This is the path, address, name or id by which the file knows the photo."""
    label: str | None
    region: Region | None = None
    line: int | None = None
    has_margin: bool = True
    """A region was drawn tightly around a thing, unless it is one of our own."""


def number(value: object) -> float:
    """A spreadsheet may have written a decimal comma. Raises ValueError."""
    with suppress(ValueError):
        if math.isfinite(result := float(str(value).replace(",", "."))):
            return result
    raise ValueError(f"{value!r} is no position of a box")
