"""The PyTorch side of a trained model: its method, and its head if that is a PyTorch module too.

`Learner` owns those weights and turns them into encoders, scorers and ONNX graphs. To learn a task, it hands the method
a `TaskTraining`, through which the method runs the training loop.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.data.labelled import LabelledImages
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.graph import Graph
from evergrow.encoders.passes import Passes
from evergrow.errors import ModelError, SettingsError, one_line
from evergrow.heads.arrays import Rows
from evergrow.heads.base import Scorer, Tensors
from evergrow.heads.drift import Drift
from evergrow.model.task import Task
from evergrow.recipes.components import Guidance, Notes
from evergrow.recipes.recipe import Recipe
from evergrow.recipes.settings import TrainingBudget
from evergrow.research.backbones.base import Backbone
from evergrow.research.backbones.transformer import Transformer
from evergrow.research.heads.base import FinishedTask, Head, LabelledFeatures
from evergrow.research.methods.base import LearnedTask, Method, NewTask, PastTasks
from evergrow.research.methods.plain import PLAIN_METHODS
from evergrow.research.methods.weights import serialised
from evergrow.research.training.batches import TrainingBatch, prediction_batches
from evergrow.research.training.embeddings import EmbeddingExtractor
from evergrow.research.training.loop import Curves, Objective, train
from evergrow.research.training.seeds import torch_rng
from evergrow.research.training.tracing import trace_to_onnx
from evergrow.storage.schema import digest

LOSS_TERMS = ("cross_entropy", "method", "guidance")


class Learner(nn.Module):
    """A method and its head on the backbone's device. The state dict is what a model stores.

    All parameters are frozen, except while the training loop runs.

    Attributes:
        head: None if the recipe's head is computed from statistics, in NumPy.
        width: The length of the method's feature vectors.
    """

    def __init__(self, recipe: Recipe, extractor: EmbeddingExtractor) -> None:
        """Create the untrained weights. Raise SettingsError if the method does not work with the backbone."""
        super().__init__()
        backbone = extractor.backbone
        method_type = PLAIN_METHODS.get(recipe.model.method, recipe.method_type)
        assert issubclass(method_type, Method)
        if not isinstance(backbone, method_type.backbone_type):
            raise SettingsError(
                f"The method {recipe.model.method} needs a plain ViT or DINOv2, and {backbone.pretraining.name} is "
                "neither. Choose such a backbone, or the recipe classic, which has one."
            )
        self.extractor = extractor
        self._has_plug_ins = recipe.has_plug_ins()
        with extractor.working("the model"):
            self.method = method_type(recipe.method, backbone, torch_rng(recipe.training.seed))
            self.width = self.method.feature_width(backbone)
            self.head = recipe.head_type(recipe.head, self.width) if issubclass(recipe.head_type, Head) else None
            self._freeze_on_device()
        # The papers' code tests in batches of the training size, which matters only if the images of a batch vote.
        self._whole_batch_size = recipe.training.batch_size if self.method.needs_whole_batches() else None

    def _freeze_on_device(self) -> None:
        """New weights are created on the CPU, so this follows every change that adds some."""
        self.to(self.extractor.device)
        self.requires_grad_(False)

    # Saving and loading

    def tensors(self) -> Tensors:
        with self.extractor.working("the model"):
            return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    def restore(self, tensors: Tensors, class_count: int, past_tasks: PastTasks) -> None:
        """Load saved weights into a new learner, after giving its method and head tensors of the right shapes."""
        with self.extractor.working("the model"):
            if not self.method.is_shared:
                for task in past_tasks():
                    self.method.restore_task(task)
            if self.head:
                self.head.restore(class_count)
                for task in past_tasks():
                    new_readout = partial(self.method.new_readout, self.width, len(task.classes), torch.Generator())
                    self.head.restore_task(len(task.classes), new_readout)
            try:
                self.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
            except RuntimeError as error:
                if not self._has_plug_ins:
                    raise
                raise ModelError(
                    f"The model's weights do not fit its plug-in ({one_line(error, 400)}). Check that the plug-in's "
                    "`restore_task` or `restore` adds tensors of the saved shapes."
                ) from error
            self._freeze_on_device()

    # Predicting and exporting

    def encoder(self) -> Encoder:
        """Return the encoder for the method's current weights. It is named after them, for the sake of checkpoints."""
        method = self.method
        extractor = self.extractor
        with extractor.working("the model"):
            name = _weights_digest(method)
            encoder = extractor.encoder(name, method.encoder(extractor.backbone), self._whole_batch_size)
            widening = method.widening(extractor.backbone)
            if not widening:
                return encoder
            previous_method, encode_new_columns = widening
            new_columns_encoder = extractor.encoder(name, encode_new_columns)
            return replace(encoder, widens=(_weights_digest(previous_method), new_columns_encoder))

    def choosing_encoder(self) -> Encoder | None:
        """Return an encoder with one more column, the index of the prompt that each image relied on most.

        Return None if the method does not choose among prompts.
        """
        with self.extractor.working("the model"):
            name = f"{_weights_digest(self.method)}, choosing"
            encode_and_choose = self.method.choosing_encoder(self.extractor.backbone)
        if not encode_and_choose:
            return None

        def encode(pixels: Tensor) -> Tensor:
            return torch.column_stack(encode_and_choose(pixels))

        return self.extractor.encoder(name, encode, self._whole_batch_size)

    def scorer(self) -> Scorer:
        """Return the head as a function from features to logits and novelty scores, all as NumPy arrays."""
        assert self.head
        extractor = self.extractor
        with extractor.working("the model"):
            logits_and_novelty = self.head.judge()

        def score(features: Rows) -> tuple[Rows, Rows]:
            with extractor.working("a batch"), torch.no_grad():
                logits, novelty = logits_and_novelty(extractor.send(features))
                return logits.cpu().numpy(), novelty.cpu().numpy()

        return score

    def graph(self, with_head: bool = False) -> Graph:
        """Return an ONNX graph from `pixels` to `features`, or with the head to `logits` and `doubt` (the novelty)."""
        image_size = self.extractor.image_size
        with self.extractor.working("the export"):
            encode = self.method.encoder(self.extractor.backbone)
            if not (with_head and self.head):
                return trace_to_onnx(encode, image_size, ["features"], self)
            score = self.head.judge()
            return trace_to_onnx(lambda pixels: score(encode(pixels)), image_size, ["logits", "doubt"], self)

    # Learning

    def learn(self, task: Task, budget: TrainingBudget | None, class_means: Rows | None) -> "TaskTraining":
        """Have the method learn a task. An error can leave the weights half trained, so call this on a copy.

        `TaskContext` in `methods.base` describes `budget` and `class_means`. If there is a head, the caller finishes
        the task with `add_to_head` on the result.
        """
        images = task.images
        recipe = task.recipe
        passes = task.passes
        past_tasks = task.model.model.past_tasks()
        number = len(past_tasks) + 1
        with self.extractor.working("this task"):
            classes_by_task = [past.classes for past in past_tasks] + [images.classes]
            guidance = cache(partial(recipe.create_guidance, classes_by_task, task.planned_classes, passes.progress))
            if budget:
                guidance()  # a text encoder that cannot be loaded is reported before any slow work
            rng = torch_rng(recipe.training.seed, number)
            training = TaskTraining(self, recipe, passes, guidance, rng, images, number, budget, class_means)
            if recipe.head_type.keeps_readouts:
                training.readout = training.new_readout()

            frozen_means = partial(self.frozen_means, images, passes, f"Task {number}, comparing classes")
            new_task = NewTask(images.classes, frozen_means, past_tasks, passes.progress)
            training.notes = self.method.add_task(new_task, recipe.method, rng)
            self._freeze_on_device()
            self.method.learn_task(training)

            batches = partial(prediction_batches, self.extractor, images, passes.progress, f"Task {number}, finishing")
            last_readout = training.trained_readouts[-1] if training.trained_readouts else None
            learned_task = LearnedTask(images.classes, batches, last_readout)
            self.method.finish_task(learned_task, self.extractor.backbone, recipe.method)
            self._freeze_on_device()
        return training

    def frozen_means(self, images: LabelledImages, passes: Passes, title: str) -> Tensor:
        """Return each class's mean feature under the backbone alone, (classes, width). `title` labels the progress."""
        encoder = self.extractor.encoder("frozen", self.extractor.backbone.features)
        features = passes.embeddings(encoder, images, title)
        return self.extractor.send(_with_labels(features, images).means())


@dataclass
class TaskTraining:
    """One task while a method learns it.

    This implements `TaskContext` in `methods.base`, which describes the attributes and functions that a method uses.
    """

    _learner: Learner
    _recipe: Recipe
    _passes: Passes
    _get_guidance: Callable[[], Guidance]
    _rng: torch.Generator
    images: LabelledImages
    number: int
    budget: TrainingBudget | None
    class_means: Rows | None
    readout: nn.Module | None = None
    notes: Notes = field(default_factory=dict)
    """What `Method.add_task` returned."""
    losses: Curves = field(default_factory=dict)
    """The loss curves of all calls to `train`, one after another."""
    trained_readouts: list[nn.Module] = field(default_factory=list)
    """The readout of each call to `train`."""

    @property
    def settings(self) -> Any:
        return self._recipe.method

    def new_readout(self) -> nn.Module:
        return self._learner.method.new_readout(self._learner.width, len(self.images.classes), self._rng)

    def total(self, statistic: Callable[[Any, Tensor], Tensor], purpose: str) -> Tensor:
        extractor = self._learner.extractor
        name = f"{_weights_digest(self._learner.method)}, {purpose}"
        encoder = extractor.summing_encoder(name, partial(statistic, extractor.backbone))
        return torch.tensor(self._passes.total(encoder, self.images, f"Task {self.number}, {purpose}"))

    def train(self, readout: nn.Module, budget: TrainingBudget) -> None:
        extractor = self._learner.extractor
        passes = self._passes
        settings, max_per_class = self._recipe.training.within_budget(budget, self.images.counts())
        images = self.images.thinned(max_per_class)
        backbone = extractor.backbone.for_training(extractor.view_size(settings))
        objective = self._objective(backbone, readout.to(extractor.device), budget.readout_only)
        stage = len(self.trained_readouts)
        losses = train(extractor, objective, images, settings, self.number, passes.progress, passes.checkpoint, stage)
        for term, curve in losses.items():
            self.losses.setdefault(term, []).extend(curve)
        self.trained_readouts.append(readout.requires_grad_(False))
        self._learner.requires_grad_(False)

    def _objective(self, backbone: Backbone, readout: nn.Module, readout_only: bool) -> Objective:
        """Combine the cross-entropy over this task's classes, the method's own loss, and the guidance's loss."""
        method = self._learner.method
        guidance = self._get_guidance()
        training = method.start_training(backbone, self._recipe.method)
        method_groups = [] if readout_only else training.groups

        def loss(batch: TrainingBatch, *prepared: Tensor) -> Tensor:
            inputs = (batch.pixels, batch.labels) if training.with_labels else (batch.pixels,)
            step = training.step(*inputs, *prepared)
            if step.keys is None and method.keyed and guidance.guides:
                raise SettingsError(
                    f"The guidance {self._recipe.model.guidance} acts on keys, but the method "
                    f"{self._recipe.model.method} returns none. Return them in its Step, or set keyed = False in its "
                    "class."
                )
            keys = step.keys if method.keyed else None
            guidance_loss = guidance.loss(step.features, keys, batch.labels, batch.draws)
            cross_entropy = F.cross_entropy(readout(step.features), batch.labels)
            # A term may be the plain number 0. Adding it to a zero on the device makes it a tensor without a copy.
            terms = [cross_entropy.new_zeros(()) + term for term in (cross_entropy, step.loss, guidance_loss)]
            return torch.stack(terms)

        return Objective(
            groups=[(list(readout.parameters()), 1.0), *method_groups],
            loss=loss,
            prepare=training.prepare,
            divisible=not method.needs_whole_batches(),
            terms=LOSS_TERMS,
            optimiser=training.optimiser,
            # A plug-in or a timm model may draw random numbers or count in Python, which a replayed step would skip.
            replayable=isinstance(backbone, Transformer) and not self._recipe.has_plug_ins(),
        )

    def add_to_head(self, compute_features: Callable[[], Rows], drift: Drift | None) -> None:
        """Add the task's classes to the learner's head.

        Args:
            compute_features: Returns the features of all the task's images. It is called only if the head needs them.
            drift: How training has moved the features of earlier classes, if that was estimated.
        """
        head = self._learner.head
        extractor = self._learner.extractor
        assert head
        with extractor.working("this task"):
            if self.readout:
                self.readout.requires_grad_(False).cpu()
            labelled_features = cache(lambda: _with_labels(compute_features(), self.images))
            head.cpu()
            head.add_task(FinishedTask(self.readout, labelled_features, self._rng, drift))
            head.to(extractor.device)


def _weights_digest(module: nn.Module) -> str:
    return digest(serialised(module))


def _with_labels(features: Rows, images: LabelledImages) -> LabelledFeatures:
    return LabelledFeatures(torch.from_numpy(features), torch.tensor(images.labels))
