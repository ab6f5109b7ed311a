"""What the rest of evergrow asks of a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol

import torch
from torch import Tensor, nn

from evergrow.backbones.base import Backbone
from evergrow.backbones.vit import ViT
from evergrow.data.labelled import LabelledImages
from evergrow.heads.base import LabelledFeatures, Readout
from evergrow.heads.drift import Drift
from evergrow.utils.progress import Progress
from evergrow.utils.settings import Settings

Encoder = Callable[[Tensor], Tensor]
"""Takes normalised pixels, and gives float32 features, (batch, width)."""

ChoosingEncoder = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Takes normalised pixels, and gives the features and the prompt that each image drew on most, (batch,)."""

Notes = dict[str, Any]
"""What a method decided for one task, as JSON values. It is stored with the task, and `info` shows it."""


@dataclass(frozen=True)
class PastTask:
    classes: Sequence[str]
    notes: Notes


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


@dataclass(frozen=True)
class TrainingBudget:
    """How hard a task is trained."""

    rate: float = 1
    """The learning rate is multiplied by this."""
    views: int | None = None
    """Training sees at most so many images, repeats included."""


class Lesson(Protocol):
    """A task that is being learned, with the means of learning it."""

    images: LabelledImages
    number: int
    """Tasks count from 1."""
    budget: TrainingBudget | None
    """It is None where neither the method nor the head asks for a step."""
    readout: nn.Module | None
    """The head will keep this readout, so it is the one to train. Most heads keep none."""

    @property
    def settings(self) -> Any:
        """These are the method's, for this task."""

    def new_readout(self) -> nn.Module:
        """Make a linear readout over the task's classes, as the method starts one."""

    def features(self, images: LabelledImages) -> LabelledFeatures:
        """Encode some of the task's images with the method's present weights. No pass is made twice."""

    def total(self, statistic: Callable[[Any, Tensor], Tensor], purpose: str) -> Tensor:
        """Add up, in float64 on the CPU, what `statistic` makes of the backbone and the pixels of the task's images."""

    def mistakes(self, images: LabelledImages) -> int | None:
        """Count those of these images that the model would get wrong if it learned all the others with no training.

        It is None where the head cannot tell.
        """

    def train(self, readout: nn.Module, budget: TrainingBudget) -> None:
        """Train the readout, and what `Method.start_training` names."""


class Method(nn.Module):
    """Holds what is learned and nothing of the backbone. Its state dict is what gets saved.

    `add_task` and `start_training` get the task's own settings, which may differ from the model's in `per_task` keys.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    backbone_type: ClassVar[type[Backbone]] = ViT
    """Any other backbone is refused."""
    keyed: ClassVar[bool] = True
    """Its steps give keys. Guidance then acts on them, beside the features."""
    trains: ClassVar[bool] = True
    """It has weights that training moves."""
    widens: ClassVar[bool] = False
    """Its feature has `feature_width` numbers for each task so far. A step gives only the last task's."""

    def __init__(self, settings: Any, backbone: Any, rng: torch.Generator) -> None:
        super().__init__()

    def feature_width(self, backbone: Any) -> int:
        return backbone.width

    def encoder(self, backbone: Any) -> Encoder:
        """Do the work that depends on no image, once for all the batches that follow."""
        raise NotImplementedError

    def widening(self, backbone: Any) -> tuple[nn.Module, Encoder] | None:
        """Give the weights from before the last task, and an encoder of only what that task added to their feature."""
        return None

    @classmethod
    def training_budget(cls, settings: Any, classes: int, share: float) -> TrainingBudget | None:
        """Say how to train a task of so many classes that holds this share of all images so far. None takes no step."""
        return TrainingBudget()

    def add_task(self, task: NewTask, settings: Any, rng: torch.Generator) -> Notes:
        """Look at a new task and add the tensors that it needs. The caller moves them to the device."""
        return {}

    def learn_task(self, lesson: Lesson) -> Drift | None:
        """Learn the task that was just added. Give how that moved the features, if the method has measured it."""
        if lesson.budget:
            lesson.train(lesson.readout or lesson.new_readout(), lesson.budget)
        return None

    def start_training(self, backbone: Any, settings: Any) -> Training:
        return Training([], lambda pixels: Step(self.encoder(backbone)(pixels)))

    def new_readout(self, width: int, classes: int, rng: torch.Generator) -> nn.Module:
        """It starts at zero, since a short task ends before it has trained random weights away."""
        return Readout(torch.zeros(classes, width))

    def restore_tasks(self, tasks: PastTasks) -> None:
        for task in tasks():
            self.restore_task(task)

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


class SharedMethod(Method):
    """A method whose weights all tasks share. It keeps nothing of a class, which can then be revised or removed."""

    keyed = False

    def restore_tasks(self, tasks: PastTasks) -> None:
        pass


class PlainSettings(Settings):
    details: bool = False
    """A SigLIP's feature goes on with statistics of its patches, which show small defects. Others have none."""


class PlainMethod(SharedMethod):
    """A method that adds nothing to the backbone's layers, and so runs on any backbone."""

    settings_type: ClassVar[type[Settings]] = PlainSettings
    backbone_type = Backbone

    def __init__(self, settings: PlainSettings, backbone: Backbone, rng: torch.Generator) -> None:
        super().__init__(settings, backbone, rng)
        self.details = settings.details

    def feature_width(self, backbone: Backbone) -> int:
        return backbone.detailed_width if self.details else backbone.width

    def encoder(self, backbone: Backbone) -> Encoder:
        return backbone.detailed_features if self.details else backbone.features
