"""Earlier formats, read into the present one. A folder is rewritten only by its next change."""

from collections import Counter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, PositiveInt, model_validator

from evergrow.storage.records import Change, ClassRow, Log, Preprocessing, Record, Sha256, Value, digest


def upgraded_manifest(raw: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Give the fields of a present manifest, and those of any earlier state that the old one held within itself."""
    if raw["format"] == 1:
        old = _Format1.model_validate(raw)
        return old.upgraded(), old.previous.upgraded() if old.previous else None
    return {key: value for key, value in raw.items() if key != "feature_width"}, None


def upgraded_tensors(tensors: dict[str, NDArray[Any]], head: Value) -> dict[str, NDArray[Any]]:
    """Undo can bring an earlier format's weight file back under a present manifest, so this goes by what it holds."""
    if head in ("ridge", "language") and "head.freedom" in tensors:
        tensors["head.degrees_of_freedom"] = tensors.pop("head.freedom")
    if head in ("ridge", "language") and "head.means" in tensors and "head.limit_shift" not in tensors:
        tensors |= {"head.limit_shift": np.zeros(1, np.float32), "head.sharpness": np.ones(1, np.float32)}
        tensors["head.part_means"] = tensors["head.means"][:0]
        tensors |= dict.fromkeys(["head.part_classes", "head.part_counts"], np.empty(0, np.int64))
    if head == "language":
        tensors.setdefault("head.images_a_direction", np.full(1, 1 / 12, np.float32))
    if head == "aligned":
        tensors.pop("head.counts", None)
    return tensors


class _Backbone(Record):
    name: str
    fingerprint: Sha256


class _Task(Record):
    classes: list[str]
    images: list[PositiveInt]
    training: dict[str, Value]
    notes: dict[str, JsonValue]

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if not len(set(self.classes)) == len(self.classes) == len(self.images):
            raise ValueError("a task lists a class twice, or its image counts do not match its classes")
        return self


class _Format1(Record):
    """It had no class table and no log: a class was a name in the manifest's list of tasks."""

    format: int
    recipe: dict[str, Value]
    backbone: _Backbone
    preprocessing: Preprocessing
    parameters: int
    tasks: list[_Task] = Field(min_length=1)
    weights: Sha256
    history: list[Sha256] = Field(min_length=1)
    previous: "_Format1 | None" = None

    def upgraded(self) -> dict[str, Any]:
        images = Counter[str]()
        for task in self.tasks:
            images.update(dict(zip(task.classes, task.images, strict=True)))
        ids = {name: number for number, name in enumerate(images)}
        changes = [
            Change(kind="learn", **dict(task) | {"classes": list(map(ids.get, task.classes))}) for task in self.tasks
        ]
        log = Log(changes=changes, stamps=self.history).to_bytes()
        return {
            "format": self.format,
            "recipe": self.recipe,
            "backbone": dict(self.backbone) | {"fingerprint_of": "file"},
            "preprocessing": dict(self.preprocessing) | {"resample": self.recipe.get("resample", "bicubic")},
            "parameters": self.parameters,
            "classes": [ClassRow(id=ids[name], name=name, images=images[name]) for name in ids],
            "next_class_id": len(ids),
            "weights": self.weights,
            "log": digest(log),
            "unwritten": {digest(log): log},
            "stamp": self.history[-1],
        }
