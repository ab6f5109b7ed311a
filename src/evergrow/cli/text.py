"""Plain text for people. Names and paths are the user's, and never become markup or terminal commands."""

import sys
import unicodedata
from collections.abc import Sequence


def printable(text: str) -> str:
    """Write control characters, and the bytes of a file name that are no text, as escapes."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text)


def tell(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f} %"


def table(rows: Sequence[Sequence[object]], align: str) -> str:
    """`align` has a < or a > for each column. No cell is ever cut or wrapped."""
    from rich.cells import cell_len

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if side == "<" else padding + cell

    return "\n".join("  ".join(map(padded, row, widths, align)).rstrip() for row in cells)
