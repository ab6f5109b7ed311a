"""A file that may hold labels. The readers that look at it share its text and its parsed forms."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from evergrow.data.formats.photos import Photos
from evergrow.data.sources.files import Files
from evergrow.errors import DataError, one_line
from evergrow.utils.files import MOST_TEXT_BYTES, text_of

MOST_TOOL_BYTES = 200 * 10**6
"""JSON and XML take far more bytes for a label than a table does."""

Result = TypeVar("Result")
ObjectHook = Callable[[dict[str, Any]], Any]


@dataclass
class Context:
    """What all files of one source share."""

    files: Files
    photos: Photos
    columns: Sequence[str] | None = None
    needs_labels: bool = True
    """A detector's boxes need none."""
    _memory: dict[object, Any] = field(default_factory=dict)

    def once(self, find: Callable[["Context", Path], Result], folder: Path) -> Result:
        if (find, folder) not in self._memory:
            self._memory[find, folder] = find(self, folder)
        return self._memory[find, folder]


@dataclass
class Document:
    path: Path
    context: Context

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @cached_property
    def content(self) -> bytes:
        most = MOST_TOOL_BYTES if self.suffix in (".json", ".jsonl", ".ndjson", ".xml") else MOST_TEXT_BYTES
        return self.context.files.read(self.path, most)

    @cached_property
    def text(self) -> str:
        return text_of(self.content, self.path, DataError)

    @cached_property
    def lines(self) -> list[tuple[int, str]]:
        """Give those that are not empty, with their numbers."""
        return [(number, line.strip()) for number, line in enumerate(self.text.split("\n"), 1) if line.strip()]

    @cached_property
    def json(self) -> Any:
        """JSON lines are a list."""
        if self.suffix == ".json":
            return self.parse_json()
        return [self._parsed(line, number - 1) for number, line in self.lines]

    def parse_json(self, object_hook: ObjectHook | None = None) -> Any:
        """Parse the file anew, as `json.loads` does."""
        return self._parsed(self.text, 0, object_hook)

    @cached_property
    def xml(self) -> Element:
        try:
            return ElementTree.fromstring(self.content)
        except DefusedXmlException:
            raise DataError(f"{self.path} declares XML entities, which are not read. Export it without.") from None
        except (ParseError, LookupError, ValueError) as error:
            raise DataError(f"{self.path} cannot be read as XML: {one_line(error, 100)}. Export it again.") from None

    def _parsed(self, text: str, lines_before: int, object_hook: ObjectHook | None = None) -> Any:
        try:
            return json.loads(text, object_hook=object_hook)
        except json.JSONDecodeError as error:
            cause = f"{error.msg} in line {lines_before + error.lineno}"
        except (RecursionError, ValueError) as error:
            cause = one_line(error, 100)
        raise DataError(f"{self.path} cannot be read as JSON: {cause}. Export it again.")
