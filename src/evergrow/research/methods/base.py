"""What the rest of evergrow asks of a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol

import torch
from torch import Tensor, nn

from evergrow.data.labelled import LabelledImages
from evergrow.heads.arrays import Rows
from evergrow.recipes.registry import MethodTraits, Notes, PastTask, TrainingBudget
from evergrow.research.backbones.base import Backbone
from evergrow.research.backbones.vit import ViT
from evergrow.research.heads.base import Readout
from evergrow.utils.progress import Progress

Encoder = Callable[[Tensor], Tensor]
"""Takes normalised pixels, and gives float32 features, (batch, width)."""

ChoosingEncoder = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Takes normalised pixels, and gives the features and the prompt that each image drew on most, (batch,)."""

PastTasks = Callable[[], Sequence[PastTask]]
"""Gives a model's tasks. It reads the whole log, so what needs no task does not call it."""


@dataclass(frozen=True)
class NewTask:
    classes: Sequence[str]
    class_means: Callable[[], Tensor]
    """Gives each class's mean feature from the unprompted backbone, (classes, width), by a pass over the images."""
    earlier: Sequence[PastTask]
    progress: Progress


@dataclass(frozen=True)
class Step:
    """A batch's pass in training."""

    features: Tensor
    loss: Tensor | float = 0
    """This is added to the cross-entropy, and like it is a mean over the images."""
    keys: Tensor | None = None
    """Guidance acts on these: (batch, count, width), or (1, count, width) where all images share them."""


@dataclass(frozen=True)
class Optimiser:
    kind: Literal["adam", "sgd"] = "adam"
    """SGD has a momentum of 0.9."""
    weight_decay: float = 0


@dataclass(frozen=True)
class Training:
    """How a method trains in the current task."""

    groups: list[tuple[list[nn.Parameter], float]]
    """These parameters move, each group at its share of the learning rate. All others stay frozen."""
    step: Callable[..., Step]
    """Takes normalised pixels, then what `prepare` gave. It may get a batch as several micro-batches."""
    prepare: Callable[[], Sequence[Tensor]] = tuple
    """Does the work that depends on no image. It and its backward pass run once for each batch."""
    optimiser: Optimiser = field(default_factory=Optimiser)


class Lesson(Protocol):
    """A task that is being learned, with the means of learning it."""

    images: LabelledImages
    number: int
    """Tasks count from 1."""
    budget: TrainingBudget | None
    """It is None where neither the method nor the head asks for a step."""
    class_means: Rows | None
    """For a plain method that trains, these are the classes' mean features before it does."""
    readout: nn.Module | None
    """The head will keep this readout, so it is the one to train. Most heads keep none."""

    @property
    def settings(self) -> Any:
        """These are the method's, for this task."""

    def new_readout(self) -> nn.Module:
        """Make a linear readout over the task's classes, as the method starts one."""

    def total(self, statistic: Callable[[Any, Tensor], Tensor], purpose: str) -> Tensor:
        """Add up, in float64 on the CPU, what `statistic` makes of the backbone and the pixels of the task's images."""

    def train(self, readout: nn.Module, budget: TrainingBudget) -> None:
        """Train the readout, and what `Method.start_training` names."""


class Method(MethodTraits, nn.Module):
    """Holds what is learned and nothing of the backbone. Its state dict is what gets saved.

    `add_task` and `start_training` get the task's own settings, which may differ from the model's in `per_task` keys.
    """

    backbone_type: ClassVar[type[Backbone]] = ViT
    """Any other backbone is refused."""

    def __init__(self, settings: Any, backbone: Any, rng: torch.Generator) -> None:
        super().__init__()

    @classmethod
    def needs_vit(cls) -> bool:
        return cls.backbone_type is not Backbone

    def feature_width(self, backbone: Any) -> int:
        return backbone.width

    def encoder(self, backbone: Any) -> Encoder:
        """Do the work that depends on no image, once for all the batches that follow."""
        raise NotImplementedError

    def widening(self, backbone: Any) -> tuple[nn.Module, Encoder] | None:
        """Give the weights from before the last task, and an encoder of only what that task added to their feature."""
        return None

    def add_task(self, task: NewTask, settings: Any, rng: torch.Generator) -> Notes:
        """Look at a new task and add the tensors that it needs. The caller moves them to the device."""
        return {}

    def learn_task(self, lesson: Lesson) -> None:
        """Learn the task that was just added."""
        if lesson.budget:
            lesson.train(lesson.readout or lesson.new_readout(), lesson.budget)

    def start_training(self, backbone: Any, settings: Any) -> Training:
        return Training([], lambda pixels: Step(self.encoder(backbone)(pixels)))

    def new_readout(self, width: int, classes: int, rng: torch.Generator) -> nn.Module:
        """It starts at zero, since a short task ends before it has trained random weights away."""
        return Readout(torch.zeros(classes, width))

    def restore_task(self, task: PastTask) -> None:
        """Add tensors of the shapes that `add_task` added, for a saved state to fill."""

    def needs_whole_batches(self) -> bool:
        """Say whether an image's feature depends on its batch, which then must never be split."""
        return False

    def choosing_encoder(self, backbone: Any) -> ChoosingEncoder | None:
        """Give `encoder` with each image's choice among the prompts, if it has one, for a benchmark to measure."""
        return None

    def prompt_tasks(self, choices: Tensor, tasks: Tensor) -> Tensor:
        """Give the task, from 0, that each chosen prompt belongs to. `tasks` are those of the images that chose."""
        return choices
