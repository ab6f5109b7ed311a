"""What every reader is given: a file that may hold annotations, and the context in which it was found."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from evergrow.data.formats.photo_lookup import PhotoIndex
from evergrow.data.sources.files import Files
from evergrow.errors import DataError, one_line
from evergrow.utils.files import MAX_TEXT_BYTES, decode_text

JSON_AND_XML_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml")
MAX_JSON_OR_XML_BYTES = 200 * 10**6
"""This limit is higher than that for other text, because JSON and XML take far more bytes per label than a table."""

Result = TypeVar("Result")
ObjectHook = Callable[[dict[str, Any]], Any]


@dataclass
class Context:
    """What all the annotation files of one data source share."""

    files: Files
    photos: PhotoIndex
    columns: Sequence[str] | None = None
    """The image column and the label column, if the user named them."""
    needs_labels: bool = True
    """This is False when only the boxes are wanted, as with a detector's output."""
    _cache: dict[object, Any] = field(default_factory=dict)

    def cached(self, function: Callable[["Context", Path], Result], folder: Path) -> Result:
        """Return `function(self, folder)`, computing it only once. This serves formats with one file per photo."""
        key = (function, folder)
        if key not in self._cache:
            self._cache[key] = function(self, folder)
        return self._cache[key]


@dataclass
class Document:
    """A file that is read and parsed at most once, however many readers try it. Its properties raise DataError."""

    path: Path
    context: Context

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
