"""The settings that every recipe has: those of the model, and those of training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from evergrow.data.labelled import max_per_class
from evergrow.encoders.pretraining import Pretraining
from evergrow.storage.records import Preprocessing
from evergrow.utils.settings import ModelName, Settings

LEAST_SCALED_SIZE = 128
"""Training at a smaller size is quick already, and has few patches to spare."""


class ModelSettings(Settings):
    backbone: ModelName = "facebook/dinov2-small"
    image_size: int = Field(224, ge=1, le=1024)
    pixels: Literal["checkpoint", "unit"] = "checkpoint"
    """Pixels are normalised as in pretraining, or left in [0, 1] as the papers' released code feeds them."""
    margin: bool = True
    """Prediction leaves out an image's outer eighth, as the papers do."""
    resize: Literal["auto", "crop", "squash"] = "auto"
    """Prediction takes an image's centre square, or squashes all of it into one. `auto` does as pretraining did."""
    resample: Literal["bicubic", "bilinear"] = "bicubic"
    """Prediction scales an image with this filter."""
    method: str = "convprompt"
    guidance: str = "none"
    head: str = "linear"

    @field_validator("method", "guidance", "head")
    @classmethod
    def _lower(cls, name: str) -> str:
        return name.lower()

    def preprocessing(self, pretraining: Pretraining) -> Preprocessing:
        mean, std = (pretraining.mean, pretraining.std) if self.pixels == "checkpoint" else ((0, 0, 0), (1, 1, 1))
        return Preprocessing(
            image_size=self.image_size,
            short_side=self.image_size * 256 // 224 if self.margin else self.image_size,
            mean=mean,
            std=std,
            resize=pretraining.resize if self.resize == "auto" else self.resize,
            resample=self.resample,
        )


@dataclass(frozen=True)
class TrainingBudget:
    """How much a task is trained.

    Attributes:
        rate: A factor on the learning rate.
        views: The maximum number of images that training sees, counting repeats.
    """

    rate: float = 1
    views: int | None = None


class TrainingSettings(Settings):
    epochs: PositiveInt = 5
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 0.0025
    schedule: Literal["cosine", "epoch_cosine", "quarter_cosine", "constant"] = "cosine"
    """`cosine` falls step by step, to 0 at the end of the task, and `epoch_cosine` once an epoch, as ConvPrompt's does.
    `quarter_cosine` is CODA-Prompt's: it too falls once an epoch, by the cosine's first quarter."""
    clip_norm: NonNegativeFloat = 1
    """This is the longest gradient. 0 turns clipping off."""
    min_crop_area: float = Field(0.05, gt=0, le=1)
    """This is the least share of an image that a training crop covers."""
    training_scale: float = Field(1, gt=0, le=1)
    """This is the side of a training view, as a share of the image size."""
    seed: int = Field(0, ge=0, lt=2**63)

    def under(self, budget: TrainingBudget, counts: Sequence[int]) -> tuple[Self, int]:
        """Give the settings for a task with these images in its classes, and the most images that a class gives."""
        views = budget.views or self.epochs * sum(counts)
        changes = {"epochs": min(self.epochs, max(1, views // sum(counts)))}
        return self.model_copy(update=changes | {"learning_rate": budget.rate * self.learning_rate}), max_per_class(
            counts, views
        )

    def view_size(self, image_size: int, step: int) -> int:
        """Give the side of a training view, in whole steps of the backbone's."""
        return min(image_size, step * max(1, round(max(LEAST_SCALED_SIZE, self.training_scale * image_size) / step)))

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


TrainingSettings.per_task = frozenset(TrainingSettings.model_fields)
