"""manifest.json: everything about a model but its weights."""

import copy
import json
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


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Backbone(Record):
    name: str
    fingerprint: Sha256


class Preprocessing(Record):
    image_size: PositiveInt
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class Task(Record):
    classes: list[str] = Field(min_length=1)
    images: list[PositiveInt]
    """For each class."""
    training: dict[str, Value]
    """The training settings that this task was learned with."""
    notes: dict[str, JsonValue]
    """What the method decided for it."""
    digest: Sha256
    """Of the weights as this task left them. It tells a model's own past from another model with the same classes."""


class Manifest(Record):
    format: int = FORMAT
    recipe: dict[str, Value]
    backbone: Backbone
    preprocessing: Preprocessing
    parameters: int
    tasks: list[Task] = Field(min_length=1)
    weights: Sha256
    """Of the weight file, which is named after it."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a class is listed twice")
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
                raise ModelError(f"{file.parent} has format {version}, and this evergrow reads {FORMAT}. Upgrade it.")
            return cls.model_validate(raw)
        except ValidationError as error:
            first = error.errors()[0]
            raise damaged(file, f"{'.'.join(map(str, first['loc'])) or 'tasks'}: {first['msg']}") from None
        except ValueError as error:
            raise damaged(file, f"it is not JSON: {error}") from None

    @property
    def classes(self) -> list[str]:
        """In the order of the logits."""
        return [name for task in self.tasks for name in task.classes]

    def continues(self, other: "Manifest") -> bool:
        """Whether this model is `other`, or grew from it."""
        return self.tasks[: len(other.tasks)] == other.tasks

    def info(self) -> dict[str, Any]:
        tasks = [
            {"classes": list(task.classes), "images": sum(task.images)}
            | copy.deepcopy(task.notes)
            | {"training": dict(task.training)}
            for task in self.tasks
        ]
        return self.model_dump(mode="json", exclude={"tasks", "weights"}) | {"classes": self.classes, "tasks": tasks}


def damaged(path: Path, cause: str) -> ModelError:
    return ModelError(f"{path} is damaged ({cause}). Restore the model from a copy.")
