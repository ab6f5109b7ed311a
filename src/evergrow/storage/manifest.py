"""manifest.json: what a model is now. Its size does not grow with the model's history."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from evergrow.errors import ModelError
from evergrow.storage.migrations import Format1
from evergrow.storage.records import BackboneRecord, ClassRow, Preprocessing, Record, Sha256, Value, digest

FORMAT = 2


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
    migrated_log: bytes | None = Field(None, exclude=True)
    """A folder of format 1 has no log file, so the log that was made for it is here."""
    stamp: Sha256
    """This is the last of the log's stamps."""
    previous: "Manifest | None" = None
    """The folder held this before its last change, and `undo` brings it back."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        ids, names = {row.id for row in self.classes}, {row.name for row in self.classes}
        if not len(ids) == len(names) == len(self.classes) or max(ids) >= self.next_class_id:
            raise ValueError("a class's name or id is not its own")
        return self

    @classmethod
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
            manifest = cls.model_validate(Format1.model_validate(raw).migrated() if version == 1 else raw)
            if stated != _checksum(raw):
                raise damaged(file, "it has been changed since it was written")
            return manifest
        except ValidationError as error:
            first = error.errors()[0]
            raise damaged(file, f"{'.'.join(map(str, first['loc'])) or 'classes'}: {first['msg']}") from None
        except (ValueError, RecursionError) as error:
            raise damaged(file, f"it is not JSON: {error}") from None

    def to_bytes(self) -> bytes:
        raw = self.model_dump(mode="json")
        for part in filter(None, (raw, raw["previous"])):
            part["format"] = FORMAT
        return json.dumps(raw | {"checksum": _checksum(raw)}, indent=2, ensure_ascii=False).encode() + b"\n"

    @property
    def class_names(self) -> list[str]:
        return [row.name for row in self.classes]


def damaged(path: Path | str, cause: str) -> ModelError:
    return ModelError(f"{path} is damaged ({cause}). Restore the model from a copy.")


def _checksum(raw: dict[str, Any]) -> str:
    return digest(json.dumps(raw, sort_keys=True).encode())
