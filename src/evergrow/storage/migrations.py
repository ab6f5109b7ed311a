"""Reading manifests and weights of every format so far.

An earlier format is upgraded in memory as it is read. The folder itself is rewritten only by its next change.

- Format 1 had no log and no class table. Its manifest listed the tasks, and contained one earlier manifest for undo.
- Format 2 differs from format 3 in that it has no examples, and has the key `feature_width`, which is no longer needed.
- Format 3 differs from format 4 in that it has no capture times, photo prior, accuracies by occasion or locators.
"""

import json
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, PositiveInt, ValidationError, model_validator

from evergrow.errors import ModelError
from evergrow.storage.schema import (
    FORMAT,
    Change,
    ClassRow,
    Log,
    Manifest,
    Preprocessing,
    Record,
    SettingValue,
    Sha256,
    checksum,
    damage_error,
    digest,
)


class NewerFormatError(ModelError):
    """A model is not damaged, but was written by a later version of evergrow."""


@lru_cache(maxsize=4)  # one commit reads the manifest several times, and it may have 10,000 classes
def parse_manifest(content: bytes, file: Path) -> Manifest:
    """Parse and verify a manifest of any format. `file` is used only in error messages.

    Raises:
        ModelError: The content is not a manifest, is damaged, or has a later format.
    """
    try:
        return _verify_and_upgrade(json.loads(content), file)
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"])) or "classes"  # only the check of the classes has no location
        raise damage_error(file, f"{location}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise damage_error(file, f"it is not JSON: {error}") from None


def upgrade_tensors(tensors: dict[str, NDArray[Any]], head: SettingValue) -> dict[str, NDArray[Any]]:
    """Return the tensors of a weight file as the head with this name expects them today.

    Undo can bring back an old weight file under a manifest of the current format. So this function goes by which
    tensors there are, and not by the format's number.
    """
    tensors = dict(tensors)
    if head in ("ridge", "language"):
        if "head.freedom" in tensors:
            tensors["head.degrees_of_freedom"] = tensors.pop("head.freedom")
        if "head.means" in tensors and "head.limit_shift" not in tensors:
            # The file is from before calibration and subclusters. These values switch both off.
            tensors["head.limit_shift"] = np.zeros(1, np.float32)
            tensors["head.sharpness"] = np.ones(1, np.float32)
            tensors["head.part_means"] = tensors["head.means"][:0]
            tensors["head.part_classes"] = np.empty(0, np.int64)
            tensors["head.part_counts"] = np.empty(0, np.int64)
        if "head.means" in tensors:
            tensors.setdefault("head.calibrated_on_examples", np.zeros(1, np.bool_))
            tensors.setdefault("head.photos_per_sample", np.ones(1, np.float32))
            for name in ("centre", "directions", "variances", "probes"):
                tensors.setdefault(f"head.prior_{name}", np.empty(0, np.float16))
    if head == "language":
        # The shrinkage was fixed at this value before it was stored.
        tensors.setdefault("head.images_a_direction", np.full(1, 1 / 12, np.float32))
    if head == "aligned":
        tensors.pop("head.counts", None)
    return tensors


def _verify_and_upgrade(fields: Any, file: Path) -> Manifest:
    version = fields.get("format") if isinstance(fields, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ModelError(f"{file} is not an evergrow manifest. Name a model's folder.")
    if version > FORMAT:
        raise NewerFormatError(
            f"{file.parent} has format {version}, but this evergrow reads formats up to {FORMAT}. Upgrade evergrow."
        )

    stored_checksum = fields.pop("checksum", None)
    if version == 1:
        manifest = _Format1Manifest.model_validate(fields).upgrade()
    else:
        manifest = Manifest.model_validate({key: value for key, value in fields.items() if key != "feature_width"})
    # The checksum is compared last, because a validation error says more about what is wrong.
    if stored_checksum != checksum(fields):
        raise damage_error(file, "it has been changed since it was written")
    return manifest


class _Format1Backbone(Record):
    name: str
    fingerprint: Sha256


class _Format1Task(Record):
    classes: list[str]
    images: list[PositiveInt]
    training: dict[str, SettingValue]
    notes: dict[str, JsonValue]

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if not len(set(self.classes)) == len(self.classes) == len(self.images):
            raise ValueError("a task lists a class twice, or its image counts do not match its classes")
        return self


class _Format1Manifest(Record):
    format: int
    recipe: dict[str, SettingValue]
    backbone: _Format1Backbone
    preprocessing: Preprocessing
    parameters: int
    tasks: list[_Format1Task] = Field(min_length=1)
    weights: Sha256
    history: list[Sha256] = Field(min_length=1)
    previous: "_Format1Manifest | None" = None

    def upgrade(self) -> Manifest:
        """Return the equivalent current manifest. The files that format 1 lacked are in its `unwritten`."""
        manifest = self._upgrade_without_previous()
        if not self.previous:
            return manifest
        previous = self.previous._upgrade_without_previous()
        entry, content = previous.to_undo_entry(successor=manifest)
        unwritten = {**manifest.unwritten, **previous.unwritten, entry.manifest: content}
        return manifest.model_copy(update={"earlier": [entry], "unwritten": unwritten})

    def _upgrade_without_previous(self) -> Manifest:
        image_counts = Counter[str]()
        for task in self.tasks:
            image_counts.update(dict(zip(task.classes, task.images, strict=True)))
        ids = {name: class_id for class_id, name in enumerate(image_counts)}

        changes = []
        for task in self.tasks:
            class_ids = [ids[name] for name in task.classes]
            changes.append(
                Change(kind="learn", classes=class_ids, images=task.images, training=task.training, notes=task.notes)
            )
        log = Log(changes=changes, stamps=self.history).to_bytes()

        fields = {
            "format": self.format,
            "recipe": self.recipe,
            "backbone": dict(self.backbone, fingerprint_of="file"),
            "preprocessing": dict(self.preprocessing, resample=self.recipe.get("resample", "bicubic")),
            "parameters": self.parameters,
            "classes": [ClassRow(id=ids[name], name=name, images=image_counts[name]) for name in ids],
            "next_class_id": len(ids),
            "weights": self.weights,
            "log": digest(log),
            "unwritten": {digest(log): log},
            "stamp": self.history[-1],
        }
        return Manifest.model_validate(fields)
