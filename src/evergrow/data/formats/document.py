"""What every reader is given: a file that may hold annotations, and the context in which it was found."""

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from evergrow.data.formats.photo_lookup import PhotoIndex
from evergrow.data.sources.files import Files
from evergrow.errors import DataError, one_line
from evergrow.utils.files import MAX_TEXT_BYTES, decode_text

JSON_AND_XML_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml")
MAX_JSON_OR_XML_BYTES = 200 * 10**6
"""This limit is higher than that for other text, because JSON and XML take far more bytes per label than a table."""

EMPTY_VALUES: tuple[object, ...] = (None, "", 0, "0", "0.0", "False", "false", [], {})
"""A field with one of these values says nothing."""

Result = TypeVar("Result")
ObjectHook = Callable[[dict[str, Any]], Any]


class UnknownLayoutError(DataError):
    """No reader recognises a file."""


class NoLabelsError(DataError):
    """A table lists photos, but none of its other columns could be their labels."""


@dataclass(frozen=True)
class Choices:
    """What the user has said about how to read the data.

    Attributes:
        columns: The image column and the label column.
        layout: The name of the layout. Naming one also turns off the checks for doubtful boxes and labels.
        purpose: What the data is for, which chooses among the splits in a file. With None, all splits are used.
    """

    columns: Sequence[str] | None = None
    layout: str | None = None
    purpose: Literal["train", "test"] | None = None


NO_CHOICES = Choices()


@dataclass
class Context:
    """What all the annotation files of one data source share."""

    files: Files
    photos: PhotoIndex
    choices: Choices = NO_CHOICES
    needs_labels: bool = True
    """This is False when only the boxes are wanted, as with a detector's output."""
    class_names_file: Path | None = None
    """The file that names YOLO's classes, if the user passed it."""
    _cache: dict[object, Any] = field(default_factory=dict)

    def cached(self, function: Callable[["Context", Path], Result], folder: Path) -> Result:
        """Return `function(self, folder)`, computing it only once. This serves formats with one file per photo."""
        key = (function, folder)
        if key not in self._cache:
            self._cache[key] = function(self, folder)
        return self._cache[key]


@dataclass
class Document:
    """A file that is read and parsed at most once, however many readers try it. Its properties raise DataError.

    Attributes:
        unread_fields: The fields that have a value, but that the reader neither uses nor knows to be harmless.
        companions: The other files that the reader has used, such as a list of class names.
    """

    path: Path
    context: Context
    unread_fields: set[str] = field(default_factory=set)
    companions: set[Path] = field(default_factory=set)

    def note_unread(self, fields: Mapping[str, Any], used: Collection[str], harmless: Collection[str] = ()) -> None:
        """Record those of an item's fields that have a value, and are neither `used` nor `harmless`."""
        for name, value in fields.items():
            if name not in used and name not in harmless and value not in EMPTY_VALUES:
                self.unread_fields.add(name)

    def own_photo(self, stated_name: str | None) -> str:
        """Return the reference to the photo of a file that belongs to one photo.

        The name that the file states is often out of date, so it is only used if no photo is named like the file.
        """
        photos = self.context.photos
        stem = self.path.stem
        if not photos.has_stem(stem):
            return (stated_name or "").strip() or stem
        if len(photos.matching(stem)) > 1:
            # Among namesakes, `annotations/cat/1.xml` belongs to `images/cat/1.jpg`.
            best, *others = photos.matching(str(self.path.absolute().with_suffix("")))
            if not others:
                return os.path.relpath(best, self.path.parent)
        return stem

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @cached_property
    def content(self) -> bytes:
        max_bytes = MAX_JSON_OR_XML_BYTES if self.suffix in JSON_AND_XML_SUFFIXES else MAX_TEXT_BYTES
        return self.context.files.read(self.path, max_bytes)

    @cached_property
    def text(self) -> str:
        return decode_text(self.content, self.path, DataError)

    @cached_property
    def lines(self) -> list[tuple[int, str]]:
        """The line number and stripped text of each line that is not empty."""
        return [(number, line.strip()) for number, line in enumerate(self.text.split("\n"), 1) if line.strip()]

    @cached_property
    def json(self) -> Any:
        """The parsed JSON. For a JSON Lines file, this is a list with one item per line."""
        if self.suffix == ".json":
            return self.parse_json()
        return [self._load_json(line, lines_before=number - 1) for number, line in self.lines]

    @cached_property
    def xml(self) -> Element:
        """The root element of the parsed XML."""
        try:
            return ElementTree.fromstring(self.content)
        except DefusedXmlException:
            raise DataError(f"{self.path} declares XML entities, which are not read. Export it without them.") from None
        except (ParseError, LookupError, ValueError) as error:
            raise DataError(f"{self.path} cannot be read as XML: {one_line(error, 100)}. Export it again.") from None

    def parse_json(self, object_hook: ObjectHook | None = None) -> Any:
        """Parse the file without caching the result. `object_hook` is passed to `json.loads`."""
        return self._load_json(self.text, lines_before=0, object_hook=object_hook)

    def _load_json(self, text: str, lines_before: int, object_hook: ObjectHook | None = None) -> Any:
        try:
            return json.loads(text, object_hook=object_hook)
        except json.JSONDecodeError as error:
            cause = f"{error.msg} in line {lines_before + error.lineno}"
        except (RecursionError, ValueError) as error:
            cause = one_line(error, 100)
        raise DataError(f"{self.path} cannot be read as JSON: {cause}. Export it again.")
