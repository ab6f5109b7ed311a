"""A model at one moment: its recipe, its classes, what it has learned, and its history.

It never changes. A change gives a new one, so one that fails leaves the old one whole, and other threads go on
predicting from the old one meanwhile. The backbone is loaded only when something needs it.
"""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from evergrow.data.images.batches import Batch, Images
from evergrow.data.labelled import LabelledImages
from evergrow.errors import ModelError, SettingsError
from evergrow.heads import HEADS
from evergrow.heads.base import Head, Judge, TextHead, Texts
from evergrow.language.class_texts import BLANK, embed_classes, words_for
from evergrow.language.names import warn_of_empty_names
from evergrow.methods.base import Encoder, PastTask
from evergrow.model.answerer import HeadFacts, Rows
from evergrow.model.backbone_loader import BackboneLoader, Expected
from evergrow.model.classes import ClassTable
from evergrow.model.learner import Learner, Leaving, Outcome, Task
from evergrow.model.passes import Passes
from evergrow.model.photos import Intake, PhotoTable
from evergrow.model.recipe import Recipe
from evergrow.storage.folder import ModelFolder
from evergrow.storage.manifest import Manifest, damaged
from evergrow.storage.records import Change, Log, digest, weights_digest
from evergrow.storage.state import LoggedTask, State
from evergrow.training.checkpoints import Checkpoint
from evergrow.training.features import FeatureExtractor
from evergrow.training.hardware import Hardware, needing_memory
from evergrow.utils.hub import split_revision
from evergrow.utils.progress import Progress
from evergrow.utils.weights import count_parameters, serialised

PHOTOS = "photos"
"""The weight file holds the table of photos under this name."""
MISFIT = KeyError, TypeError, ValueError, RuntimeError, SafetensorError
"""Restoring raises these for weights that do not fit their manifest."""


def logged_source(images: LabelledImages) -> str:
    """Give where images came from, as text that JSON can hold."""
    return images.origin.encode(errors="backslashreplace").decode()


class Model:
    def __init__(self, recipe: Recipe, loader: BackboneLoader, state: State | None = None) -> None:
        self.recipe, self._loader, self._state = recipe, loader, state
        self._judge: Judge | None = None
        self.classes = (
            ClassTable(tuple(state.manifest.classes), state.manifest.next_class_id) if state else ClassTable()
        )

    @classmethod
    def new(cls, recipe: Recipe, hardware: Hardware, progress: Progress, shared: bool = False) -> Self:
        """Make a model that has learned nothing. `shared` is as for `BackboneLoader`."""
        return cls(recipe, BackboneLoader(recipe.model, hardware, progress, shared=shared))

    @classmethod
    def open(
        cls,
        folder: ModelFolder,
        backbone: str | os.PathLike[str] | None,
        hardware: Hardware,
        progress: Progress,
        shared: bool = False,
    ) -> Self:
        """Read a stored model. `backbone` says where its backbone is now, which is then checked at once."""
        state = folder.read()
        try:
            recipe = Recipe.from_dict(state.manifest.recipe)
        except SettingsError as error:
            raise SettingsError(f"{folder.path} has a recipe that this evergrow cannot use: {error}") from None
        own, preprocessing = state.manifest.backbone, state.manifest.preprocessing
        if backbone is not None:
            recipe = recipe.changed({"backbone": backbone})
            name, revision = split_revision(recipe.model.backbone)
            if revision or name != own.name:  # then only these very files are asked, and must have the weights
                own, shared = own.model_copy(update={"revision": None}), False
        loader = BackboneLoader(recipe.model, hardware, progress, Expected(folder.path, own, preprocessing), shared)
        if backbone is not None:
            found = own.model_copy(update=loader.loaded.record.model_dump(include={"name", "revision"}))
            state = state.restated(recipe=recipe.to_dict(), backbone=found)
        return cls(recipe, loader, state)

    def __getstate__(self) -> dict[str, object]:
        """The predictor holds closures, which cannot be pickled, and is made again when it is needed."""
        return {name: value for name, value in vars(self).items() if name != "predictor"}

    @property
    def state(self) -> State:
        """Raises ModelError before the first task."""
        if not self._state:
            raise ModelError("The model has learned nothing yet. Call learn first, or open one with Classifier.load.")
        return self._state

    @property
    def stamp(self) -> str | None:
        return self._state.manifest.stamp if self._state else None

    @property
    def tasks(self) -> list[LoggedTask]:
        return self._state.tasks if self._state else []

    def past_tasks(self) -> list[PastTask]:
        """Give the tasks as a method sees them."""
        return [PastTask(task.classes, task.change.notes) for task in self.tasks]

    def load(self) -> Self:
        """Load the backbone and the weights now. Raises ModelError before the first task."""
        _ = self.state, self.learner
        return self

    @property
    def extractor(self) -> FeatureExtractor:
        return self._loader.loaded.extractor

    @cached_property
    @torch.inference_mode(False)  # tensors made in a caller's inference mode could never be trained with
    @needing_memory("the model")
    def learner(self) -> Learner:
        learner = Learner.new(self.recipe, self.extractor.backbone)
        if self._state:
            with self._fitting():
                learner.restore(len(self.classes.rows), self.past_tasks, self._tensors())
        return learner.to(self.extractor.device)

    @cached_property
    def photos(self) -> PhotoTable:
        with self._fitting():
            rows = safetensors.torch.load(self._state.weights).get(PHOTOS) if self._state else None
            return PhotoTable() if rows is None else PhotoTable(rows.reshape(-1, 2).long().numpy()).within(self.classes)

    @cached_property
    def feature_space(self) -> str:
        """This is the same for two models that give an image the same feature."""
        facts = self._backbone_fields(), self.recipe.method
        return digest(repr(facts).encode() + serialised(self.learner.method))

    @cached_property
    def predictor(self) -> tuple[Encoder, Judge]:
        method, head = self.learner.method, self.learner.head
        with self.extractor.own_precision(), needing_memory("the model"):
            return method.encoder(self.extractor.backbone), self._judge or head.judge()

    @cached_property
    def feature_width(self) -> int:
        return self.learner.width * (len(self.tasks) if self.learner.method.widens else 1)

    @property
    def batch_size(self) -> int:
        return self.extractor.batch_size

    @property
    def head(self) -> HeadFacts:
        head = self.learner.head
        return HeadFacts(self.recipe.model.head, head.tells_unknowns(), head.is_calibrated())

    def features(self, images: Images, progress: Progress, title: str, start: int = 0) -> Iterator[tuple[Batch, Rows]]:
        encode, whole = self.predictor[0], self.learner.method.needs_whole_batches()
        for batch, features in self.extractor.features(encode, images, progress, title, whole, start):
            yield batch, features.reshape(len(batch.indices), self.feature_width).float().cpu().numpy()

    def judged(self, features: Rows) -> tuple[Rows, Rows]:
        with torch.no_grad(), self.extractor.own_precision():
            logits, novelty = self.predictor[1](self.extractor.send(torch.from_numpy(features)))
            return logits.softmax(1).cpu().numpy(), novelty.cpu().numpy()

    def texts(self, words: Sequence[str | None], described: bool = False, blank: bool = False) -> Texts | None:
        """Give None unless the head reads texts and the backbone has a tower. Only a name is ever cut off."""
        backbone = self.extractor.backbone
        if not (issubclass(HEADS[self.recipe.model.head], TextHead) and (tower := backbone.pretraining.text_tower)):
            return None
        vectors = embed_classes(tower, [*words, BLANK if blank else None], backbone.width, cut=not described)
        return Texts(vectors[:-1], tower.scale, vectors[-1] if blank else None)

    @torch.inference_mode(False)
    @needing_memory("this task")
    def with_task(
        self,
        given: LabelledImages | Intake,
        recipe: Recipe,
        progress: Progress,
        checkpoints: Path | None,
        vouched: bool = False,
    ) -> tuple["Model", Outcome]:
        """Learn a task. `recipe` is the model's, with this task's training settings.

        Images that are `vouched` for are neither checked nor hashed. `checkpoints` must then be theirs alone.
        """
        intake = given if isinstance(given, Intake) else Intake(given)
        images, classes, leaving = intake.images, self.classes, None
        if intake.leaving:
            classes, leaving = self.leaving(intake.leaving, staying=images.classes)
        budget = recipe.budget(images.classes, len(images) / (len(images) + classes.images))
        if recipe.reads_names():
            warn_of_empty_names(images.classes, self.classes.names)
        learner, loaded = copy.deepcopy(self.learner), self._loader.loaded
        start, precision = (loaded.record.fingerprint, self.stamp), self._loader.hardware.precision
        loaded.extractor.ranks.require_same(
            images=(images.classes, digest(images.labels.tobytes())),
            model=start,
            settings=(recipe.training, recipe.model.model_dump(exclude={"backbone"}), precision),
        )
        checkpoint = Checkpoint(
            checkpoints, lambda: (start, recipe.to_dict(), precision, vouched or images.fingerprint())
        )
        new = [name for name in images.classes if name not in classes.indices]
        classes = classes.with_images(images.classes, images.counts())
        texts = self.texts(list(map(words_for, new))) if new else None
        placed = texts and (classes.indices_of(new), texts)
        task = Task(images, classes.indices_of(images.classes), self.past_tasks(), budget, placed, leaving, vouched)
        with loaded.extractor.own_precision():
            outcome = learner.learn(task, recipe, Passes(loaded.extractor, progress, checkpoint))

        change = Change(
            kind="learn",
            classes=[classes[name].id for name in images.classes],
            images=images.counts(),
            moved=len(intake.leaving or ()),
            training=recipe.per_task(),
            notes=outcome.notes,
            source=logged_source(images),
        )
        classes = outcome.check.tallied(classes) if outcome.check else classes
        model = self.with_learner(change, classes, self.photos.with_intake(intake, classes), learner)
        model._judge = outcome.judge
        return model, outcome

    def leaving(self, images: LabelledImages, staying: Sequence[str] = ()) -> tuple[ClassTable, Leaving]:
        """Give the classes as they are without these photos, and what the learner needs to take them out."""
        classes = self.classes.without_images(images.classes, images.counts(), staying)
        return classes, Leaving(images, self.classes.indices_of(images.classes), classes.kept_from(self.classes))

    def with_learner(self, change: Change, classes: ClassTable, photos: PhotoTable, learner: Learner) -> "Model":
        """Give the model that a change to a copy of `learner` leads to."""
        model = self._after(change, classes, photos, learner.state_dict(), count_parameters(learner), learner.width)
        model.learner = learner.to(self.extractor.device)
        return model

    @torch.inference_mode(False)
    def with_head(
        self, change: Change, classes: ClassTable, photos: PhotoTable, revise: Callable[[Head], None]
    ) -> "Model":
        """Give the model that a change to the head alone leads to. That needs no backbone."""
        manifest = self.state.manifest
        with self._fitting():
            tensors = self._tensors()
            own = {key.removeprefix("head."): tensors.pop(key) for key in list(tensors) if key.startswith("head.")}
            width = manifest.feature_width or own["means"].shape[1]  # in format 1, all heads that can do this had means
            head = HEADS[self.recipe.model.head](self.recipe.head, width)
            head.restore(len(self.classes.rows))
            head.load_state_dict(own)
        others = manifest.parameters - count_parameters(head)
        revise(head)
        tensors |= head.state_dict(prefix="head.")
        return self._after(change, classes, photos, tensors, others + count_parameters(head), width)

    def with_classes(self, change: Change, classes: ClassTable) -> "Model":
        """Give the model that a change to the table alone leads to."""
        manifest = self.state.manifest
        return self._after(change, classes, self.photos, self._tensors(), manifest.parameters, manifest.feature_width)

    def save(self, path: Path, overwrite: bool = False, keep_undo: bool = True, seen: str | None = None) -> None:
        ModelFolder(path).write(self.state.restated(**self._backbone_fields()), overwrite, keep_undo, seen)

    def _tensors(self) -> dict[str, Tensor]:
        """Give the learner's stored tensors."""
        with self._fitting():
            return {key: tensor for key, tensor in safetensors.torch.load(self.state.weights).items() if key != PHOTOS}

    def _after(
        self,
        change: Change,
        classes: ClassTable,
        photos: PhotoTable,
        tensors: Mapping[str, Tensor],
        parameters: int,
        width: int | None,
    ) -> "Model":
        """Give the model that a change leads to. Its stamp leaves out the date and the source, so a seed fixes it."""
        stored = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
        if len(photos.rows):
            stored[PHOTOS] = torch.tensor(photos.rows)
        weights = safetensors.torch.save(stored)
        weights_hash = weights_digest(weights)
        facts = [self.stamp, weights_hash, classes.names, change.model_dump_json(exclude={"source"})]
        stamp = digest(repr(facts).encode())
        earlier = self._state.log if self._state else Log(changes=[], stamps=[])
        dated = change.model_copy(update={"date": datetime.now(UTC).replace(microsecond=0)})
        log = Log(changes=[*earlier.changes, dated], stamps=[*earlier.stamps, stamp]).to_bytes()
        manifest = Manifest(
            recipe=self.recipe.to_dict(),
            **self._backbone_fields(),
            feature_width=width,
            parameters=parameters,
            classes=list(classes.rows),
            next_class_id=classes.next_id,
            weights=weights_hash,
            log=digest(log),
            stamp=stamp,
        )
        return Model(self.recipe, self._loader, State(manifest, log, weights))

    def _backbone_fields(self) -> dict[str, Any]:
        """A backbone that has been loaded is known best: by its tensors, and by the revision that had them."""
        if self._loader.is_loaded:
            return {"backbone": self._loader.loaded.record, "preprocessing": self.extractor.preprocessing}
        return {"backbone": self.state.manifest.backbone, "preprocessing": self.state.manifest.preprocessing}

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        try:
            with needing_memory("the model"):
                yield
        except MISFIT as error:
            place = self._loader.expected.folder if self._loader.expected else "The model"
            raise damaged(place, "its weights do not fit its manifest") from error
