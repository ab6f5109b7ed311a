"""A model as it is stored, in memory. Nothing here needs a backbone."""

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
from evergrow.storage.examples import Chunk
from evergrow.storage.manifest import Manifest
from evergrow.storage.migrations import upgraded_tensors
from evergrow.storage.records import Change, Log, damaged, digest


class LoggedTask(NamedTuple):
    """A change that learned or added by name, with the classes that the model still has, under their present names."""

    classes: list[str]
    images: int
    change: Change


@dataclass(frozen=True)
class Summary:
    """All of a model but its weights. The log is parsed only when asked for, so a long history slows no loading."""

    manifest: Manifest
    log_content: bytes

    @cached_property
    def log(self) -> Log:
        try:
            return Log.model_validate_json(self.log_content)
        except ValidationError as error:
            raise damaged("The model's log", error.errors()[0]["msg"]) from None

    @cached_property
    def tasks(self) -> list[LoggedTask]:
        names, tasks = {row.id: row.name for row in self.manifest.classes}, []
        for change in (change for change in self.log.changes if change.kind in ("learn", "add", "combine")):
            counts = zip_longest(change.classes, change.images, fillvalue=0)
            kept = {names[id_]: count for id_, count in counts if id_ in names}
            tasks.append(LoggedTask(list(kept), sum(kept.values()), change))
        return tasks

    @property
    def estimated_accuracy(self) -> float | None:
        """This is the mean over the classes that could be checked, so a large class hides no small one."""
        shares = [row.right / row.checked for row in self.manifest.classes if row.checked]
        return fmean(shares) if shares else None

    def restated(self, **fields: object) -> Self:
        """Give the same model with other fields in its manifest."""
        return replace(self, manifest=self.manifest.model_copy(update=fields))

    def info(self) -> dict[str, Any]:
        """Give what `evergrow info --json` prints."""
        tasks = [
            {"classes": list(task.classes), "images": task.images}
            | copy.deepcopy(task.change.notes)
            | {"training": dict(task.change.training)}
            for task in self.tasks
        ]
        keys = {"format", "recipe", "backbone", "preprocessing", "parameters"}
        rows = self.manifest.classes
        return self.manifest.model_dump(mode="json", include=keys) | {
            "classes": self.manifest.class_names,
            "images": {row.name: row.images for row in rows},
            "examples": sum(chunk.rows for chunk in self.manifest.examples),
            "estimated_accuracy": self.estimated_accuracy,
            "estimated_per_class": {row.name: row.accuracy for row in rows if row.name != NONE_OF_THESE},
            "tasks": tasks,
        }


@dataclass(frozen=True)
class State(Summary):
    weights: bytes
    chunks: tuple[Chunk, ...] = field(default=(), compare=False)

    def tensors(self, prefix: str) -> dict[str, NDArray[Any]]:
        """Give those whose names start so. They must not be changed."""
        return {name: tensor for name, tensor in self._tensors.items() if name.startswith(prefix)}

    def erased(self) -> Self:
        """Give the same model without the path of any photo that it may have forgotten or removed."""
        changes = self.log.changes
        last = max((at for at, change in enumerate(changes, 1) if change.kind in ("forget", "remove")), default=0)
        unsourced = [change.model_copy(update={"source": None}) for change in changes[:last]]
        log = Log(changes=unsourced + changes[last:], stamps=self.log.stamps).to_bytes()
        return replace(self.restated(log=digest(log)), log_content=log)

    @cached_property
    def _tensors(self) -> dict[str, NDArray[Any]]:
        return upgraded_tensors(safetensors.numpy.load(self.weights), self.manifest.recipe.get("head"))
