"""The settings that every recipe has. Each method, guidance and head defines its own further settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from evergrow.data.labelled import max_per_class
from evergrow.encoders.weights import Pretraining
from evergrow.storage.schema import Preprocessing
from evergrow.utils.settings import ModelName, Settings

MIN_TRAINING_SIZE = 128
"""`training_scale` does not shrink images below this side, in pixels. They are fast by then, and have few patches."""


class ModelSettings(Settings):
    """The parts of a model, and how it prepares images. These cannot change once the model has learned something."""

    backbone: ModelName = "facebook/dinov2-small"
    """The pretrained network: a name on Hugging Face, NAME@REVISION, or a local folder."""
    image_size: int = Field(224, ge=1, le=1024)
    """The side of the square image that the backbone sees, in pixels."""
    pixels: Literal["checkpoint", "unit"] = "checkpoint"
    """`checkpoint` normalises pixels as in pretraining. `unit` leaves them in [0, 1], as the papers' code does."""
    margin: bool = True
    """Whether prediction uses only the central seven eighths of an image's side, as the papers do."""
    resize: Literal["auto", "crop", "squash"] = "auto"
    """How prediction makes an image square. `crop` takes its centre, `squash` stretches the whole image, and `auto`
    does what the backbone's pretraining did."""
    resample: Literal["bicubic", "bilinear"] = "bicubic"
    """The filter with which prediction scales an image."""
    method: str = "convprompt"
    """How the backbone is adapted to the tasks."""
    guidance: str = "none"
    """An extra training loss that uses the class names."""
    head: str = "linear"
    """What turns an embedding into class scores."""

    @field_validator("method", "guidance", "head")
    @classmethod
    def _lower_case(cls, name: str) -> str:
        return name.lower()

    def preprocessing(self, pretraining: Pretraining) -> Preprocessing:
        """Combine these settings with what is known about the backbone's pretraining."""
        is_normalised = self.pixels == "checkpoint"
        return Preprocessing(
            image_size=self.image_size,
            short_side=self.image_size * 256 // 224 if self.margin else self.image_size,
            mean=pretraining.mean if is_normalised else (0, 0, 0),
            std=pretraining.std if is_normalised else (1, 1, 1),
            resize=pretraining.resize if self.resize == "auto" else self.resize,
            resample=self.resample,
        )


@dataclass(frozen=True)
class TrainingBudget:
    """How much a task is trained.

    Attributes:
        rate: A factor on the learning rate.
        views: The maximum number of images that training sees, counting repeats.
        readout_only: Whether the method's own weights stay frozen.
    """

    rate: float = 1
    views: int | None = None
    readout_only: bool = False


class TrainingSettings(Settings):
    """How a task is trained. Each task may have its own values."""

    epochs: PositiveInt = 5
    """The number of passes over a task's images."""
    batch_size: PositiveInt = 16
    """The number of images per training step."""
    learning_rate: PositiveFloat = 0.0025
    """The learning rate at the start of a task."""
    schedule: Literal["cosine", "epoch_cosine", "quarter_cosine", "constant"] = "cosine"
    """How the learning rate falls during a task. `cosine` lowers it after every step, to 0 at the end. `epoch_cosine`
    follows the same curve but changes once per epoch, as in ConvPrompt. `quarter_cosine` also changes once per epoch,
    along the first quarter of a cosine's period, as in CODA-Prompt."""
    clip_norm: NonNegativeFloat = 1
    """The maximum norm of the gradient. With 0, gradients are not clipped."""
    min_crop_area: float = Field(0.05, gt=0, le=1)
    """The smallest share of an image's area that a random training crop covers."""
    training_scale: float = Field(1, gt=0, le=1)
    """The side of a training image, as a share of `image_size`. Smaller images train faster."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of all random numbers in training."""

    def within_budget(self, budget: TrainingBudget, image_counts: Sequence[int]) -> tuple[Self, int]:
        """Fit a task into a budget, first by training fewer epochs and then by using fewer images.

        Args:
            image_counts: The number of images in each of the task's classes.

        Returns:
            The settings to train with, and the maximum number of images to use per class.
        """
        images = sum(image_counts)
        views = budget.views or self.epochs * images
        affordable_epochs = max(1, views // images)
        changes = {"epochs": min(self.epochs, affordable_epochs), "learning_rate": budget.rate * self.learning_rate}
        return self.model_copy(update=changes), max_per_class(image_counts, views)

    def view_size(self, image_size: int, step: int) -> int:
        """Return the side of a training image in pixels, rounded to a multiple of `step`, such as the patch size."""
        scaled_size = max(MIN_TRAINING_SIZE, self.training_scale * image_size)
        rounded_size = step * max(1, round(scaled_size / step))
        return min(image_size, rounded_size)

    def steps_per_epoch(self, images: int) -> int:
        return math.ceil(images / self.batch_size)

    def rate_at(self, step: int, steps_per_epoch: int) -> float:
        """Return the learning rate for a step, counted from 0 at the start of the task."""
        epoch = step // steps_per_epoch
        match self.schedule:
            case "cosine":
                factor = (1 + math.cos(math.pi * step / (self.epochs * steps_per_epoch))) / 2
            case "epoch_cosine":
                factor = (1 + math.cos(math.pi * epoch / self.epochs)) / 2
            case "quarter_cosine":
                factor = math.cos(0.99 * math.pi / 2 * epoch / max(1, self.epochs - 1))
            case "constant":
                factor = 1
        return self.learning_rate * factor


TrainingSettings.per_task = frozenset(TrainingSettings.model_fields)
