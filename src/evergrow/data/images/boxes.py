"""Boxes in a photo, and the regions that they cut out of it.

`evergrow --help` imports this module, so it must not import NumPy or Pillow.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from numbers import Integral
from typing import Any, NamedTuple, Self

from evergrow.errors import SettingsError, as_option

MARGIN = 0.05
"""A box that was drawn tightly around an object is widened on each side by this fraction of its size."""
MAX_GRID_CELLS = 1000
DECIMALS = 4


class Box(NamedTuple):
    """A rectangle in fractions of the upright photo's width and height, measured from its top left corner."""

    x0: float
    y0: float
    x1: float
    y1: float

    def __str__(self) -> str:
        return ",".join(f"{edge:g}" for edge in self.rounded())

    @classmethod
    def parse(cls, box: Any) -> Self:
        """Validate a user's box, given as four numbers or as text such as '0,0,0.5,1'. Raises SettingsError."""
        edges = box.split(",") if isinstance(box, str) else box
        try:
            x0, y0, x1, y1 = map(float, edges)
            if 0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1:
                return cls(x0, y0, x1, y1)
        except (TypeError, ValueError):
            pass
        raise SettingsError(
            f"The box cannot be {box!r}. Give its left, top, right and bottom as fractions of the photo's sides, "
            f"such as {as_option('box', (0, 0, 0.5, 1))} for the left half."
        )

    def widened(self, fraction: float) -> "Box":
        """Add a fraction of the box's size on each side, without leaving the photo."""
        dx = fraction * (self.x1 - self.x0)
        dy = fraction * (self.y1 - self.y0)
        return Box(self.x0 - dx, self.y0 - dy, self.x1 + dx, self.y1 + dy).clipped()

    def within(self, outer: "Box") -> "Box":
        """Convert a box in fractions of `outer` to fractions of the photo that `outer` is in."""
        width = outer.x1 - outer.x0
        height = outer.y1 - outer.y0
        x0, x1 = (outer.x0 + x * width for x in (self.x0, self.x1))
        y0, y1 = (outer.y0 + y * height for y in (self.y0, self.y1))
        return Box(x0, y0, x1, y1)

    def rounded(self) -> "Box":
        """Round each edge to the precision in which boxes are printed."""
        return Box(*(round(edge, DECIMALS) for edge in self))

    def clipped(self) -> "Box":
        """Return the part of the box that lies inside the photo."""
        return Box(*(min(max(0.0, edge), 1.0) for edge in self))

    def cells(self, grid: Any) -> list["Box"]:
        """Divide the box into cells, row by row. `grid` is (rows, columns) or text like '3x4'. Raises SettingsError."""
        rows, columns = _parse_grid(grid)
        xs = [self.x0 + (self.x1 - self.x0) * step / columns for step in range(columns + 1)]
        ys = [self.y0 + (self.y1 - self.y0) * step / rows for step in range(rows + 1)]
        return [Box(xs[x], ys[y], xs[x + 1], ys[y + 1]) for y in range(rows) for x in range(columns)]

    def in_pixels(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Return (left, top, right, bottom) in a photo of this size. The result covers at least one pixel."""
        left = min(round(self.x0 * width), width - 1)
        top = min(round(self.y0 * height), height - 1)
        right = max(round(self.x1 * width), left + 1)
        bottom = max(round(self.y1 * height), top + 1)
        return left, top, right, bottom


WHOLE = Box(0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Region:
    """An image that is cut out of a photo, such as an annotated object or one cell of a tray."""

    photo: Any
    """Any image source. Consecutive regions that refer to the same object share one decoding of it."""
    box: Box
    margin: float
    """The fraction by which the box is widened before it is cut out."""
    smallest_side: float
    """The shortest side among all of the photo's regions, as a fraction. It sets the resolution for decoding."""
    score: float | None = None
    """How sure the locator or detector that found the region is of it."""
    stands_for_photo: bool = False
    """Whether the region is learned in place of its photo. It then has the photo's name and hash."""

    @property
    def area(self) -> Box:
        """The part of the photo that is cut out."""
        return self.box.widened(self.margin)


def split_box(name: str) -> tuple[str, Box | None]:
    """Split a name such as `shelf.jpg#0,0,0.5,1` into its photo's name and its box, if it has one."""
    photo_name, separator, edges = name.rpartition("#")
    with suppress(SettingsError):
        if separator:
            return photo_name, Box.parse(edges)
    return name, None


def whole_photo(image: Any) -> Any:
    """Return the photo that a region is cut out of. Any other image is its own photo."""
    return image.photo if isinstance(image, Region) else image


def regions_of(
    photo: Any, boxes: Sequence[Box], margin: float = 0, scores: Sequence[float | None] = ()
) -> list[Region]:
    """Return one region per box, all of which can share one decoding of the photo."""
    smallest_side = min((min(box.x1 - box.x0, box.y1 - box.y0) for box in boxes), default=1)
    return [Region(photo, box, margin, smallest_side, score) for box, score in zip_longest(boxes, scores)]


def _parse_grid(grid: Any) -> tuple[int, int]:
    """Return the numbers of rows and columns."""
    sides = grid.lower().replace("\N{MULTIPLICATION SIGN}", "x").split("x") if isinstance(grid, str) else grid
    try:
        rows, columns = (int(side) if isinstance(side, str | Integral) else 0 for side in sides)
        if min(rows, columns) >= 1 and rows * columns <= MAX_GRID_CELLS:
            return rows, columns
    except (TypeError, ValueError):
        pass
    raise SettingsError(
        f"The grid cannot be {grid!r}. Give its rows and columns, such as {as_option('grid', '3x4')}, "
        f"for up to {MAX_GRID_CELLS:,} cells."
    )
