"""A picture that is a part of a photo: a box of a labelling tool or a detector, or a cell of a tray."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

from evergrow.errors import SettingsError, option

MARGIN = 0.05
"""A box that was drawn around a thing is looked at with this share of its size more on each side."""
MOST_CELLS = 1000


class Box(NamedTuple):
    """These are fractions of the upright photo's width and height, from its top left corner."""

    x0: float
    y0: float
    x1: float
    y1: float

    def __str__(self) -> str:
        return ",".join(f"{round(edge, 4):g}" for edge in self)

    @classmethod
    def given(cls, box: Any) -> Self:
        """Take four numbers, or their text. Raises SettingsError."""
        try:
            x0, y0, x1, y1 = map(float, box.split(",") if isinstance(box, str) else box)
            if 0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1:
                return cls(x0, y0, x1, y1)
        except (TypeError, ValueError):
            pass
        raise SettingsError(
            f"The box cannot be {box!r}. Give its left, top, right and bottom as fractions of the photo's sides, "
            f"such as {option('box', (0, 0, 0.5, 1))} for the left half."
        )

    def widened(self, share: float) -> "Box":
        across, down = share * (self.x1 - self.x0), share * (self.y1 - self.y0)
        return Box(self.x0 - across, self.y0 - down, self.x1 + across, self.y1 + down).clipped()

    def clipped(self) -> "Box":
        return Box(*(min(max(0.0, edge), 1.0) for edge in self))

    def cells(self, grid: Any) -> list["Box"]:
        """Divide it, row by row. `grid` is the numbers of rows and columns, or their text. Raises SettingsError."""
        sides = grid.lower().replace("\xd7", "x").split("x") if isinstance(grid, str) else grid
        try:
            rows, columns = (int(side) if isinstance(side, str | Integral) else 0 for side in sides)
        except (TypeError, ValueError):
            rows = columns = 0
        if min(rows, columns) < 1 or rows * columns > MOST_CELLS:
            raise SettingsError(
                f"The grid cannot be {grid!r}. Give its rows and columns, such as {option('grid', '3x4')}, "
                f"for up to {MOST_CELLS:,} cells."
            )
        xs = [self.x0 + (self.x1 - self.x0) * step / columns for step in range(columns + 1)]
        ys = [self.y0 + (self.y1 - self.y0) * step / rows for step in range(rows + 1)]
        return [Box(xs[x], ys[y], xs[x + 1], ys[y + 1]) for y in range(rows) for x in range(columns)]

    def in_pixels(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Give at least one pixel."""
        left, top = min(round(self.x0 * width), width - 1), min(round(self.y0 * height), height - 1)
        return left, top, max(round(self.x1 * width), left + 1), max(round(self.y1 * height), top + 1)


WHOLE = Box(0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Part:
    photo: Any
    """This is any source of an image. Neighbouring parts that have the very same one share its decoding."""
    box: Box
    margin: float
    least_side: float
    """The photo is decoded finely enough for a part of this share of its sides, which is that of its smallest."""


def parts_of(photo: Any, boxes: Sequence[Box], margin: float = 0) -> list[Part]:
    least_side = min((side for box in boxes for side in (box.x1 - box.x0, box.y1 - box.y0)), default=1)
    return [Part(photo, box, margin, least_side) for box in boxes]
