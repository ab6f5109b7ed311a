"""The order in which a benchmark learns its classes or its domains, as `--class-order` specifies it."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evergrow.encoders.names import spelling
from evergrow.errors import SettingsError, first_few
from evergrow.utils.files import read_text
from evergrow.utils.spreadsheets import CLASS, Row, parse_rows

NATURAL = "natural"
"""The order in which the data set lists its classes."""
BY_SEED = "by-seed"
"""A shuffle that depends on each run's seed."""
LISTED = "listed"
"""The description of an order that the user listed."""

SEED_LIMIT = 2**32
"""NumPy's legacy generator accepts only seeds below this."""
MAX_LIST_CHARACTERS = 100_000
"""A longer text is refused, because it cannot be just a list of classes."""
MAX_PATH_CHARACTERS = 255
"""A longer argument is not looked up as a file, because the operating system may refuse to."""


class ClassOrder(NamedTuple):
    names: list[str]
    description: str
    """The kind of order as results.json records it: `natural`, `by-seed`, `listed`, or such as `seed 1993`."""


def order_classes(classes: Sequence[str], order: str, run_seed: int = 0, noun: str = "class") -> ClassOrder:
    """Put the classes in the requested order.

    `order` is `natural`, `by-seed`, a seed, a comma-separated list, or the path of a file with a list. `noun` is what
    error messages call the things that are ordered.
    """
    if order.lower() == NATURAL:
        return ClassOrder(list(classes), NATURAL)
    if order.lower() == BY_SEED:
        return ClassOrder(_shuffle_as_coda_prompt(classes, run_seed), BY_SEED)
    if order.isdecimal():
        return ClassOrder(_shuffle_as_pilot(classes, order), f"seed {order}")
    if len(order) <= MAX_PATH_CHARACTERS and Path(order).expanduser().is_file():
        text = read_text(Path(order).expanduser(), SettingsError)
        return ClassOrder(_parse_list(classes, text, order, noun), LISTED)
    if "," in order:
        return ClassOrder(_parse_list(classes, order, "--class-order", noun), LISTED)
    raise SettingsError(
        f"--class-order takes natural, by-seed, a seed, a comma-separated list or a file, but got {order}."
    )


def _shuffle_as_coda_prompt(classes: Sequence[str], seed: int) -> list[str]:
    """Shuffle as CODA-Prompt's released code does: with Python's generator, and not at all for seed 0."""
    shuffled = list(classes)
    if seed != 0:
        random.Random(seed).shuffle(shuffled)
    return shuffled


def _shuffle_as_pilot(classes: Sequence[str], seed: str) -> list[str]:
    """Shuffle with NumPy's legacy generator, so that the seed 1993 gives the order of PILOT, RanPAC and SLCA."""
    # The length is checked first, because Python refuses to convert very long numbers.
    if len(seed) > len(str(SEED_LIMIT)) or int(seed) >= SEED_LIMIT:
        raise SettingsError(f"The seed {seed[:20]} of the class order is too large. Use one below {SEED_LIMIT}.")
    permutation = np.random.RandomState(int(seed)).permutation(len(classes))
    return [classes[index] for index in permutation]


class _ClassLookup:
    """Finds the class that an entry of a list refers to: by its name, by another spelling, or else by its index."""

    def __init__(self, classes: Sequence[str]) -> None:
        spelling_counts = Counter(map(spelling, classes))
        by_index = {str(index): name for index, name in enumerate(classes)}
        by_spelling = {spelling(name): name for name in classes if spelling_counts[spelling(name)] == 1}
        by_name = {name: name for name in classes}
        self._classes = by_index | by_spelling | by_name

    def find(self, entry: str) -> str | None:
        return self._classes.get(entry) or self._classes.get(spelling(entry))


def _parse_list(classes: Sequence[str], text: str, origin: str, noun: str) -> list[str]:
    """Return the classes in the order of a list, which must name each of them exactly once."""
    if len(text) > MAX_LIST_CHARACTERS:
        raise SettingsError(f"{origin} is longer than {MAX_LIST_CHARACTERS:,} characters. List only the classes.")
    lookup = _ClassLookup(classes)
    lines = text.strip().removeprefix("[").removesuffix("]").splitlines()  # a JSON list is accepted too
    rows = [Row(number, _split_line(line, classes, origin)) for number, line in enumerate(lines, 1)]

    names = []
    unknown = []
    for entry in _entries(rows, lookup):
        if name := lookup.find(entry):
            names.append(name)
        else:
            unknown.append(entry[:40])

    remedy = f"List every {noun} once, and nothing else."
    if unknown:
        raise SettingsError(f"{origin} has entries that are not a {noun}: {first_few(unknown)}. {remedy}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingsError(f"{origin} repeats: {first_few(repeated)}. {remedy}")
    if missing := sorted(set(classes) - set(names)):
        raise SettingsError(f"{origin} leaves out: {first_few(missing)}. {remedy}")
    return names


def _split_line(line: str, classes: Sequence[str], origin: str) -> list[str]:
    """Split one line of a list into its cells."""
    if line.strip() in classes:  # a class's name may itself contain a separator
        return [line.strip()]
    if re.fullmatch(r"[\d\s]+", line):
        return line.split()
    comma_separated = re.sub(r"[;\t|]", ",", line)
    return [cell for row in parse_rows(comma_separated, ",", origin) for cell in row.cells]


def _entries(rows: Sequence[Row], lookup: _ClassLookup) -> list[str]:
    """Return the cells that should name classes.

    Rows above the first class are taken for a title or a header. Skipping them cannot lose a class unnoticed, because
    the caller checks that every class is listed. If a header marks a class column, the other columns are ignored.
    """
    start = 0
    for index, row in enumerate(rows):
        if any(lookup.find(cell) for cell in row.cells):
            start = index
            break

    class_columns: list[int] = []
    for header in reversed(rows[:start]):
        if class_columns := CLASS.candidates(header):
            break

    entries = []
    for row in rows[start:]:
        cells = [row.cell(column) for column in class_columns or row.filled]
        entries += [cell for cell in cells if cell]
    return entries
