"""Reading and writing attribute files, which list a few short phrases per class that tell it apart in a photo.

A file is either JSON, {"apple": ["round shape", "red skin"]}, or a table with a class column and an attribute column.
In a table, a class may have several rows, and a cell may hold several attributes.
"""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from evergrow.encoders.names import spelling
from evergrow.errors import DataError, as_option, first_few
from evergrow.utils.files import path_from, read_text, real_path, write_output
from evergrow.utils.spreadsheets import (
    CLASS,
    TABLE_SUFFIXES,
    Column,
    RowsBySeparator,
    Table,
    escape_formula,
    read_table,
)

PACKAGED_LISTS = ("cifar100", "cub200", "imagenet-r")
"""The names of the attribute lists in the folder model_labelled. A language model wrote them."""

ATTRIBUTE_COLUMN = Column("attribute", re.compile(r"(visual[ _])?(attribute|description|feature|phrase)s?"))
SEPARATOR_WITHIN_CELL = re.compile(r"[;|\n]")

AttributesByClass = dict[str, list[str]]
"""Maps each class name to its attributes."""

Entry = tuple[str, list[str]]
"""A class name and some of its attributes, as written in one row or one JSON member. A class may have many entries."""


@dataclass(frozen=True)
class AttributeList:
    """The contents of an attribute file or a packaged list, in which classes can be looked up by name."""

    source: str
    """What to call the list in error messages."""
    phrases: AttributesByClass
    """The attributes under the class names as the file spells them."""

    def for_classes(self, classes: Sequence[str]) -> AttributesByClass:
        """Return the attributes of `classes`. Raises DataError if any of them has none."""
        attributes = {name: self.find(name, classes) for name in classes}
        missing = [name for name in classes if not attributes[name]]
        if missing:
            raise DataError(
                f"{self.source} has no attributes for {first_few(missing)}. "
                "Add them to your file, or have them written with `evergrow describe DATA --out FILE`."
            )
        return attributes

    def find(self, name: str, classes: Collection[str] = ()) -> list[str]:
        """Return one class's attributes, or an empty list if it has none.

        The file may spell the name with different letter case, separators or numbering. `classes` are all the classes
        that are being looked up. Raises DataError if the exact name is absent and several other spellings match.
        """
        variants = self._names_by_spelling.get(spelling(name), [])
        if self.phrases.get(name):
            phrases = []
            for variant in variants:
                if _is_same_class(name, variant, classes):
                    phrases.extend(self.phrases[variant])
            return list(dict.fromkeys(phrases))
        if len(variants) > 1:
            raise DataError(
                f"{self.source} has {first_few(variants)}, and each could be {name}. Spell that class exactly."
            )
        return self.phrases[variants[0]] if variants else []

    @cached_property
    def _names_by_spelling(self) -> dict[str, list[str]]:
        """The names of the classes that have attributes, grouped by their normalised spelling."""
        groups: dict[str, list[str]] = {}
        for name, phrases in self.phrases.items():
            if phrases:
                groups.setdefault(spelling(name), []).append(name)
        return groups


def _is_same_class(name: str, variant: str, classes: Collection[str]) -> bool:
    """Return whether another spelling of `name` means the same class.

    It does not if it is one of `classes` in its own right, or if it has other numbers, as 01_nut and 02_nut do.
    """
    if variant == name:
        return True
    return variant not in classes and re.findall(r"\d+", variant) == re.findall(r"\d+", name)


def canonical_source(source: str) -> str:
    """Return a packaged list's name, or else an absolute path that works from any working directory."""
    if source.lower() in PACKAGED_LISTS:
        return source.lower()
    return str(real_path(path_from("attributes", source)))


def read_attributes(source: str) -> AttributeList:
    """Read a packaged list by its name, or a file by its path. Raises DataError for a missing or malformed file."""
    if source in PACKAGED_LISTS:
        text = files(__package__).joinpath(f"model_labelled/{source}.json").read_text("utf-8")
        return AttributeList(f"The packaged list {source}", json.loads(text))
    file = Path(source)
    if not file.is_file():
        raise DataError(
            f"{file} is not a file. {as_option('attributes')} takes a file, or one of: {', '.join(PACKAGED_LISTS)}."
        )
    return AttributeList(str(file), _parse(read_text(file, DataError), file))


def add_attributes(file: Path, name: str, phrases: list[str]) -> None:
    """Add a class to an attribute file, creating the file if necessary.

    The file is read again on every call, because the user may be editing it at the same time.
    """
    text = read_text(file, DataError) if file.exists() else ""
    existing = _parse(text, file)  # for a table, this only checks that the file is valid
    if _is_table(file):
        text = append_table_rows(text, file, name, phrases)
    else:
        text = json.dumps(existing | {name: phrases}, indent=1, ensure_ascii=False) + "\n"
    write_output(file, text.encode())


def _is_table(file: Path) -> bool:
    return file.suffix.lower() in TABLE_SUFFIXES


def _parse(text: str, file: Path) -> AttributesByClass:
    if not text.strip():
        return {}
    entries = table_entries(text, file) if _is_table(file) else _json_entries(text, file)
    return _merge_entries(entries)


def _merge_entries(entries: Iterable[Entry]) -> AttributesByClass:
    """Collect each class's attributes in order, with whitespace tidied and without empty or repeated ones."""
    attributes: AttributesByClass = {}
    for name, phrases in entries:
        class_phrases = attributes.setdefault(name.strip(), [])
        class_phrases.extend(" ".join(phrase.split()) for phrase in phrases if phrase.strip())
    return {name: list(dict.fromkeys(phrases)) for name, phrases in attributes.items()}


def _json_entries(text: str, file: Path) -> list[Entry]:
    remedy = 'Write {"class": ["attribute", ...], ...}, or give a CSV file a name that ends in .csv.'
    try:
        # Objects are read as tuples of pairs, because a dict would keep only the last entry of a repeated class.
        entries: Any = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON: {error}. {remedy}") from None
    if not isinstance(entries, tuple):
        raise DataError(f"{file} is not a JSON object. {remedy}")
    for name, phrases in entries:
        if not isinstance(phrases, list) or not all(isinstance(phrase, str) for phrase in phrases):
            raise DataError(f"In {file}, {name} does not have a list of strings. {remedy}")
    return list(entries)


def table_entries(text: str, file: Path) -> list[Entry]:
    """Return one entry per row of a table. `file` is used only in error messages."""
    entries = []
    for row, name, cell in _read_table(text, file).pairs():
        if cell and not name:
            raise DataError(f"Line {row.line} of {file} has an attribute but no class. Name the class on every row.")
        entries.append((name, SEPARATOR_WITHIN_CELL.split(cell)))
    return entries


def append_table_rows(text: str, file: Path, name: str, phrases: Sequence[str]) -> str:
    """Return the table `text` followed by one row per attribute, using the table's own separator and columns."""
    text = text.rstrip("\n") if text.strip() else "class,attribute"
    table = _read_table(text, file)
    class_column, attribute_column = table.columns

    new_rows = io.StringIO()
    writer = csv.writer(new_rows, delimiter=table.separator, lineterminator="\n")
    for phrase in phrases:
        cells = [""] * (max(table.columns) + 1)
        cells[class_column] = escape_formula(name)
        cells[attribute_column] = escape_formula(phrase)
        writer.writerow(cells)
    return f"{text}\n{new_rows.getvalue()}"


def _read_table(text: str, file: Path) -> Table:
    """Find the class and attribute columns by their headings. Without a header, they are the first two in use."""

    def table_without_header(rows_by_separator: RowsBySeparator) -> Table:
        separator = _guess_separator(rows_by_separator)
        rows = rows_by_separator[separator]
        class_column = min((row.filled[0] for row in rows), default=0)
        return Table(str(file), separator, None, (class_column, class_column + 1), rows)

    return read_table(text, str(file), (CLASS, ATTRIBUTE_COLUMN), table_without_header)


def _guess_separator(rows_by_separator: RowsBySeparator) -> str:
    """Return the separator that splits the most rows.

    An attribute may itself contain separators. In a tie, the one that gives the shortest class names therefore wins.
    """

    def score(separator: str) -> tuple[int, int]:
        split_rows = [row for row in rows_by_separator[separator] if len(row.filled) > 1]
        total_name_length = sum(len(row.cells[row.filled[0]]) for row in split_rows)
        return len(split_rows), -total_name_length

    return max(rows_by_separator, key=score)
