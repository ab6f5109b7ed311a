"""manifest.json: what a model is now. Its size does not grow with the model's history."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeInt, ValidationError, model_validator
from pydantic_core import to_json

from evergrow.errors import ModelError
from evergrow.results import NONE_OF_THESE
from evergrow.storage.migrations import upgraded_manifest
from evergrow.storage.records import (
    BackboneRecord,
    ChunkRecord,
    ClassRow,
    KeptState,
    Preprocessing,
    Record,
    Sha256,
    Value,
    damaged,
    digest,
)

FORMAT = 3
MOST_UNDO_STEPS = 20


class NewerFormatError(ModelError):
    """A model is whole, and was written by a later evergrow."""


class Manifest(Record):
    format: int = FORMAT
    """This is the format that it was read from. It is always written in the present one."""
    recipe: dict[str, Value]
    backbone: BackboneRecord
    preprocessing: Preprocessing
    parameters: int
    classes: list[ClassRow] = Field(min_length=1)
    next_class_id: NonNegativeInt
    weights: Sha256
    log: Sha256
    """These two are hashes of files, which are named after them."""
    examples: list[ChunkRecord] = Field(default_factory=list)
    unwritten: dict[Sha256, bytes] = Field(default_factory=dict, exclude=True)
    """A migration has made these files, which are given by hash. The next commit writes them."""
    stamp: Sha256
    """This is the last of the log's stamps."""
    earlier: list[KeptState] = Field(default_factory=list, max_length=MOST_UNDO_STEPS)
    """The folder held these before its last changes, the latest first, and `undo` brings them back."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        ids, names = {row.id for row in self.classes}, {row.name for row in self.classes}
        if not len(ids) == len(names) == len(self.classes) or max(ids) >= self.next_class_id:
            raise ValueError("a class's name or id is not its own")
        return self

    @classmethod
    @lru_cache(maxsize=4)  # one commit looks at the manifest several times, and it may have 10,000 classes
    def parse(cls, content: bytes, file: Path) -> Self:
        """Read any format so far. Raises ModelError."""
        try:
            raw = json.loads(content)
            version = raw.get("format") if isinstance(raw, dict) else None
            if not isinstance(version, int) or version < 1:
                raise ModelError(f"{file} is not an evergrow manifest. Name a model's folder.")
            if version > FORMAT:
                raise NewerFormatError(
                    f"{file.parent} has format {version}, and this evergrow reads {FORMAT}. Upgrade it."
                )
            stated = raw.pop("checksum", None)
            fields, previous = upgraded_manifest(raw)
            manifest = cls.model_validate(fields)
            if stated != _checksum(raw):
                raise damaged(file, "it has been changed since it was written")
            return manifest._after(cls.model_validate(previous)) if previous else manifest
        except ValidationError as error:
            first = error.errors()[0]
            raise damaged(file, f"{'.'.join(map(str, first['loc'])) or 'classes'}: {first['msg']}") from None
        except (ValueError, RecursionError) as error:
            raise damaged(file, f"it is not JSON: {error}") from None

    def _after(self, previous: "Manifest") -> Self:
        kept, content = previous.kept()
        files = self.unwritten | previous.unwritten | {kept.manifest: content}
        return self.model_copy(update={"earlier": [kept], "unwritten": files})

    def kept(self) -> tuple[KeptState, bytes]:
        """Give this as an earlier state of a later manifest, and the content of its file."""
        content = self.model_copy(update={"earlier": []}).to_bytes()
        return KeptState(manifest=digest(content), weights=self.weights, log=self.log), content

    @property
    def chunks(self) -> set[str]:
        return {chunk.whole for chunk in self.examples}

    def to_bytes(self) -> bytes:
        raw = self.model_dump(mode="json") | {"format": FORMAT}
        return to_json(raw | {"checksum": _checksum(raw)}, indent=2) + b"\n"

    @property
    def class_names(self) -> list[str]:
        return [row.name for row in self.classes if row.name != NONE_OF_THESE]


def _checksum(raw: dict[str, Any]) -> str:
    return digest(json.dumps(raw, sort_keys=True).encode())
