"""Files of visual attributes: for each class, a few short phrases that tell it apart in a photo."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from evergrow.encoders.names import spelling
from evergrow.errors import DataError, option, some
from evergrow.research.language import attribute_csv
from evergrow.utils.files import path_from, read_text, real_path, write_output
from evergrow.utils.spreadsheets import TABLE_SUFFIXES

PACKAGED = ("cifar100", "cub200", "imagenet-r")

Phrases = dict[str, list[str]]
"""This gives each class its attributes."""


@dataclass(frozen=True)
class Attributes:
    source: str
    phrases: Phrases

    def of(self, classes: Sequence[str]) -> Phrases:
        found = {name: self.find(name, classes) for name in classes}
        if lacking := [name for name in classes if not found[name]]:
            raise DataError(
                f"{self.source} has no attributes for {some(lacking)}. "
                "Add them to your file, or have them written with `evergrow describe DATA --out FILE`."
            )
        return found

    def find(self, name: str, classes: Collection[str] = ()) -> list[str]:
        """Find a class's attributes under its exact name and other spellings of it.

        Another number, or another of `classes`, is another class.
        """
        alike = self._spellings.get(spelling(name), [])
        if self.phrases.get(name):
            digits = re.findall(r"\d+", name)
            same = [
                other
                for other in alike
                if re.findall(r"\d+", other) == digits and (other == name or other not in classes)
            ]
            return list(dict.fromkeys(phrase for other in same for phrase in self.phrases[other]))
        if len(alike) > 1:
            raise DataError(f"{self.source} has {some(alike)}, and each could be {name}. Spell that class exactly.")
        return self.phrases[alike[0]] if alike else []

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in filter(self.phrases.get, self.phrases):
            spellings.setdefault(spelling(name), []).append(name)
        return spellings


def canonical_source(source: str) -> str:
    """Give a packaged list's name, or a path that means the same file from any working directory."""
    return source.lower() if source.lower() in PACKAGED else str(real_path(path_from("attributes", source)))


def read_attributes(source: str) -> Attributes:
    if source in PACKAGED:
        text = files(__package__).joinpath(f"model_labelled/{source}.json").read_text("utf-8")
        return Attributes(f"The packaged list {source}", json.loads(text))
    file = Path(source)
    if not file.is_file():
        raise DataError(f"{file} is not a file. Give {option('attributes')} a file, or one of: {', '.join(PACKAGED)}.")
    return Attributes(str(file), _parsed(read_text(file, DataError), file))


def add_attributes(file: Path, name: str, phrases: list[str]) -> None:
    """Add a class to what the file holds at this moment, since its owner may be editing it."""
    text = read_text(file, DataError) if file.exists() else ""
    held = _parsed(text, file)
    if _is_json(file):
        text = json.dumps(held | {name: phrases}, indent=1, ensure_ascii=False) + "\n"
    else:
        text = attribute_csv.extended(text, file, name, phrases)
    write_output(file, text.encode())


def _parsed(text: str, file: Path) -> Phrases:
    if not text.strip():
        return {}
    return _gathered(_json_pairs(text, file) if _is_json(file) else attribute_csv.read(text, file))


def _is_json(file: Path) -> bool:
    return file.suffix.lower() not in TABLE_SUFFIXES


def _json_pairs(text: str, file: Path) -> list[tuple[str, list[str]]]:
    form = 'Write {"class": ["attribute", ...], ...}, or name a CSV file .csv.'
    try:
        pairs: Any = json.loads(text, object_pairs_hook=tuple)  # a dict would drop a class's first entry of two
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON: {error}. {form}") from None
    if not isinstance(pairs, tuple):
        raise DataError(f"{file} is not a JSON object. {form}")
    for name, phrases in pairs:
        if not isinstance(phrases, list) or not all(isinstance(phrase, str) for phrase in phrases):
            raise DataError(f"In {file}, {name} does not have a list of texts. {form}")
    return list(pairs)


def _gathered(pairs: Iterable[tuple[str, list[str]]]) -> Phrases:
    gathered: dict[str, dict[str, None]] = {}
    for name, phrases in pairs:
        tidy = (" ".join(phrase.split()) for phrase in phrases)
        gathered.setdefault(name.strip(), {}).update(dict.fromkeys(filter(None, tidy)))
    return {name: list(phrases) for name, phrases in gathered.items()}
