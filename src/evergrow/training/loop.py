"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import torch
from PIL import Image
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from evergrow.data.batches import Batch, batches, refuse_unreadable
from evergrow.data.labelled import LabelledImages
from evergrow.data.transforms import random_view
from evergrow.errors import TrainingError
from evergrow.progress import Progress
from evergrow.settings import Settings
from evergrow.training.seeds import numpy_rng
from evergrow.training.vision import Vision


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


TrainingSettings.per_task = frozenset(TrainingSettings.model_fields)


@torch.enable_grad()
def train(
    vision: Vision,
    groups: Sequence[tuple[list[nn.Parameter], float]],
    loss_of: Callable[[Tensor, Tensor], Tensor],
    data: LabelledImages,
    settings: TrainingSettings,
    task: int,
    progress: Progress,
) -> None:
    """Lower `loss_of` normalised pixels and labels. Each group of parameters moves at its share of the rate."""
    groups = [(group, share) for group, share in groups if share]
    trained = [parameter for group, _ in groups for parameter in group]
    for parameter in trained:
        parameter.requires_grad_(True)
    optimiser = torch.optim.Adam([{"params": group} for group, _ in groups], fused=True)
    steps = settings.epochs * math.ceil(len(data) / settings.batch_size)

    with progress.stage(f"Task {task}, training", settings.epochs * len(data)) as advance:
        for step, batch in enumerate(_epochs(data, vision.image_size, settings, task)):
            refuse_unreadable(batch.errors.values())
            for options, (_, share) in zip(optimiser.param_groups, groups, strict=True):
                options["lr"] = share * rate_at(step, steps, settings)
            loss = loss_of(vision.normalise(batch.pixels), vision.labels(data, batch))
            loss.backward()
            if settings.clip_norm:
                torch.nn.utils.clip_grad_norm_(trained, settings.clip_norm)
            optimiser.step()
            optimiser.zero_grad()
            advance(len(batch))
            # Reading the loss waits for the device, so it is rare.
            if (step % 50 == 0 or step == steps - 1) and not all(part.isfinite().all() for part in [loss, *trained]):
                raise TrainingError(
                    "Training diverged, and the task was not learned. "
                    f"Try a lower rate, such as --set learning_rate={settings.learning_rate / 10:g}."
                )


def rate_at(step: int, steps: int, settings: TrainingSettings) -> float:
    fall = (1 + math.cos(math.pi * step / steps)) / 2 if settings.schedule == "cosine" else 1
    return settings.learning_rate * fall


def _epochs(data: LabelledImages, size: int, settings: TrainingSettings, task: int) -> Iterator[Batch]:
    for epoch in range(settings.epochs):

        def view(image: Image.Image, index: int, epoch: int = epoch) -> Image.Image:
            return random_view(image, size, settings.min_crop_area, numpy_rng(settings.seed, task, epoch, index))

        order = numpy_rng(settings.seed, task, epoch).permutation(len(data)).tolist()
        yield from batches(data, view, settings.batch_size, order)
