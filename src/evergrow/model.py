"""A model at one moment: its backbone, what it has learned, and the record of its tasks.

It never changes. Learning gives a new one, so a task that fails leaves the old one whole.
"""

import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from torch import Tensor

from evergrow.backbone.pretrained import load_pretrained
from evergrow.data.batches import Batch, Images
from evergrow.data.labelled import LabelledImages
from evergrow.errors import BackboneError, SettingsError
from evergrow.heads import HEADS
from evergrow.language.names import warn_of_empty_names
from evergrow.methods import METHODS
from evergrow.methods.base import Encoder, PastTask
from evergrow.progress import Progress
from evergrow.recipe import Recipe
from evergrow.storage.folder import ModelFolder, digest
from evergrow.storage.manifest import Backbone, Manifest, Preprocessing, Task, damaged
from evergrow.training.checkpoints import Checkpoint
from evergrow.training.hardware import Hardware
from evergrow.training.learner import Learner
from evergrow.training.seeds import torch_rng
from evergrow.training.vision import Vision


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    backbone: Backbone
    vision: Vision
    learner: Learner
    tasks: tuple[Task, ...] = ()

    @classmethod
    @torch.inference_mode(False)  # tensors made in a caller's inference mode could never be trained with
    def start(
        cls, recipe: Recipe, hardware: Hardware, progress: Progress, preprocessing: Preprocessing | None = None
    ) -> Self:
        """A model with no task."""
        settings = recipe.model
        pretrained = load_pretrained(settings.backbone, progress)
        if preprocessing is None:
            mean, std = (pretrained.mean, pretrained.std) if settings.pixels == "checkpoint" else ((0, 0, 0), (1, 1, 1))
            preprocessing = Preprocessing(image_size=settings.image_size, mean=mean, std=std)
        vision = Vision(pretrained.checkpoint, preprocessing, hardware)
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
            raise BackboneError(
                f"The backbone {model.backbone.name} does not have the weights that {folder.path} was trained on, "
                f"those of {manifest.backbone.name} with the SHA-256 {manifest.backbone.fingerprint[:16]}... "
                "Give the original with --backbone, or start a new model."
            )
        model = replace(model, tasks=tuple(manifest.tasks))
        try:
            model.learner.restore(model.past, weights)
        except (KeyError, ValueError, RuntimeError, SafetensorError) as error:
            raise damaged(folder.path, "its weights do not fit its manifest") from error
        model.learner.to(hardware.device)
        return model

    @property
    def classes(self) -> list[str]:
        return [name for task in self.tasks for name in task.classes]

    @property
    def past(self) -> list[PastTask]:
        return [PastTask(task.classes, task.notes) for task in self.tasks]

    @torch.inference_mode(False)
    def with_task(self, data: LabelledImages, recipe: Recipe, progress: Progress, checkpoints: Path | None) -> Self:
        """`recipe` is the model's, with this task's training settings."""
        if recipe.reads_names():
            warn_of_empty_names(data.classes, self.classes)
        ranks, dtype = self.vision.ranks, self.vision.vit.dtype
        start = self.backbone.fingerprint, [task.digest for task in self.tasks]
        ranks.require_same(
            images=(data.classes, digest(data.labels.tobytes())),
            model=start,
            settings=(recipe.training, recipe.model.model_dump(exclude={"backbone"}), dtype),
        )

        def facts() -> object:
            return start, recipe.to_dict(), dtype, data.fingerprint()

        learner = copy.deepcopy(self.learner)
        checkpoint = Checkpoint(checkpoints, facts, ranks) if checkpoints else None
        with self.vision.own_precision():
            notes = learner.learn(self.vision, data, self.past, recipe, progress, checkpoint)
        task = Task(
            classes=list(data.classes),
            images=data.counts(),
            training=recipe.per_task(),
            notes=dict(notes),
            digest=digest(learner.to_bytes()),
        )
        return replace(self, learner=learner, tasks=(*self.tasks, task))

    def confidences(self, images: Images, progress: Progress, title: str) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch, with a softmax over all classes for each of its readable images."""
        batch_vote = self.learner.method.batch_vote
        for batch, features in self.vision.features(self._encoder, images, progress, title, batch_vote):
            with self.vision.own_precision():
                confidences = self.learner.head(features).softmax(1).cpu()
            yield batch, confidences

    def manifest(self) -> Manifest:
        return Manifest(
            recipe=self.recipe.to_dict(),
            backbone=self.backbone,
            preprocessing=self.vision.preprocessing,
            parameters=self.learner.size(),
            tasks=list(self.tasks),
            weights=digest(self.learner.to_bytes()),
        )

    @cached_property
    def _encoder(self) -> Encoder:
        with self.vision.own_precision():
            return self.learner.method.encoder(self.vision.vit)
