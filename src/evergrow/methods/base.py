"""What the rest of evergrow asks of a method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from evergrow.backbone.vit import ViT
from evergrow.settings import Settings

Encoder = Callable[[Tensor], Tensor]
"""From normalised pixels to float32 features, (batch, width)."""

Notes = Mapping[str, int | float | None]
"""What a method decided for one task. It is stored with the task, and `info` shows it."""


def unprompted(vit: ViT) -> Encoder:
    return lambda pixels: vit(pixels)[:, 0]


@dataclass(frozen=True)
class NewTask:
    classes: tuple[str, ...]
    class_means: Callable[[], Tensor]
    """Each class's mean feature from the unprompted backbone, (classes, width). Costs a pass over the images."""


@dataclass(frozen=True)
class Training:
    """What a method trains in the current task."""

    groups: list[tuple[list[nn.Parameter], float]] = field(default_factory=list)
    """Parameters, with the share of the learning rate at which they move. All others stay frozen."""
    penalty: Callable[[], Tensor] | None = None
    """Added to the loss at each step."""


class Method(nn.Module):
    """Holds what is learned and nothing of the backbone. Its state dict is what gets saved."""

    settings_type: ClassVar[type[Settings]] = Settings
    trains: ClassVar[bool] = True
    """Whether the method has anything to learn by gradient steps."""

    def __init__(self, settings: Any, vit: ViT, rng: torch.Generator) -> None:
        super().__init__()

    def add_task(self, task: NewTask, rng: torch.Generator) -> Notes:
        """Look at a new task and add the tensors that it needs."""
        return {}

    def restore_task(self, classes: int, notes: Notes) -> None:
        """Add tensors of the shapes that `add_task` added, for a saved state to fill."""

    def start_training(self, settings: Any) -> Training:
        """`settings` are this task's: they may differ from the model's in what `Settings.per_task` names."""
        return Training()

    def encoder(self, vit: ViT) -> Encoder:
        """Do the work that depends on no image. Called once a training step, and once in all for prediction."""
        raise NotImplementedError
