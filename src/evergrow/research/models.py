"""The models that train weights: the papers' methods, and the tuning of a backbone's LayerNorms.

This module does not import PyTorch until it is needed. A model with tuned norms can therefore predict, and learn the
tasks that need no training, in an installation without it.
"""

import copy
from collections.abc import Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from evergrow.data.labelled import LabelledImages, max_per_class
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.graph import Graph
from evergrow.errors import DataError, SettingsError, as_option, first_few
from evergrow.heads.arrays import Indices, Rows
from evergrow.heads.base import Sample, Scorer, Tensors
from evergrow.heads.drift import Drift
from evergrow.heads.leave_one_out import check_sample
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import METHOD
from evergrow.model.predictor import HeadFacts
from evergrow.model.task import Task
from evergrow.recipes.settings import TrainingBudget
from evergrow.storage.schema import digest
from evergrow.utils.extras import require_extra

if TYPE_CHECKING:
    from evergrow.research.training.learner import Learner

NORMS = "method.norms"
"""The name of the stored tensor in which the method `norms` keeps its LayerNorm weights."""

MAX_ANCHORS = 1000
"""Anchors are images of a task that are encoded both before and after the norms are tuned."""

MIN_PHOTOS_PER_CLASS = 10
MIN_MISTAKES = 10
"""With fewer photos per class or fewer mistakes than these, a task shows too little to train on."""


class TrainedModel(LoadedModel):
    """A model whose method or head is a PyTorch module.

    It keeps no examples, because the papers' methods are rehearsal-free. It records only each photo's hash and class.
    """

    @cached_property
    def learner(self) -> "Learner":
        """The method and any head in PyTorch. It must not be modified."""
        return self.copy_of_learner()

    def copy_of_learner(self, **settings: object) -> "Learner":
        """Return a new learner with this model's weights. `settings` override the recipe's."""
        extractor = self.backbone.extractor  # if PyTorch is missing, this raises the error that says how to install it
        from evergrow.research.training.learner import Learner

        learner = Learner(self.recipe.with_settings(settings), extractor)
        if self._has_trained():
            with self.model.reporting_damage():
                learner.restore(self.model.trained_tensors(), len(self.classes.rows), self.model.past_tasks)
        return learner

    @cached_property
    def encoder(self) -> Encoder:
        return self._encoder_with(self.model.tensors(METHOD))

    @cached_property
    def embedding_width(self) -> int:
        """With a method that widens its features, this is the width that each task adds."""
        if self._is_plain:
            return self.backbone.embedding_width(self.recipe.embedding_options)
        return self.learner.width

    @property
    def can_embed(self) -> bool:
        """Prompts and adapters exist only after the first task."""
        return self._is_plain or self.model.has_learned

    @property
    def head_facts(self) -> HeadFacts:
        if self.recipe.has_statistics_head:
            return super().head_facts
        assert self.learner.head
        return HeadFacts(self.recipe.model.head, self.learner.head.tells_unknowns(), is_calibrated=False)

    @cached_property
    def scorer(self) -> Scorer:
        return (self.model.head or self.learner).scorer()

    def graph(self) -> Graph:
        """With a head in PyTorch, the graph includes that head, and its outputs are `logits` and `doubt`."""
        if self._is_plain and self.recipe.has_statistics_head:
            return self.backbone.graph(self.recipe.embedding_options, self.model.tensors(METHOD).get(NORMS))
        return self.learner.graph(with_head=not self.recipe.has_statistics_head)

    def choosing_encoder(self) -> Encoder | None:
        """Return an encoder that also reports which prompt each image drew on most, if the method chooses any."""
        return None if self._is_plain else self.learner.choosing_encoder()

    def embedding_facts(self) -> dict[str, object]:
        facts = super().embedding_facts()
        if not self._is_plain:
            facts["methods"] = self.recipe.model.method, self.recipe.method
        if not self._is_plain or self._has_tuned_norms():
            facts["trained weights"] = _digest(self.model.tensors(METHOD))
        return facts

    def rounded_for_head(self, embeddings: Rows) -> Rows:
        return embeddings

    def fit(self, task: Task) -> None:
        images = task.images
        budget = task.recipe.training_budget(images.classes, share=len(images) / task.draft.classes.images)
        anchors = None
        if budget:
            task.check_readable()
        if budget and self._is_plain and self.recipe.method_type.trains:
            anchors = images.thinned(max_per_class(images.counts(), MAX_ANCHORS))
            if not (self.recipe.head_type.keeps_readouts or _worth_training(task, anchors)):
                budget = anchors = None
        self._train(task, budget, anchors)
        if self.recipe.has_statistics_head:
            task.fit_head()

    def keep_photos(self, task: Task, keys: Indices) -> None:
        task.draft.base = task.draft.base.with_photos(keys)

    def _train(self, task: Task, budget: TrainingBudget | None, anchors: LabelledImages | None) -> None:
        """Have the method learn a task, and put the new weights in the task's draft.

        Args:
            budget: How much to train. Without one, the method still sees the task, but takes no step.
            anchors: Tuning the norms also moves the embeddings of earlier classes, whose photos are gone. The movement
                of these images is used to estimate by how much.
        """
        if budget:
            self._require_training_possible()
        learner = self.copy_of_learner()
        anchors_before = task.sample(anchors).embeddings if anchors else None
        class_means = None
        if anchors and anchors_before is not None:
            class_means = Sample(anchors_before, anchors.labels).by_class().means.astype(np.float32)

        training = learner.learn(task, budget, class_means)
        task.report.notes = training.notes
        task.report.losses = training.losses
        method_tensors = {name: tensor for name, tensor in learner.tensors().items() if name.startswith(METHOD)}
        task.get_encoder = cache(lambda: self._encoder_with(method_tensors, learner))

        drift = None
        if anchors and anchors_before is not None and self.classes.images:
            anchors_after = task.embeddings(task.images)[np.isin(task.images.rows, anchors.rows)]
            drift = Drift.between(anchors_before, anchors_after)
        if learner.head:
            training.add_to_head(lambda: task.embeddings(task.images), drift)
        elif drift:
            task.draft.follow(drift)
        task.draft.trained_tensors = learner.tensors()
        task.draft.trained_parameters = sum(parameter.numel() for parameter in learner.parameters())

    def _require_training_possible(self) -> None:
        if self.backbone.hardware.precision == "int8":
            raise SettingsError(
                f"This task needs training, which int8 cannot do. Leave {as_option('precision', 'int8')} out. "
                "The recipes default and fast never train, so they learn in int8."
            )
        require_extra("train", f"This task needs training, which {as_option('recipe', 'default')} avoids. Training")

    def _encoder_with(self, method_tensors: Tensors, learner: "Learner | None" = None) -> Encoder:
        """Return the encoder for these weights. `learner` has them in PyTorch, unless they are this model's own."""
        if self._is_plain:
            return self.backbone.encoder(self.recipe.embedding_options, method_tensors.get(NORMS))
        if self.backbone.hardware.precision != "int8":
            return (learner or self.learner).encoder()
        name = digest(repr((self.recipe.model.method, self.recipe.method, _digest(method_tensors))).encode())
        return self.backbone.int8_encoder(name, lambda: (learner or self.learner).graph())

    @property
    def _is_plain(self) -> bool:
        """Whether the method adds nothing to the backbone's layers, so that its encoder can run without PyTorch."""
        return self.recipe.method_type.is_plain

    def _has_trained(self) -> bool:
        return self.model.has_learned

    def _has_tuned_norms(self) -> bool:
        norms = self.model.tensors(METHOD).get(NORMS)
        return norms is not None and not self.backbone.has_norms(norms)


class TunedModel(TrainedModel):
    """A model that tunes its backbone's LayerNorms on large tasks, as in the recipes `tuned` and `classic`.

    It keeps examples, and behaves like an `ExampleModel` until a task makes it train.
    """

    def rounded_for_head(self, embeddings: Rows) -> Rows:
        return LoadedModel.rounded_for_head(self, embeddings)

    def keep_photos(self, task: Task, keys: Indices) -> None:
        task.keep_examples(keys)

    def check_same_embeddings(self, photo_names: Sequence[str]) -> None:
        """Subtracting an embedding that was never added could ruin a class.

        The log does not say which tasks trained. Any after the first may have, if it had several classes.
        """
        later_tasks = [task for task in self.model.tasks if task.change.kind == "learn"][1:]
        if any(len(task.change.classes) > 1 for task in later_tasks) and self._has_tuned_norms():
            raise DataError(
                f"The model keeps no example of {first_few(photo_names, 3)}, and training has changed its "
                "embeddings. Taking a photo out would harm its class. "
                f"Use rebuild with {as_option('recipe', 'default')} to learn the model again from its photos, "
                "and correct that."
            )

    def _train(self, task: Task, budget: TrainingBudget | None, anchors: LabelledImages | None) -> None:
        if budget:
            super()._train(task, budget, anchors)

    def _has_trained(self) -> bool:
        return bool(self.model.trained_tensors())


def _worth_training(task: Task, anchors: LabelledImages) -> bool:
    """Return whether the current embeddings get enough of the task's photos wrong for tuning to pay off."""
    min_error_rate = dict(task.recipe.method)["least_error"]
    if not min_error_rate:
        return True
    if len(task.images) < MIN_PHOTOS_PER_CLASS * len(anchors.classes):
        return False
    if not task.draft.lda_head:
        return True

    head = copy.deepcopy(task.draft.lda_head)
    sample = task.sample(anchors)
    head.add(sample)
    validation = check_sample(head, sample)
    task.report.validation = validation
    task.report.validated_images = anchors
    if not validation:
        return False
    return bool((~validation.is_right).sum() >= max(MIN_MISTAKES, min_error_rate * len(anchors)))


def _digest(tensors: Tensors) -> str:
    return digest(safetensors.numpy.save(dict(tensors)))
