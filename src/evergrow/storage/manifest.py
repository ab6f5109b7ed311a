"""manifest.json: what a model is now. Its size does not grow with the model's history."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError, model_validator
from pydantic_core import to_json

from evergrow.errors import ModelError
from evergrow.storage.migrations import Format1
from evergrow.storage.records import BackboneRecord, ClassRow, KeptState, Preprocessing, Record, Sha256, Value, digest

FORMAT = 2
MOST_UNDO_STEPS = 20


class NewerFormatError(ModelError):
    """A model is whole, and was written by a later evergrow."""


class Manifest(Record):
    format: int = FORMAT
    """This is the format that it was read from. It is always written in the present one."""
    recipe: dict[str, Value]
    backbone: BackboneRecord
    preprocessing: Preprocessing
    feature_width: PositiveInt | None
    """Format 1 did not state it."""
    parameters: int
    classes: list[ClassRow] = Field(min_length=1)
    next_class_id: NonNegativeInt
    weights: Sha256
    log: Sha256
    """These two are hashes of files, which are named after them."""
    migrated: dict[Sha256, bytes] = Field(default_factory=dict, exclude=True)
    """A folder of format 1 has no files for its log or its earlier state. Those made for it are here, by hash."""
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
            manifest = cls._from_format_1(Format1.model_validate(raw)) if version == 1 else cls.model_validate(raw)
            if stated != _checksum(raw):
                raise damaged(file, "it has been changed since it was written")
            return manifest
        except ValidationError as error:
            first = error.errors()[0]
            raise damaged(file, f"{'.'.join(map(str, first['loc'])) or 'classes'}: {first['msg']}") from None
        except (ValueError, RecursionError) as error:
            raise damaged(file, f"it is not JSON: {error}") from None

    @classmethod
    def _from_format_1(cls, old: Format1) -> Self:
        manifest = cls.model_validate(old.migrated())
        if not old.previous:
            return manifest
        previous = cls.model_validate(old.previous.migrated())
        kept, content = previous.kept()
        files = manifest.migrated | previous.migrated | {kept.manifest: content}
        return manifest.model_copy(update={"earlier": [kept], "migrated": files})

    def kept(self) -> tuple[KeptState, bytes]:
        """Give this as an earlier state of a later manifest, and the content of its file."""
        content = self.model_copy(update={"earlier": []}).to_bytes()
        return KeptState(manifest=digest(content), weights=self.weights, log=self.log), content

    def to_bytes(self) -> bytes:
        raw = self.model_dump(mode="json") | {"format": FORMAT}
        return to_json(raw | {"checksum": _checksum(raw)}, indent=2) + b"\n"

    @property
    def class_names(self) -> list[str]:
        return [row.name for row in self.classes]


def damaged(path: Path | str, cause: str) -> ModelError:
    return ModelError(f"{path} is damaged ({cause}). Restore the model from a copy.")


def _checksum(raw: dict[str, Any]) -> str:
    return digest(json.dumps(raw, sort_keys=True).encode())
