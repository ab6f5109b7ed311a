"""One state of a model in memory: the content of its files, as an immutable value. Nothing here needs a backbone."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from statistics import fmean
from typing import Any, NamedTuple, Self

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ValidationError

from evergrow.results import NONE_OF_THESE
from evergrow.storage.example_chunks import Chunk
from evergrow.storage.migrations import upgrade_tensors
from evergrow.storage.scenes import Scene
from evergrow.storage.schema import HEAD_VERSION, Change, Log, Manifest, damage_error, digest


class LoggedTask(NamedTuple):
    """A change that brought classes or photos into the model.

    Attributes:
        classes: The current names of those of its classes that the model still has.
        images: The number of photos that it brought to those classes.
        change: Its entry in the log.
    """

    classes: list[str]
    images: int
    change: Change


@dataclass(frozen=True)
class Summary:
    """A model's manifest and log. That is enough to describe the model, but not to predict with it."""

    manifest: Manifest
    log_content: bytes

    @cached_property
    def log(self) -> Log:
        """The log is parsed on first use, so a long history does not slow down loading."""
        try:
            return Log.model_validate_json(self.log_content)
        except ValidationError as error:
            raise damage_error("The model's log", error.errors()[0]["msg"]) from None

    @cached_property
    def names_by_id(self) -> dict[int, str]:
        return {row.id: row.name for row in self.manifest.classes}

    @cached_property
    def tasks(self) -> list[LoggedTask]:
        tasks = []
        for change in self.log.changes:
            if change.kind not in ("learn", "add", "combine"):
                continue
            image_counts = {}
            # Adding classes by name logs no image counts.
            for class_id, count in zip_longest(change.classes, change.images, fillvalue=0):
                if class_id in self.names_by_id:
                    image_counts[self.names_by_id[class_id]] = count
            tasks.append(LoggedTask(list(image_counts), sum(image_counts.values()), change))
        return tasks

    @property
    def estimated_accuracy(self) -> float | None:
        """The cautious estimate. It is a mean over classes, so that a large class cannot hide a small one."""
        accuracies = [row.cautious(row.right / row.checked) for row in self.manifest.classes if row.checked]
        return fmean(accuracies) if accuracies else None

    @property
    def estimated_accuracy_on_similar(self) -> float | None:
        """The leave-one-out accuracy, as a mean over classes."""
        accuracies = [row.right / row.checked for row in self.manifest.classes if row.checked]
        return fmean(accuracies) if accuracies else None

    @property
    def has_outdated_head(self) -> bool:
        """Whether the model has examples, and was calibrated on them by an earlier version of evergrow."""
        return bool(self.manifest.examples) and self.manifest.head_version < HEAD_VERSION

    def with_manifest(self, **fields: object) -> Self:
        """Return a copy in which these fields of the manifest are replaced."""
        return replace(self, manifest=self.manifest.model_copy(update=fields))

    def info(self) -> dict[str, Any]:
        """Return what `evergrow info --json` prints."""
        manifest = self.manifest
        copied_keys = {"format", "recipe", "backbone", "preprocessing", "parameters"}
        locator = self.locator_info()
        return {
            **manifest.model_dump(mode="json", include=copied_keys),
            "classes": manifest.class_names,
            "images": {row.name: row.images for row in manifest.classes},
            "examples": sum(chunk.rows for chunk in manifest.examples),
            "estimated_accuracy": self.estimated_accuracy,
            "estimated_accuracy_on_similar": self.estimated_accuracy_on_similar,
            "estimated_per_class": {row.name: row.accuracy for row in manifest.classes if row.name != NONE_OF_THESE},
            "tasks": [_task_info(task) for task in self.tasks],
            **({"locator": locator} if locator else {}),
        }

    def locator_info(self) -> dict[str, Any] | None:
        locators = self.manifest.locators
        if not locators:
            return None
        return {
            "backbone": locators.backbone.model_dump(mode="json"),
            "photos_with_boxes": locators.boxed_photos,
            "normal_photos": len(locators.normal),
            "normal_classes": [row.name for row in self.manifest.classes if row.is_normal],
        }


@dataclass(frozen=True)
class State(Summary):
    """A whole model.

    Attributes:
        weights: The content of the weight file, in safetensors format.
        chunks: The table of examples. Comparing two states skips it, because the manifest has its hashes.
        scenes: Those of `Manifest.scenes`, in the same order.
    """

    weights: bytes
    chunks: tuple[Chunk, ...] = field(default=(), compare=False)
    scenes: tuple[Scene, ...] = field(default=(), compare=False)

    def tensors(self, prefix: str) -> dict[str, NDArray[Any]]:
        """Return the tensors whose names start with a prefix. They are shared, so the caller must not modify them."""
        return {name: tensor for name, tensor in self._tensors.items() if name.startswith(prefix)}

    def without_forgotten_paths(self) -> Self:
        """Return a copy whose log has no path that might lead to a forgotten or removed photo.

        The log does not say which photos came from which source, so every source up to the last removal is dropped.
        """
        changes = list(self.log.changes)
        removals = [index for index, change in enumerate(changes) if change.kind in ("forget", "remove")]
        if removals:
            for index in range(removals[-1] + 1):
                changes[index] = changes[index].model_copy(update={"source": None})
        log = Log(changes=changes, stamps=self.log.stamps).to_bytes()
        return replace(self.with_manifest(log=digest(log)), log_content=log)

    @cached_property
    def _tensors(self) -> dict[str, NDArray[Any]]:
        return upgrade_tensors(safetensors.numpy.load(self.weights), self.manifest.recipe.get("head"))


def _task_info(task: LoggedTask) -> dict[str, Any]:
    """Describe a task for `info`. Everything is copied, so that the caller cannot modify the log."""
    return {
        "classes": list(task.classes),
        "images": task.images,
        **copy.deepcopy(task.change.notes),
        "training": dict(task.change.training),
    }
