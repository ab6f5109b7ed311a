"""A method on its device, with its head if that is a PyTorch module too: how it encodes, and how it learns a task."""

from collections.abc import Callable, Sequence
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
from evergrow.errors import SettingsError
from evergrow.heads.arrays import Rows
from evergrow.heads.base import Scorer, Tensors
from evergrow.heads.drift import Drift
from evergrow.recipes.components import Guidance, Notes, PastTask
from evergrow.recipes.recipe import Recipe
from evergrow.recipes.settings import TrainingBudget
from evergrow.research.backbones.base import Backbone
from evergrow.research.backbones.transformer import Transformer
from evergrow.research.heads.base import FinishedTask, Head, LabelledFeatures
from evergrow.research.methods.base import Method, NewTask, PastTasks
from evergrow.research.methods.plain import PLAIN_METHODS
from evergrow.research.methods.weights import serialised
from evergrow.research.training.features import FeatureExtractor
from evergrow.research.training.feed import Examples
from evergrow.research.training.loop import Curves, Objective, train
from evergrow.research.training.seeds import torch_rng
from evergrow.research.training.tracing import traced
from evergrow.storage.records import digest

COMPILE_FROM = 100_000
"""A task that shows a GPU so many images has its blocks compiled. A shorter one would mostly wait for that."""
TERMS = ("cross_entropy", "method", "guidance")


class Learner(nn.Module):
    def __init__(self, recipe: Recipe, extractor: FeatureExtractor) -> None:
        """Make one that has learned nothing. Raises SettingsError if the method does not suit the backbone."""
        super().__init__()
        kind, backbone = PLAIN_METHODS.get(recipe.model.method, recipe.method_type), extractor.backbone
        assert issubclass(kind, Method)
        if not isinstance(backbone, kind.backbone_type):
            raise SettingsError(
                f"The method {recipe.model.method} needs a plain ViT or DINOv2, and {backbone.pretraining.name} is "
                "neither. Choose such a backbone, or the recipe classic, which has one."
            )
        self.extractor = extractor
        with extractor.working("the model"):
            self.method = kind(recipe.method, backbone, torch_rng(recipe.training.seed))
            self.width = self.method.feature_width(backbone)
            self.head = recipe.head_type(recipe.head, self.width) if issubclass(recipe.head_type, Head) else None
            self.to(extractor.device).requires_grad_(False)

    def restore(self, tensors: Tensors, classes: int, tasks: PastTasks) -> None:
        """Take saved weights. `tasks` is called only by a method or a head that has tensors for each task."""
        with self.extractor.working("the model"):
            for task in () if self.method.is_shared else tasks():
                self.method.restore_task(task)
            if self.head:
                self.head.restore(classes)
                for count in (len(task.classes) for task in tasks()):
                    self.head.restore_task(
                        count, partial(self.method.new_readout, self.width, count, torch.Generator())
                    )
            self.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
            self.to(self.extractor.device).requires_grad_(False)

    def tensors(self) -> Tensors:
        with self.extractor.working("the model"):
            return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    def encoder(self) -> Encoder:
        method, extractor = self.method, self.extractor
        with extractor.working("the model"):
            name = digest(serialised(method))
            encoder = extractor.encoder(name, method.encoder(extractor.backbone), method.needs_whole_batches())
            if widening := method.widening(extractor.backbone):
                return replace(encoder, widens=(digest(serialised(widening[0])), extractor.encoder(name, widening[1])))
        return encoder

    def graph(self, with_head: bool = False) -> Graph:
        """Return an ONNX graph from `pixels` to `features`, or with the head to `logits` and `doubt`."""
        extractor = self.extractor
        with extractor.working("the export"):
            encode = self.method.encoder(extractor.backbone)
            if not (with_head and self.head):
                return traced(encode, extractor.image_size, ["features"], self)
            judge = self.head.judge()
            return traced(lambda pixels: judge(encode(pixels)), extractor.image_size, ["logits", "doubt"], self)

    def choosing_encoder(self) -> Encoder | None:
        """Give one whose features end with the prompt that the image drew on most, if the method chooses any."""
        method, extractor = self.method, self.extractor
        with extractor.working("the model"):
            name, choosing = f"{digest(serialised(method))}, choosing", method.choosing_encoder(extractor.backbone)
        if not choosing:
            return None
        return extractor.encoder(
            name, lambda pixels: torch.column_stack(choosing(pixels)), method.needs_whole_batches()
        )

    def frozen_means(self, images: LabelledImages, passes: Passes, title: str) -> Tensor:
        """Give each class's mean feature from the unprompted backbone."""
        features = passes.embeddings(self.extractor.encoder("frozen", self.extractor.backbone.features), images, title)
        return self.extractor.send(_labelled(features, images).means())

    def scorer(self) -> Scorer:
        assert self.head
        extractor = self.extractor
        with extractor.working("the model"):
            judge = self.head.judge()

        def score(features: Rows) -> tuple[Rows, Rows]:
            with extractor.working("a batch"), torch.no_grad():
                logits, novelty = judge(extractor.send(features))
                return logits.cpu().numpy(), novelty.cpu().numpy()

        return score

    def learn(
        self,
        images: LabelledImages,
        earlier: Sequence[PastTask],
        recipe: Recipe,
        budget: TrainingBudget | None,
        passes: Passes,
        class_means: Rows | None,
    ) -> "Lesson":
        """Have the method learn a task. An error can leave it half learned."""
        number, names = len(earlier) + 1, [*(past.classes for past in earlier), images.classes]
        with self.extractor.working("this task"):
            guidance = recipe.guide(names, passes.progress) if budget else None
            rng, means = torch_rng(recipe.training.seed, number), class_means
            lesson = Lesson(self, recipe, passes, guidance, rng, images, number, budget, means)
            if recipe.head_type.keeps_readouts:
                lesson.readout = lesson.new_readout()
            frozen_means = partial(self.frozen_means, images, passes, f"Task {number}, comparing classes")
            task = NewTask(images.classes, frozen_means, earlier, passes.progress)
            lesson.notes = self.method.add_task(task, recipe.method, rng)
            self.to(self.extractor.device).requires_grad_(False)
            self.method.learn_task(lesson)
        return lesson


@dataclass
class Lesson:
    """What `Method.learn_task` works with. `evergrow.research.methods.base.Lesson` describes it."""

    _learner: Learner
    _recipe: Recipe
    _passes: Passes
    _guidance: Guidance | None
    _rng: torch.Generator
    images: LabelledImages
    number: int
    budget: TrainingBudget | None
    class_means: Rows | None
    readout: nn.Module | None = None
    notes: Notes = field(default_factory=dict)
    losses: Curves = field(default_factory=dict)

    @property
    def settings(self) -> Any:
        return self._recipe.method

    def new_readout(self) -> nn.Module:
        return self._learner.method.new_readout(self._learner.width, len(self.images.classes), self._rng)

    def total(self, statistic: Callable[[Any, Tensor], Tensor], purpose: str) -> Tensor:
        extractor, name = self._learner.extractor, f"{digest(serialised(self._learner.method))}, {purpose}"
        encoder = extractor.summing_encoder(name, partial(statistic, extractor.backbone))
        return torch.tensor(self._passes.total(encoder, self.images, f"Task {self.number}, {purpose}"))

    def train(self, readout: nn.Module, budget: TrainingBudget) -> None:
        extractor = self._learner.extractor
        settings, per_class = self._recipe.training.under(budget, self.images.counts())
        shown = self.images.thinned(per_class)
        is_long = extractor.device.type == "cuda" and settings.epochs * len(shown) >= COMPILE_FROM
        backbone = extractor.backbone.for_training(extractor.view_size(settings), is_long)
        objective = self._objective(backbone, readout.to(extractor.device))
        progress, checkpoint = self._passes.progress, self._passes.checkpoint
        self.losses = train(extractor, objective, shown, settings, self.number, progress, checkpoint)
        self._learner.requires_grad_(False)

    def add_to_head(self, features: Callable[[], Rows], drift: Drift | None) -> None:
        """End the task for a head that is a PyTorch module. `features` gives those of all the task's images."""
        head, extractor = self._learner.head, self._learner.extractor
        assert head
        with extractor.working("this task"):
            readout = self.readout and self.readout.requires_grad_(False).cpu()
            sample = cache(lambda: _labelled(features(), self.images))
            head.cpu().add_task(FinishedTask(readout, sample, self._rng, drift))
            head.to(extractor.device)

    def _objective(self, backbone: Backbone, readout: nn.Module) -> Objective:
        """The cross-entropy is over this task's classes only."""
        method, guidance = self._learner.method, self._guidance
        assert guidance
        training = method.start_training(backbone, self._recipe.method)

        def loss(examples: Examples, *prepared: Tensor) -> Tensor:
            step = training.step(examples.pixels, *prepared)
            if step.keys is None and method.keyed and guidance.guides:
                raise SettingsError(
                    f"The guidance {self._recipe.model.guidance} acts on keys, and the steps of the method "
                    f"{self._recipe.model.method} give none. Give them in Step, or set keyed = False in its class."
                )
            keys = step.keys if method.keyed else None
            guided = guidance.loss(step.features, keys, examples.labels, examples.draws)
            entropy = F.cross_entropy(readout(step.features), examples.labels)
            return torch.stack([entropy.new_zeros(()) + term for term in (entropy, step.loss, guided)])

        groups = [(list(readout.parameters()), 1.0), *training.groups]
        # A plug-in or a model of timm's may draw or count in Python, which a replayed step would skip.
        replayable = isinstance(backbone, Transformer) and not self._recipe.has_plug_ins()
        divisible = not method.needs_whole_batches()
        return Objective(groups, loss, training.prepare, divisible, TERMS, training.optimiser, replayable)


def _labelled(features: Rows, images: LabelledImages) -> LabelledFeatures:
    return LabelledFeatures(torch.from_numpy(features), torch.tensor(images.labels))
