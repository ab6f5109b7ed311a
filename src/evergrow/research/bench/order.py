"""The order in which a benchmark meets its classes, or its domains."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from evergrow.encoders.names import spelling
from evergrow.errors import SettingsError, some
from evergrow.utils.files import read_text
from evergrow.utils.spreadsheets import CLASS, Row, rows_of

NATURAL, BY_SEED = "natural", "by-seed"
MOST_CHARACTERS = 100_000


def ordered(classes: Sequence[str], order: str, seed: int = 0, noun: str = "class") -> tuple[list[str], str]:
    """`order` is natural, by-seed, a seed, a list with commas, or a file with a list. `seed` is the run's.

    Also gives the kind of order in words. Messages call what is ordered by `noun`.
    """
    if order.lower() == NATURAL:
        return list(classes), NATURAL
    if order.lower() == BY_SEED:
        shuffled = list(classes)
        if seed:  # CODA-Prompt's released code keeps the natural order for seed 0, and uses this generator
            random.Random(seed).shuffle(shuffled)
        return shuffled, BY_SEED
    if order.isdecimal():
        if len(order) > 10 or int(order) >= 2**32:
            raise SettingsError(f"The class order's seed {order[:20]} is too large. Use one below {2**32}.")
        # The old generator on purpose: with the seed 1993, it gives the order of PILOT, RanPAC and SLCA.
        return [
            classes[index] for index in np.random.RandomState(int(order)).permutation(len(classes))
        ], f"seed {order}"
    if "," in order and not _is_file(order):
        return _listed(classes, order, "--class-order", noun), "listed"
    if not _is_file(order):
        raise SettingsError(
            f"--class-order takes natural, by-seed, a seed, a list with commas or a file, and got {order}."
        )
    return _listed(classes, read_text(Path(order).expanduser(), SettingsError), order, noun), "listed"


def _is_file(text: str) -> bool:
    return len(text) < 256 and Path(text).expanduser().is_file()


def _listed(classes: Sequence[str], text: str, origin: str, noun: str) -> list[str]:
    """An entry is a class's name, another spelling of it, or else its number from 0.

    Lines above the first class are a title or a header. Every class must follow, so none is lost with them.
    """
    spellings = Counter(map(spelling, classes))
    known = {str(number): name for number, name in enumerate(classes)}
    known |= {spelling(name): name for name in classes if spellings[spelling(name)] == 1}
    known |= {name: name for name in classes}

    def find(entry: str) -> str | None:
        return known.get(entry) or known.get(spelling(entry))

    def cells(line: str) -> list[str]:
        if line.strip() in classes:
            return [line.strip()]
        if re.fullmatch(r"[\d\s]+", line):
            return line.split()
        return [cell for row in rows_of(re.sub(r"[;\t|]", ",", line), ",", origin) for cell in row.cells]

    if len(text) > MOST_CHARACTERS:
        raise SettingsError(f"{origin} is longer than {MOST_CHARACTERS:,} characters. List only the classes.")
    rows = [
        Row(number, cells(line))
        for number, line in enumerate(text.strip().removeprefix("[").removesuffix("]").splitlines(), 1)
    ]
    start = next((index for index, row in enumerate(rows) if any(map(find, row.cells))), 0)
    columns = next(filter(None, map(CLASS.candidates, reversed(rows[:start]))), None)
    entries = [row.cell(column) for row in rows[start:] for column in columns or row.filled if row.cell(column)]
    names = [name for entry in entries if (name := find(entry))]
    faults = {
        f"has entries that are no {noun}": [entry[:40] for entry in entries if not find(entry)],
        "repeats": [name for name, count in Counter(names).items() if count > 1],
        "leaves out": sorted(set(classes) - set(names)),
    }
    for fault, which in faults.items():
        if which:
            raise SettingsError(f"{origin} {fault}: {some(which)}. List every {noun} once, and nothing else.")
    return names
