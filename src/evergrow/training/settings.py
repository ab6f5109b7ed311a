"""The settings of training."""

import math
from bisect import bisect
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from evergrow.methods.base import Effort
from evergrow.settings import Settings

LEAST_SCALED_SIZE = 128
"""Training at a smaller size is quick already, and has few patches to spare."""


class TrainingSettings(Settings):
    epochs: PositiveInt = 5
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 0.0025
    schedule: Literal["cosine", "epoch_cosine", "quarter_cosine", "constant"] = "cosine"
    """`cosine` falls step by step, to 0 at the end of the task, and `epoch_cosine` once an epoch, as ConvPrompt's does.
    `quarter_cosine` is CODA-Prompt's: it too falls once an epoch, by the cosine's first quarter."""
    clip_norm: NonNegativeFloat = 1
    """The longest gradient. 0 turns clipping off."""
    min_crop_area: float = Field(0.05, gt=0, le=1)
    """The least share of an image that a training crop covers."""
    training_scale: float = Field(1, gt=0, le=1)
    """The side of a training view, as a share of the image size."""
    seed: int = Field(0, ge=0, lt=2**63)

    def under(self, effort: Effort, counts: Sequence[int]) -> tuple[Self, int]:
        """For a task with these images in its classes: the settings, and the most images that a class gives."""
        views = effort.views or self.epochs * sum(counts)
        changes = {"epochs": min(self.epochs, max(1, views // sum(counts)))}
        return self.model_copy(update=changes | {"learning_rate": effort.rate * self.learning_rate}), cap(counts, views)

    def view_size(self, image_size: int, patch: int) -> int:
        """The side of a training view, in whole patches."""
        return min(image_size, patch * round(max(LEAST_SCALED_SIZE, self.training_scale * image_size) / patch))

    def steps_an_epoch(self, images: int) -> int:
        return math.ceil(images / self.batch_size)

    def rate_at(self, step: int, steps_an_epoch: int) -> float:
        epoch = step // steps_an_epoch
        match self.schedule:
            case "cosine":
                share = (1 + math.cos(math.pi * step / (self.epochs * steps_an_epoch))) / 2
            case "epoch_cosine":
                share = (1 + math.cos(math.pi * epoch / self.epochs)) / 2
            case "quarter_cosine":
                share = math.cos(0.99 * math.pi / 2 * epoch / max(1, self.epochs - 1))
            case "constant":
                share = 1
        return self.learning_rate * share


def cap(counts: Sequence[int], total: int) -> int:
    """The most images a class that keep all classes within `total`, and at least one."""
    return max(1, bisect(range(1, max(counts) + 1), total, key=lambda most: sum(min(most, count) for count in counts)))


TrainingSettings.per_task = frozenset(TrainingSettings.model_fields)
