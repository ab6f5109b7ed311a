"""Helpers for the text that the commands print.

Class names and paths come from the user's files, so they are escaped and can never act as terminal commands.
"""

import json
import sys
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from evergrow.errors import counted, first_few
from evergrow.results import NONE_OF_THESE

ESCAPED_CATEGORIES = ("Cc", "Cs")
"""Unicode's control characters, and its surrogates, which stand for the bytes of a file name that is not UTF-8."""


def printable(text: str) -> str:
    """Replace the characters that are unsafe to print, line breaks included, with backslash escapes."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in ESCAPED_CATEGORIES else char for char in text)


def print_lines(*lines: str) -> None:
    """Print a result to standard output."""
    print(*map(printable, lines), sep="\n", flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def print_message(message: str) -> None:
    """Print a note, a warning or an error to standard error. It may have several lines."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


def percent(fraction: float | None, decimals: int = 1) -> str:
    return "-" if fraction is None else f"{100 * fraction:.{decimals}f} %"


def local_time(date: datetime | None) -> str:
    return f"{date.astimezone():%Y-%m-%d %H:%M}" if date else "-"


def table(rows: Sequence[Sequence[object]], align: str) -> str:
    """Lay out rows in columns. Cells are never shortened or wrapped, so paths and ids can be copied from them.

    Args:
        align: One character per column: < aligns it left, and > aligns it right.
    """
    from rich.cells import cell_len  # the width on a terminal, where a Chinese character takes two columns

    def pad(cell: str, width: int, side: str) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if side == "<" else padding + cell

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(pad, row, widths, align)).rstrip() for row in cells]
    return "\n".join(lines)


def describe_locator(locator: Mapping[str, Any]) -> str:
    """Say what a model can locate, from the key `locator` of its `info`."""
    phrases = []
    if count := locator["photos_with_boxes"]:
        phrases.append(f"objects like those in {counted(count, 'photo')} with boxes")
    if count := locator["normal_photos"]:
        phrases.append(
            f"whatever differs from {counted(count, 'normal photo')} of {first_few(locator['normal_classes'])}"
        )
    return ", and ".join(phrases)


def describe_model(path: object, classes: Collection[str], classes_before: Collection[str] = ()) -> str:
    """Say how many classes a model has after a change, and which of `classes_before` it has lost."""
    class_count = sum(name != NONE_OF_THESE for name in classes)
    sentence = f"{path} now knows {counted(class_count, 'class')}."
    lost = [name for name in classes_before if name not in classes]
    if lost:
        sentence += f" It no longer has {first_few(lost)}."
    return sentence
