"""The settings of training."""

import math
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from evergrow.settings import Settings


class TrainingSettings(Settings):
    epochs: PositiveInt = 5
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 0.0025
    schedule: Literal["cosine", "constant"] = "cosine"
    """The cosine falls step by step, to 0 at the end of the task."""
    clip_norm: NonNegativeFloat = 1
    """The longest gradient. 0 turns clipping off."""
    min_crop_area: float = Field(0.05, gt=0, le=1)
    """The least share of an image that a training crop covers."""
    seed: int = Field(0, ge=0, lt=2**63)

    def steps_an_epoch(self, images: int) -> int:
        return math.ceil(images / self.batch_size)

    def rate_at(self, step: int, steps: int) -> float:
        fall = (1 + math.cos(math.pi * step / steps)) / 2 if self.schedule == "cosine" else 1
        return self.learning_rate * fall


TrainingSettings.per_task = frozenset(TrainingSettings.model_fields)
