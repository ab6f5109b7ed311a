"""A model at one moment: its backbone, what it has learned, and the record of its tasks.

It never changes. Learning gives a new one, so a task that fails leaves the old one whole.
"""

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from torch import Tensor

from evergrow.backbone.pretrained import load_pretrained
from evergrow.data.batches import Batch, Images
from evergrow.data.labelled import LabelledImages
from evergrow.errors import BackboneError, DataError, SettingsError, some
from evergrow.heads import HEADS
from evergrow.heads.base import Scorer
from evergrow.language.names import warn_of_empty_names
from evergrow.methods import METHODS
from evergrow.methods.base import Encoder, PastTask
from evergrow.progress import Progress
from evergrow.recipe import Recipe
from evergrow.storage.folder import ModelFolder
from evergrow.storage.manifest import Backbone, Manifest, Preprocessing, Task, classes_of, damaged, digest
from evergrow.training.checkpoints import Checkpoint
from evergrow.training.hardware import Hardware, needing_memory
from evergrow.training.learner import Learner
from evergrow.training.loop import Curves
from evergrow.training.seeds import torch_rng
from evergrow.training.vision import Vision


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    backbone: Backbone
    vision: Vision
    learner: Learner
    tasks: tuple[Task, ...] = ()
    history: tuple[str, ...] = ()
    lookalikes: dict[str, str] = field(default_factory=dict)
    losses: Curves = field(default_factory=dict)
    """Like `lookalikes`, they are of the task that made this model, and are not stored."""

    @classmethod
    @torch.inference_mode(False)  # tensors made in a caller's inference mode could never be trained with
    @needing_memory("the backbone")
    def start(
        cls, recipe: Recipe, hardware: Hardware, progress: Progress, preprocessing: Preprocessing | None = None
    ) -> Self:
        """A model with no task."""
        settings = recipe.model
        pretrained = load_pretrained(settings.backbone, progress)
        if preprocessing is None:
            mean, std = (pretrained.mean, pretrained.std) if settings.pixels == "checkpoint" else ((0, 0, 0), (1, 1, 1))
            short_side = settings.image_size * 256 // 224 if settings.margin else settings.image_size
            preprocessing = Preprocessing(image_size=settings.image_size, short_side=short_side, mean=mean, std=std)
        vision = Vision(pretrained.checkpoint, preprocessing, hardware, settings.resample)
        width = vision.vit.width
        method = METHODS[settings.method](recipe.method, vision.vit, torch_rng(recipe.training.seed))
        learner = Learner(method, HEADS[settings.head](recipe.head, width), width).to(hardware.device)
        return cls(recipe, Backbone(name=pretrained.name, fingerprint=pretrained.fingerprint), vision, learner)

    @classmethod
    @torch.inference_mode(False)
    def open(
        cls, folder: ModelFolder, backbone: str | os.PathLike[str] | None, hardware: Hardware, progress: Progress
    ) -> Self:
        manifest, weights = folder.read()
        try:
            recipe = Recipe.from_dict(manifest.recipe)
        except SettingsError as error:
            raise SettingsError(f"{folder.path} has a recipe that this evergrow cannot use: {error}") from None
        if backbone is not None:
            recipe = recipe.changed({"backbone": backbone})
        model = cls.start(recipe, hardware, progress, manifest.preprocessing)
        if model.backbone.fingerprint != manifest.backbone.fingerprint:
            raise _other_backbone(folder, manifest.backbone, model.backbone, asked=backbone is not None)
        model = replace(model, tasks=tuple(manifest.tasks), history=tuple(manifest.history))
        try:
            with needing_memory("the model"):
                model.learner.restore(model.past, weights)
                model.learner.to(hardware.device)
        except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            raise damaged(folder.path, "its weights do not fit its manifest") from error
        return model

    def __getstate__(self) -> dict[str, object]:
        """The predictor holds closures, which cannot be pickled, and is made again when it is needed."""
        return {name: value for name, value in vars(self).items() if name != "predictor"}

    @cached_property
    def classes(self) -> list[str]:
        return classes_of(self.tasks)

    @property
    def past(self) -> list[PastTask]:
        return [PastTask(task.classes, task.notes) for task in self.tasks]

    @torch.inference_mode(False)
    @needing_memory("this task")
    def with_task(self, data: LabelledImages, recipe: Recipe, progress: Progress, checkpoints: Path | None) -> Self:
        """`recipe` is the model's, with this task's training settings."""
        effort = recipe.effort(data.classes, len(data) / (len(data) + sum(sum(task.images) for task in self.tasks)))
        if recipe.reads_names():
            warn_of_empty_names(data.classes, self.classes)
        ranks, dtype = self.vision.ranks, self.vision.vit.dtype
        start = self.backbone.fingerprint, self.history
        ranks.require_same(
            images=(data.classes, digest(data.labels.tobytes())),
            model=start,
            settings=(recipe.training, recipe.model.model_dump(exclude={"backbone"}), dtype),
        )

        def facts() -> object:
            return start, recipe.to_dict(), dtype, data.fingerprint()

        learner = copy.deepcopy(self.learner)
        checkpoint = Checkpoint(checkpoints, facts)
        with self.vision.own_precision():
            outcome = learner.learn(self.vision, data, self.past, recipe, effort, progress, checkpoint)
        task = Task(classes=list(data.classes), images=data.counts(), training=recipe.per_task(), notes=outcome.notes)
        return replace(self._next(learner, [*self.tasks, task]), lookalikes=outcome.lookalikes, losses=outcome.losses)

    @torch.inference_mode(False)
    def without(self, removed: Sequence[str]) -> Self:
        self.recipe.check_removal()
        if unknown := [name for name in removed if name not in self.classes]:
            raise DataError(f"The model has no class named {some(unknown)}. It has {some(self.classes, 10)}.")
        if not (kept := [place for place, name in enumerate(self.classes) if name not in removed]):
            raise DataError("That would remove every class. Keep one, or start a new model.")
        learner = copy.deepcopy(self.learner)
        learner.head.keep(kept)
        return self._next(learner, [task.without(removed) for task in self.tasks])

    def confidences(
        self, images: Images, progress: Progress, title: str, start: int = 0
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch, with a softmax over all classes for each of its readable images."""
        (encode, score), batch_vote = self.predictor, self.learner.method.batch_vote
        for batch, features in self.vision.features(encode, images, progress, title, batch_vote, start):
            with self.vision.own_precision():
                confidences = score(features).softmax(1).cpu()
            yield batch, confidences

    def save(self, path: Path, overwrite: bool = False, keep_undo: bool = True, seen: str | None = None) -> None:
        ModelFolder(path).write(self.manifest(), self.learner.to_bytes(), overwrite, keep_undo, seen)

    def manifest(self) -> Manifest:
        return Manifest(
            recipe=self.recipe.to_dict(),
            backbone=self.backbone,
            preprocessing=self.vision.preprocessing,
            parameters=self.learner.size(),
            tasks=list(self.tasks),
            weights=digest(self.learner.to_bytes()),
            history=list(self.history),
        )

    @cached_property
    def predictor(self) -> tuple[Encoder, Scorer]:
        with self.vision.own_precision(), needing_memory("the model"):
            return self.learner.method.encoder(self.vision.vit), self.learner.head.scorer()

    def _next(self, learner: Learner, tasks: Sequence[Task]) -> Self:
        state = [digest(learner.to_bytes()), *(task.model_dump_json() for task in tasks)]
        return replace(self, learner=learner, tasks=tuple(tasks), history=(*self.history, digest(repr(state).encode())))


def _other_backbone(folder: ModelFolder, own: Backbone, found: Backbone, asked: bool) -> BackboneError:
    if asked and found.name != own.name:
        return BackboneError(
            f"{folder.path} was trained on {own.name}, and a model cannot change its backbone. {found.name} is another "
            "one. Leave --backbone out, or start a new model with it."
        )
    return BackboneError(
        f"The backbone {found.name} no longer has the weights that {folder.path} was trained on, those with the "
        f"SHA-256 {own.fingerprint[:16]}... Give a copy of the original with --backbone, or start a new model."
    )
