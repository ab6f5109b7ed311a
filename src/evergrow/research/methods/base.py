"""The interface between a continual-learning method and the rest of evergrow.

evergrow calls a `Method` in three situations:

- To learn a task, it calls `add_task`, `learn_task` and `finish_task`. The training loop that `learn_task` runs calls
  `start_training` to find out which parameters to train and how to compute a `Step`.
- To predict, it calls `encoder` once and applies the returned function to every batch.
- To load a saved model, it constructs the method, calls `restore_task` for each task, and loads the state dict.

docs/how-to/extend.md has a complete example.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol

import torch
from torch import Tensor, nn

from evergrow.data.labelled import LabelledImages
from evergrow.errors import SettingsError
from evergrow.heads.arrays import Rows
from evergrow.recipes.components import MethodTraits, Notes, PastTask
from evergrow.recipes.settings import TrainingBudget
from evergrow.research.backbones.base import Backbone
from evergrow.research.backbones.vit import ViT
from evergrow.research.heads.base import Readout
from evergrow.utils.reporting import Progress

Encoder = Callable[[Tensor], Tensor]
"""A function from normalised pixels, (batch, 3, size, size), to float32 features, (batch, width)."""

ChoosingEncoder = Callable[[Tensor], tuple[Tensor, Tensor]]
"""An `Encoder` that also returns the index of the prompt that each image relied on most, (batch,)."""

PastTasks = Callable[[], Sequence[PastTask]]
"""A function that returns a model's tasks. It reads the model's whole log, so call it only when they are needed."""


@dataclass(frozen=True)
class NewTask:
    """What `Method.add_task` is told about the task that is about to be learned."""

    classes: Sequence[str]
    """The names of the task's classes, in the order of their labels."""
    class_means: Callable[[], Tensor]
    """Returns each class's mean feature under the unprompted backbone, (classes, width).

    Calling this function costs a pass over the task's images.
    """
    earlier: Sequence[PastTask]
    """The tasks that the model has already learned, oldest first."""
    progress: Progress
    """Where to report slow work, such as a download."""


@dataclass(frozen=True)
class LearnedTask:
    """What `Method.finish_task` is told about the task that has just been trained."""

    classes: Sequence[str]
    """The names of the task's classes, in the order of their labels."""
    batches: Callable[[], Iterator[tuple[Tensor, Tensor]]]
    """Yields all the task's images in batches, as normalised pixels, (batch, 3, size, size), and labels, (batch,).

    The images are prepared as for prediction, and both tensors are on the backbone's device. Each call is a new pass.
    """
    readout: nn.Module | None
    """The readout that was trained last, which turns features into the task's logits. It is None without training."""


@dataclass(frozen=True)
class Step:
    """The result of a method's forward pass on one training batch."""

    features: Tensor
    """The features, (batch, width). The training loop turns them into logits and computes the cross-entropy."""
    loss: Tensor | float = 0
    """The method's own loss, a scalar that is added to the cross-entropy.

    It must be a mean over the images, not a sum, because a batch may be split into micro-batches.
    """
    keys: Tensor | None = None
    """The prompt keys that LGCL's task loss acts on, or None if the method has no keys.

    The shape is (batch, keys, key width), or (1, keys, key width) if all images use the same keys.
    """


@dataclass(frozen=True)
class Optimiser:
    """Which optimiser the training loop creates for a task."""

    kind: Literal["adam", "sgd"] = "adam"
    """Adam, or SGD with a momentum of 0.9."""
    weight_decay: float = 0
    """The weight of an L2 penalty, which is added to the gradients."""

    def __post_init__(self) -> None:
        if self.kind not in ("adam", "sgd"):
            raise SettingsError(f"An Optimiser's kind cannot be {self.kind!r}. Use 'adam' or 'sgd'.")


@dataclass(frozen=True)
class Training:
    """How a method is trained on the current task. `Method.start_training` returns one."""

    groups: list[tuple[list[nn.Parameter], float]]
    """The parameters to train, as pairs of a list of parameters and a multiplier for their learning rate.

    All of the method's other parameters stay frozen.
    """
    step: Callable[..., Step]
    """The forward pass, called as `step(pixels, *prepare())` with normalised pixels, (batch, 3, size, size).

    A batch may be split into micro-batches, with one call for each. The function must not change any state, because
    resuming an interrupted task restores only the parameters in `groups`.
    """
    prepare: Callable[[], Sequence[Tensor]] = tuple
    """Computes the tensors that depend on the parameters but not on the images. By default there are none.

    Its forward and backward passes run once per batch, however many micro-batches there are.
    """
    optimiser: Optimiser = field(default_factory=Optimiser)
    """The optimiser for `groups` and the readout. The default is Adam without weight decay."""
    with_labels: bool = False
    """Whether `step` also gets the labels, as `step(pixels, labels, *prepare())`.

    The labels, (batch,), are indices into the current task's classes.
    """


class TaskContext(Protocol):
    """What `Method.learn_task` works with: the current task's data, and access to the training loop."""

    images: LabelledImages
    """The task's training images."""
    number: int
    """The task's number, counted from 1."""
    budget: TrainingBudget | None
    """How much to train, or None if neither the method nor the head needs any training on this task."""
    class_means: Rows | None
    """The classes' mean features before training, (classes, width). Only the method `norms` is given them."""
    readout: nn.Module | None
    """The readout to train if the head is going to keep it. It is None for the heads that keep no readouts."""

    @property
    def settings(self) -> Any:
        """The method's settings for this task."""

    def new_readout(self) -> nn.Module:
        """Create an untrained readout for the task's classes, using `Method.new_readout`."""

    def total(self, statistic: Callable[[Any, Tensor], Tensor], purpose: str) -> Tensor:
        """Return the sum of `statistic(backbone, pixels)` over all batches of the task, in float64 on the CPU.

        `purpose` labels the progress bar.
        """

    def train(self, readout: nn.Module, budget: TrainingBudget) -> None:
        """Run the training loop on `readout` and on the parameters that `Method.start_training` lists."""


class Method(MethodTraits, nn.Module):
    """The base class of methods, which adapt a frozen backbone with a small set of learned weights.

    A method's state dict is what gets saved, so a method must not keep a reference to the backbone. Every function
    that needs the backbone receives it as an argument.

    A subclass must implement `encoder`, and overrides `start_training` if it has weights to train. If it adds weights
    for each task, it also overrides `add_task` and `restore_task`. Everything else is optional.

    A subclass describes itself with class attributes. `MethodTraits` has the full list, and these are the usual ones:

    - `settings_type`: a subclass of `Settings`, whose fields become recipe keys.
    - `keyed`: whether each `Step` has `keys` for LGCL to act on. The default is True.
    - `backbone_type`: the kind of backbone that the method needs. The default is `ViT`.
    """

    backbone_type: ClassVar[type[Backbone]] = ViT
    """The kind of backbone that the method needs: `ViT`, or `Backbone` if any will do. Other kinds are refused."""

    def __init__(self, settings: Any, backbone: Any, rng: torch.Generator) -> None:
        """Create the weights that all tasks share.

        Args:
            settings: An instance of `settings_type`.
            backbone: An instance of `backbone_type`, from which to read sizes and initial values.
            rng: The only source of random numbers that the method may use. It is a generator on the CPU.
        """
        super().__init__()

    @classmethod
    def needs_vit(cls) -> bool:
        """Return whether the method works only on a plain ViT."""
        return cls.backbone_type is not Backbone

    def feature_width(self, backbone: Any) -> int:
        """Return the length of a feature vector. The default is the backbone's width."""
        return backbone.width

    # Learning a task

    def add_task(self, task: NewTask, settings: Any, rng: torch.Generator) -> Notes:
        """Add the weights that a new task needs. The caller moves them to the device afterwards.

        Args:
            task: The task that is about to be learned.
            settings: The settings for this task. They may differ from the model's in the keys that the settings class
                lists in `per_task`.
            rng: The only source of random numbers that the method may use.

        Returns:
            Notes about the task, as a JSON object. They are stored with the task, shown by `evergrow info`, and passed
            to `restore_task`.
        """
        return {}

    def learn_task(self, context: TaskContext) -> None:
        """Learn the task that was just added. Override this to do extra work before or after the training loop."""
        if context.budget:
            readout = context.readout or context.new_readout()
            context.train(readout, context.budget)

    def finish_task(self, task: LearnedTask, backbone: Any, settings: Any) -> None:
        """Do any work that needs the trained weights and the task's images, such as storing each class's mean feature.

        This runs before the head sees the task. Whatever it adds to the state dict is saved, so `restore_task` must
        add tensors of the same shapes.
        """

    def start_training(self, backbone: Any, settings: Any) -> Training:
        """Return the parameters to train and the forward pass for the current task.

        `settings` are this task's, as in `add_task`. By default only the readout is trained.
        """

        def step(pixels: Tensor) -> Step:
            encode = self.encoder(backbone)
            return Step(encode(pixels))

        return Training(groups=[], step=step)

    def new_readout(self, width: int, classes: int, rng: torch.Generator) -> nn.Module:
        """Create the layer that turns features into one task's logits during training.

        The default is a linear layer that starts at zero, because a short task would end before it had overcome random
        initial weights.
        """
        return Readout(torch.zeros(classes, width))

    # Loading a saved model

    def restore_task(self, task: PastTask) -> None:
        """Add weights of the same shapes as `add_task` added for this task, so that a saved state dict can be loaded.

        Their values do not matter. `task.classes` has the class names, and `task.notes` is what `add_task` returned.
        """

    # Predicting

    def encoder(self, backbone: Any) -> Encoder:
        """Return the function from normalised pixels to features, using the weights of all tasks so far.

        The function is reused for many batches, so do any work that does not depend on the images before returning it.
        """
        raise NotImplementedError

    def needs_whole_batches(self) -> bool:
        """Return whether an image's features depend on the rest of its batch. If so, batches are never split."""
        return False

    # Optional support for benchmarks

    def widening(self, backbone: Any) -> tuple[nn.Module, Encoder] | None:
        """Let a benchmark reuse the previous task's features, if each task only appends columns to them.

        Returns:
            None for most methods. Otherwise a module with the state dict that the method had before the latest task,
            which identifies the features to reuse, and an encoder for just the columns that the latest task appended.
        """
        return None

    def choosing_encoder(self, backbone: Any) -> ChoosingEncoder | None:
        """Return an encoder that also reports which prompt each image chose, or None if the method makes no choice.

        A benchmark uses it to measure how often an image chooses a prompt of its own task.
        """
        return None

    def prompt_tasks(self, choices: Tensor, tasks: Tensor) -> Tensor:
        """Return the index of the task that each chosen prompt belongs to, (images,).

        `choices` are the prompts that `choosing_encoder` reported, and `tasks` are the images' true tasks, counted
        from 0. Both have the shape (images,). By default, prompt i belongs to task i.
        """
        return choices
