"""A method and a head together: all that a model has learned, and how it learns a task."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.backbones.base import Backbone
from evergrow.data.labelled import LabelledImages
from evergrow.errors import SettingsError
from evergrow.heads import HEADS
from evergrow.heads.base import (
    FinishedTask,
    Head,
    Judge,
    LabelledFeatures,
    ReadoutHead,
    RevisableHead,
    TextHead,
    Texts,
    WideningHead,
)
from evergrow.language.guidance import Guidance
from evergrow.methods import METHODS
from evergrow.methods.base import Method, NewTask, Notes, PastTask, PastTasks, TrainingBudget
from evergrow.model.passes import Passes
from evergrow.model.recipe import Recipe
from evergrow.model.review import Check
from evergrow.storage.records import digest
from evergrow.training.features import check_readable
from evergrow.training.feed import Examples
from evergrow.training.loop import Curves, Objective, train
from evergrow.training.seeds import torch_rng
from evergrow.utils.weights import serialised

COMPILE_FROM = 100_000
"""A task that shows a GPU so many images has its blocks compiled. A shorter one would mostly wait for that."""
TERMS = ("cross_entropy", "method", "guidance")


@dataclass(frozen=True)
class Outcome:
    """What learning a task brought to light."""

    notes: Notes
    lookalikes: dict[int, int] | None
    """These new classes each look like a known one, by their indices. It is None where the head cannot tell."""
    losses: Curves
    check: Check | None
    """The task's photos were classified so, each as if it had not been learned. Training would flatter that, so it is
    from before any."""
    judge: Judge | None
    """This is the head's, if the check has made it already."""


class Leaving(NamedTuple):
    """Photos that are to be taken out of their classes."""

    images: LabelledImages
    class_indices: Sequence[int]
    kept: Sequence[int]
    """The classes with these indices remain."""


@dataclass(frozen=True)
class Task:
    images: LabelledImages
    class_indices: Sequence[int]
    """The task's classes have these indices among all, once `leaving` has left."""
    earlier: Sequence[PastTask]
    budget: TrainingBudget | None
    texts: tuple[Sequence[int], Texts] | None = None
    """The new classes, by their indices, have these texts."""
    leaving: Leaving | None = None
    """These are some of `images`, which move here from other classes."""
    vouched: bool = False
    """This says that `images` need not be found readable before training."""


class Learner(nn.Module):
    def __init__(self, method: Method, head: Head, width: int) -> None:
        super().__init__()
        self.method, self.head, self.width = method, head, width

    @classmethod
    def new(cls, recipe: Recipe, backbone: Backbone) -> Self:
        """Make one that has learned nothing. Raises SettingsError if the method does not suit the backbone."""
        kind = METHODS[recipe.model.method]
        if not isinstance(backbone, kind.backbone_type):
            raise SettingsError(
                f"The method {recipe.model.method} needs a plain ViT or DINOv2, and {backbone.pretraining.name} is "
                "neither. Choose such a backbone, or the recipe default or fast, which take any."
            )
        method = kind(recipe.method, backbone, torch_rng(recipe.training.seed))
        width = method.feature_width(backbone)
        return cls(method, HEADS[recipe.model.head](recipe.head, width), width).to(backbone.device)

    def learn(self, task: Task, recipe: Recipe, passes: Passes) -> Outcome:
        """Add a task. An error can leave it half added, so use a copy."""
        images, earlier = task.images, task.earlier
        number, device = len(earlier) + 1, passes.extractor.device
        rng = torch_rng(recipe.training.seed, number)
        if task.budget and not task.vouched:
            check_readable([images], passes.extractor.ranks, passes.progress, f"Task {number}, checking")
        names = [*(past.classes for past in earlier), images.classes]
        guidance = recipe.guide(names, passes.progress) if task.budget else None
        lesson = _Lesson(self, recipe, passes, guidance, task.class_indices, images, number, task.budget, rng)
        if task.leaving:
            self.forget(task.leaving, lesson.features(task.leaving.images))
        if task.texts:
            self.set_texts(*task.texts)
        if isinstance(self.head, ReadoutHead):
            lesson.readout = lesson.new_readout()

        means = partial(passes.frozen_means, images, f"Task {number}, comparing classes")
        notes = self.method.add_task(NewTask(images.classes, means, earlier, passes.progress), recipe.method, rng)
        self.to(device).requires_grad_(False)
        drift = self.method.learn_task(lesson)

        readout = lesson.readout and lesson.readout.requires_grad_(False).cpu()
        finished = FinishedTask(task.class_indices, readout, partial(lesson.features, images), rng, drift)
        lookalikes = self.head.cpu().lookalikes(finished)
        self.head.add_task(finished)
        self.to(device)
        judge = self.head.judge() if self.head.can_leave_out and not lesson.losses else None
        check = lesson.check(self.head, judge, images) if judge else lesson.untrained
        return Outcome(notes, lookalikes, lesson.losses, check, judge)

    def forget(self, leaving: Leaving, sample: LabelledFeatures) -> None:
        """This leaves the head on the CPU."""
        assert isinstance(self.head, RevisableHead)
        self.head.cpu().forget(sample, leaving.class_indices)
        self.head.keep(leaving.kept)

    def set_texts(self, class_indices: Sequence[int], texts: Texts) -> None:
        """This leaves the head on the CPU."""
        assert isinstance(self.head, TextHead)
        self.head.cpu().set_texts(class_indices, texts)

    def restore(self, classes: int, tasks: PastTasks, weights: Mapping[str, Tensor]) -> None:
        """Take saved weights. `tasks` is called only by a method or a head that has tensors for each task."""
        self.method.restore_tasks(tasks)
        self.head.restore(classes)
        if isinstance(self.head, WideningHead):
            for task in tasks():
                self.head.restore_task(len(task.classes))
        if isinstance(self.head, ReadoutHead):
            for task in tasks():
                self.head.restore_readout(self.method.new_readout(self.width, len(task.classes), torch.Generator()))
        self.load_state_dict(weights)
        self.requires_grad_(False)


@dataclass
class _Lesson:
    """What `Method.learn_task` works with. `evergrow.methods.base.Lesson` describes it."""

    _learner: Learner
    _recipe: Recipe
    _passes: Passes
    _guidance: Guidance | None
    _class_indices: Sequence[int]
    images: LabelledImages
    number: int
    budget: TrainingBudget | None
    _rng: torch.Generator
    readout: nn.Module | None = None
    losses: Curves = field(default_factory=dict)
    untrained: Check | None = None
    _measured: dict[str, dict[int, Tensor]] = field(default_factory=dict)
    """These are features, by the method's weights and by the image's row."""

    @property
    def settings(self) -> Any:
        return self._recipe.method

    def new_readout(self) -> nn.Module:
        return self._learner.method.new_readout(self._learner.width, len(self.images.classes), self._rng)

    def features(self, images: LabelledImages) -> LabelledFeatures:
        method, rows = self._learner.method, images.rows.tolist()
        measured = self._measured.setdefault(digest(serialised(method)), {})
        if missing := images.subset([index for index, row in enumerate(rows) if row not in measured]):
            features = self._passes.features(method, missing, f"Task {self.number}, measuring classes").features
            measured.update(zip(missing.rows.tolist(), features, strict=True))
        return LabelledFeatures(torch.stack([measured[row] for row in rows]), torch.tensor(images.labels))

    def total(self, statistic: Callable[[Any, Tensor], Tensor], purpose: str) -> Tensor:
        measure = partial(statistic, self._passes.extractor.backbone)
        return self._passes.total(self._learner.method, measure, self.images, f"Task {self.number}, {purpose}")

    def mistakes(self, images: LabelledImages) -> int | None:
        if not (head := self._learner.head).can_leave_out:
            return None
        head = copy.deepcopy(head).cpu()
        head.add_task(FinishedTask(self._class_indices, None, partial(self.features, images), self._rng))
        self.untrained = self.check(head, head.judge(), images)
        return self.untrained.mistakes() if self.untrained else 0

    def check(self, head: Head, judge: Judge, images: LabelledImages) -> Check | None:
        """`head` has learned these images."""
        left_out = head.left_out(judge, self.features(images), self._class_indices)
        return left_out and Check(images, left_out)

    def train(self, readout: nn.Module, budget: TrainingBudget) -> None:
        extractor = self._passes.extractor
        settings, per_class = self._recipe.training.under(budget, self.images.counts())
        shown = self.images.thinned(per_class)
        is_long = extractor.device.type == "cuda" and settings.epochs * len(shown) >= COMPILE_FROM
        backbone = extractor.backbone.for_training(extractor.view_size(settings), is_long)
        objective = self._objective(backbone, readout.to(extractor.device))
        progress, checkpoint = self._passes.progress, self._passes.checkpoint
        self.losses = train(extractor, objective, shown, settings, self.number, progress, checkpoint)
        self._learner.requires_grad_(False)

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
        return Objective(groups, loss, training.prepare, not method.needs_whole_batches(), TERMS, training.optimiser)
