"""What every reader returns: annotations that say which photo has which label, and where in the photo."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from PIL import Image

from evergrow.data.images.boxes import Box
from evergrow.data.images.decoding import REVERSES_ROWS, SWAPS_AXES

Size = tuple[float, float]
UNIT_SIZE = (1, 1)
"""The `photo_size` of a rectangle whose coordinates are fractions of the photo's sides."""
PERCENT_SIZE = (100, 100)
RELATIVE_SIZES = (UNIT_SIZE, PERCENT_SIZE)
MAX_FRACTION = 1.5
"""Coordinates that are all below this are fractions. No box in pixels is that small and that close to the corner."""


class Rectangle(NamedTuple):
    """A box in the units of the tool that drew it. `to_box` converts it once the real photo's shape is known."""

    left: float
    top: float
    right: float
    bottom: float
    photo_size: Size | None = None
    """The photo's width and height in the same units. If this is None, the units are the upright photo's pixels."""

    @classmethod
    def around(cls, coordinates: Iterable[object], photo_size: Iterable[object] = ()) -> Self:
        """Return the smallest rectangle that contains the points x, y, x, y and so on. Raises ValueError.

        A `photo_size` that has a missing or zero side is ignored.
        """
        values = [parse_coordinate(value) for value in coordinates]
        sides = [parse_coordinate(side or 0) for side in photo_size]
        size: Size | None = None
        if max(values) < MAX_FRACTION:
            size = UNIT_SIZE
        elif sides and min(sides) > 0:
            size = (sides[0], sides[1])
        xs = values[::2]
        ys = values[1::2]
        return cls(min(xs), min(ys), max(xs), max(ys), size)

    @classmethod
    def from_corner(cls, coordinates: Iterable[object], photo_size: Iterable[object] = ()) -> Self:
        """Build a rectangle from its left, top, width and height."""
        x, y, width, height = map(parse_coordinate, coordinates)
        return cls.around([x, y, x + width, y + height], photo_size)

    @classmethod
    def from_centre(cls, coordinates: Iterable[object], photo_size: Iterable[object] = ()) -> Self:
        """Build a rectangle from the x and y of its centre, its width and its height."""
        x, y, width, height = map(parse_coordinate, coordinates)
        return cls.from_corner([x - width / 2, y - height / 2, width, height], photo_size)

    def __str__(self) -> str:
        return ",".join(f"{edge:.4g}" for edge in self.in_fractions()[:4])

    def in_fractions(self) -> Self:
        """Divide by the photo's size, if that is known."""
        if not self.photo_size:
            return self
        width, height = self.photo_size
        return type(self)(self.left / width, self.top / height, self.right / width, self.bottom / height, UNIT_SIZE)

    @property
    def area(self) -> float:
        return max(0, self.right - self.left) * max(0, self.bottom - self.top)

    def shared_area(self, other: "Rectangle") -> float:
        left, top = max(self.left, other.left), max(self.top, other.top)
        return Rectangle(left, top, min(self.right, other.right), min(self.bottom, other.bottom)).area

    def iou(self, other: "Rectangle") -> float:
        """Return the intersection over union with a rectangle in the same units."""
        shared = self.shared_area(other)
        return shared and shared / (self.area + other.area - shared)

    @property
    def share_outside(self) -> float:
        """The share of the area that lies outside the photo. It is 0 if the photo's size is not known."""
        if not (self.photo_size and self.area):
            return 0
        return 1 - self.shared_area(Rectangle(0, 0, *self.photo_size)) / self.area

    @property
    def is_empty(self) -> bool:
        """Whether the rectangle covers no area of the photo."""
        width, height = self.photo_size or (math.inf, math.inf)
        return min(self.right, width) <= max(self.left, 0) or min(self.bottom, height) <= max(self.top, 0)

    def is_for_other_proportions(self, size: Size) -> bool:
        """Return whether the stated size is neither a scaled nor a turned version of a photo's real size."""
        if self.photo_size is None or self.photo_size in RELATIVE_SIZES:
            return False
        stated_ratio = max(self.photo_size) / min(self.photo_size)
        return not math.isclose(stated_ratio, max(size) / min(size), rel_tol=0.05)

    def rotated(self, degrees: float, pivot: tuple[float, float] | None = None) -> Self:
        """Rotate clockwise about a point or else the centre, and return the upright rectangle around the result."""
        if not degrees:
            return self
        pivot_x, pivot_y = pivot or ((self.left + self.right) / 2, (self.top + self.bottom) / 2)
        cos = math.cos(math.radians(degrees))
        sin = math.sin(math.radians(degrees))
        corners = []
        for dx in (self.left - pivot_x, self.right - pivot_x):
            for dy in (self.top - pivot_y, self.bottom - pivot_y):
                corners += [pivot_x + dx * cos - dy * sin, pivot_y + dx * sin + dy * cos]
        return self.around(corners, self.photo_size or ())

    def to_box(self, stored_size: tuple[int, int], transpose: Image.Transpose | None) -> Box:
        """Convert to fractions of the upright photo. Raises ValueError if the rectangle cannot belong to this photo.

        The photo's pixels are stored in `stored_size`, and `transpose` sets them upright. Current tools show a photo
        upright. Older tools ignored its EXIF orientation, which can be recognised because they state the stored size.
        """
        is_stored_sideways = transpose in SWAPS_AXES
        upright_size = stored_size[::-1] if is_stored_sideways else stored_size
        width, height = self.photo_size or upright_size
        box = Box(self.left / width, self.top / height, self.right / width, self.bottom / height)

        # This is true if the stated size and the stored size are both landscape, or both portrait.
        has_stored_orientation = (width - height) * (stored_size[0] - stored_size[1]) > 0
        if is_stored_sideways and has_stored_orientation:
            box = _turn_upright(box, transpose)
        elif width != height and (height, width) == upright_size:
            raise ValueError(f"its boxes were drawn on {width:g} x {height:g} pixels, and it has been turned since")
        if Rectangle(*box, UNIT_SIZE).is_empty:
            raise ValueError(f"one of its boxes lies outside its {upright_size[0]} x {upright_size[1]} pixels")
        return box.clipped()


class Annotation(NamedTuple):
    """One label for a whole photo or for a box in it."""

    photo: str
    """The path, address, name or id that the annotation file uses for the photo."""
    label: str | None
    """This is None for a photo or box that is listed without a label."""
    rectangle: Rectangle | None = None
    line: int | None = None
    """The line number in the annotation file, if the format is line-based."""
    needs_margin: bool = True
    """Tools draw boxes tightly around objects, so a margin is added. Boxes from evergrow's own output get none."""
    score: float | None = None
    """How sure a detector or an annotator was."""
    split: str | None = None
    """The split that the file states: `train`, `val`, `test`, or any other name in a table's split column."""
    annotator: str | None = None
    """Tells apart the answers of several people for one photo."""
    left_out: str | None = None
    """The reason why the file excludes this item, as the end of the sentence "Left out 3 items of FILE: ..."."""


def parse_coordinate(value: object) -> float:
    """Convert a number or its text, which may have a decimal comma, to a finite float. Raises ValueError."""
    with suppress(ValueError):
        number = float(str(value).replace(",", "."))
        if math.isfinite(number):
            return number
    raise ValueError(f"{value!r} is not a box coordinate")


def _turn_upright(box: Box, transpose: Image.Transpose | None) -> Box:
    """Apply one of the operations in `SWAPS_AXES` to a box."""
    x0, y0, x1, y1 = box
    if transpose in (Image.Transpose.ROTATE_90, Image.Transpose.TRANSVERSE):
        x0, x1 = 1 - x1, 1 - x0
    if transpose in REVERSES_ROWS:
        y0, y1 = 1 - y1, 1 - y0
    return Box(y0, x0, y1, x1)
