"""What the rest of evergrow asks of a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from evergrow.backbone.vit import Stem, ViT
from evergrow.errors import SettingsError
from evergrow.language.similarity import Classes
from evergrow.progress import Progress
from evergrow.settings import Settings

Encoder = Callable[[Tensor], Tensor]
"""From normalised pixels to float32 features, (batch, width)."""

ChoosingEncoder = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From normalised pixels to the features, and to the prompt that each image drew on most, (batch,)."""

Notes = dict[str, Any]
"""What a method decided for one task, as JSON values. It is stored with the task, and `info` shows it."""


@dataclass(frozen=True)
class PastTask:
    classes: Sequence[str]
    notes: Notes


@dataclass(frozen=True)
class NewTask:
    classes: Sequence[str]
    class_means: Callable[[], Tensor]
    """Each class's mean feature from the unprompted backbone, (classes, width). Costs a pass over the images."""
    earlier: Sequence[PastTask]
    progress: Progress


@dataclass(frozen=True)
class Step:
    """A batch's pass in training."""

    features: Tensor
    loss: Tensor | float = 0
    """Added to the cross-entropy. Like it, a mean over the images."""
    keys: Tensor | None = None
    """The keys that guidance acts on: (batch, count, width), or (1, count, width) where all images share them."""


@dataclass(frozen=True)
class Training:
    """How a method trains in the current task."""

    groups: list[tuple[list[nn.Parameter], float]]
    """Parameters, with the share of the learning rate at which they move. All others stay frozen."""
    step: Callable[..., Step]
    """Takes normalised pixels, then what `prepare` gave. It may get a batch in several portions."""
    prepare: Callable[[], Sequence[Tensor]] = tuple
    """The work that depends on no image. It and its backward pass run once for each batch."""


@dataclass(frozen=True)
class Effort:
    """How hard a task is trained."""

    rate: float = 1
    """The share of the learning rate."""
    views: int | None = None
    """The most images that training sees, repeats included."""


class Method(nn.Module):
    """Holds what is learned and nothing of the backbone. Its state dict is what gets saved.

    `add_task` and `start_training` get the task's own settings, which may differ from the model's in `per_task` keys.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    trains: ClassVar[bool] = True
    """Whether the method has anything to learn by gradient steps."""
    keyed: ClassVar[bool] = True
    """Whether its steps give keys, which guidance needs."""
    grows: ClassVar[bool] = False
    """Whether it keeps nothing of any one class, so that a class can get more images or be removed."""
    anchored: ClassVar[bool] = False
    """Whether features are measured before training too: to start the readout, and to tell the head of their drift."""
    readout_norm: ClassVar[bool] = False
    """Whether a LayerNorm stands between its feature and the linear readout."""
    readout_spread: ClassVar[float] = 0
    """The deviation of the readout's first weights. A short task ends before it has trained random ones away."""
    batch_vote = False
    """Whether an image's feature depends on its batch, which then must never be split."""

    def __init__(self, settings: Any, vit: ViT, rng: torch.Generator) -> None:
        super().__init__()

    @classmethod
    def effort(cls, settings: Any, classes: int, share: float) -> Effort | None:
        """For a task of so many classes that holds this share of all images so far. None: it takes no step."""
        return Effort() if cls.trains else None

    def add_task(self, task: NewTask, settings: Any, rng: torch.Generator) -> Notes:
        """Look at a new task and add the tensors that it needs. The caller moves them to the device."""
        return {}

    def restore_task(self, task: PastTask) -> None:
        """Add tensors of the shapes that `add_task` added, for a saved state to fill."""

    def start_training(self, vit: ViT, settings: Any) -> Training:
        return Training([], lambda pixels: Step(self.encoder(vit)(pixels)))

    def encoder(self, vit: ViT) -> Encoder:
        """Do the work that depends on no image, once for all the batches that follow."""
        raise NotImplementedError

    def choosing_encoder(self, vit: ViT) -> ChoosingEncoder | None:
        """`encoder`, for a method whose images choose among prompts. A benchmark measures how well they do."""
        return None

    def prompt_tasks(self, choices: Tensor, tasks: Tensor) -> Tensor:
        """The task, from 0, that each chosen prompt belongs to. `tasks` are those of the images that chose them."""
        return choices

    def known_classes(self, tasks: Sequence[PastTask]) -> Classes:
        """What the method keeps of `tasks` to compare a new one with."""
        raise SettingsError("This model's method does not compare tasks. Name two sets of classes instead.")


def query(vit: ViT, images: Tensor | Stem) -> Tensor:
    """The unprompted backbone's class token. Nothing in that pass has a gradient."""
    return vit(images)[:, 0]


def heaviest_task(weights: Sequence[Tensor], counts: Sequence[int]) -> Tensor:
    """For each image, the task whose components have the greatest mean absolute weight.

    `weights` are (batch, components) for each block, and `counts` says how many components each task added.
    """
    sizes = torch.stack(list(weights)).abs().mean(0)
    return torch.stack([part.mean(1) for part in sizes.split(list(counts), dim=1)]).argmax(0)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Between the rows of (batch, width) and of (count, width): (batch, count).

    A matrix product would round differently with the batch's size, and that could change which prompt an image gets.
    """
    normalize = nn.functional.normalize
    return (normalize(first, dim=1)[:, None] * normalize(second, dim=1)).sum(2)


def block_count(key: str, asked: int | None, published: int, available: int) -> int:
    """Unless a number is asked for, the published one, or as many blocks as a shallow backbone has left."""
    if (asked or 1) > available:
        raise SettingsError(f"{key} cannot be {asked or published}: the backbone has only {available} for it.")
    return asked or min(published, available)
