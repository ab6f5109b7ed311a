"""manifest.json: everything about a model but its weights."""

import copy
import hashlib
import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from evergrow.errors import ModelError

FORMAT = 1

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Value = bool | int | float | str | None


class NewerFormatError(ModelError):
    """A model is whole, and was written by a later evergrow."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Backbone(Record):
    name: str
    fingerprint: Sha256


class Preprocessing(Record):
    image_size: int = Field(ge=1, le=1024)
    short_side: int = Field(ge=1, le=2048)
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class Task(Record):
    classes: list[str]
    """Those that it had images of, less any that were removed. An earlier task may have some of them too."""
    images: list[PositiveInt]
    """For each class."""
    training: dict[str, Value]
    """The training settings that this task was learned with."""
    notes: dict[str, JsonValue]
    """What the method decided for it."""

    def without(self, removed: Collection[str]) -> Self:
        kept = {name: count for name, count in zip(self.classes, self.images, strict=True) if name not in removed}
        return self.model_copy(update={"classes": list(kept), "images": list(kept.values())})


def classes_of(tasks: Iterable[Task]) -> list[str]:
    """In the order of the logits."""
    return list(dict.fromkeys(name for task in tasks for name in task.classes))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(raw: dict[str, Any]) -> str:
    return digest(json.dumps(raw, sort_keys=True).encode())


class Manifest(Record):
    format: int = FORMAT
    recipe: dict[str, Value]
    backbone: Backbone
    preprocessing: Preprocessing
    parameters: int
    tasks: list[Task] = Field(min_length=1)
    weights: Sha256
    """Of the weight file, which is named after it."""
    history: list[Sha256] = Field(min_length=1)
    """A stamp for each state that the model has been in. It tells its own past from another model."""
    previous: "Manifest | None" = None
    """What the folder held before its last change, for `undo`."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if not self.classes or any(len(set(task.classes)) < len(task.classes) for task in self.tasks):
            raise ValueError("a class is listed twice, or none is")
        if any(len(task.images) != len(task.classes) for task in self.tasks):
            raise ValueError("a task's image counts do not match its classes")
        return self

    @classmethod
    def parse(cls, content: bytes, file: Path) -> Self:
        try:
            raw = json.loads(content)
            version = raw.get("format") if isinstance(raw, dict) else None
            if not isinstance(version, int) or version < 1:
                raise ModelError(f"{file} is not an evergrow manifest. Name a model's folder.")
            if version > FORMAT:
                raise NewerFormatError(
                    f"{file.parent} has format {version}, and this evergrow reads {FORMAT}. Upgrade it."
                )
            stated, manifest = raw.pop("checksum", None), cls.model_validate(raw)
            if stated != _checksum(raw):
                raise damaged(file, "it has been changed since it was written")
            return manifest
        except ValidationError as error:
            first = error.errors()[0]
            raise damaged(file, f"{'.'.join(map(str, first['loc'])) or 'tasks'}: {first['msg']}") from None
        except (ValueError, RecursionError) as error:
            raise damaged(file, f"it is not JSON: {error}") from None

    def to_bytes(self) -> bytes:
        raw = self.model_dump(mode="json")
        return json.dumps(raw | {"checksum": _checksum(raw)}, indent=2, ensure_ascii=False).encode() + b"\n"

    @property
    def classes(self) -> list[str]:
        return classes_of(self.tasks)

    def continues(self, other: "Manifest") -> bool:
        """Whether this model is `other`, or grew from it."""
        return self.history[: len(other.history)] == other.history

    def info(self) -> dict[str, Any]:
        tasks = [
            {"classes": list(task.classes), "images": sum(task.images)}
            | copy.deepcopy(task.notes)
            | {"training": dict(task.training)}
            for task in self.tasks
        ]
        facts = self.model_dump(mode="json", exclude={"tasks", "weights", "history", "previous"})
        return facts | {"classes": self.classes, "tasks": tasks}


def damaged(path: Path, cause: str) -> ModelError:
    return ModelError(f"{path} is damaged ({cause}). Restore the model from a copy.")
