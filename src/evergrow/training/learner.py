"""A method and a head together: all that a model has learned."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Protocol

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.backbone.vit import ViT
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError
from evergrow.heads.base import FinishedTask, Head, Readout
from evergrow.language.guidance import Guidance
from evergrow.methods.base import Method, NewTask, Notes, PastTask
from evergrow.progress import Progress
from evergrow.settings import Settings
from evergrow.training.checkpoints import Checkpoint
from evergrow.training.feed import Examples
from evergrow.training.loop import Objective, train
from evergrow.training.seeds import torch_rng
from evergrow.training.settings import TrainingSettings
from evergrow.training.vision import Vision, check_readable

COMPILE_FROM = 100_000
"""A task that shows a GPU so many images has its blocks compiled. A shorter one would mostly wait for that."""


class Plan(Protocol):
    """The part of a recipe that one task is learned by."""

    @property
    def training(self) -> TrainingSettings: ...
    @property
    def method(self) -> Settings: ...
    def takes_steps(self) -> bool: ...
    def guide(self, tasks: Sequence[Sequence[str]], progress: Progress) -> Guidance: ...


class Learner(nn.Module):
    def __init__(self, method: Method, head: Head, width: int) -> None:
        super().__init__()
        self.method, self.head, self.width = method, head, width

    def learn(
        self,
        vision: Vision,
        data: LabelledImages,
        earlier: Sequence[PastTask],
        plan: Plan,
        progress: Progress,
        checkpoint: Checkpoint | None,
    ) -> Notes:
        """Add a task. An error can leave it half added, so call this on a copy."""
        number, classes = len(earlier) + 1, len(data.classes)
        if takes_steps := plan.takes_steps():
            if classes == 1:
                raise DataError(
                    f"{data.classes[0]} is the task's only class, and training needs two or more to tell apart. "
                    "Learn it together with another new class. A model made with --recipe fast takes single classes."
                )
            check_readable(data, vision.ranks, progress, f"Task {number}, checking")

        def final_features() -> Iterator[tuple[Tensor, Tensor]]:
            title = f"Task {number}, measuring classes"
            encode = self.method.encoder(vision.vit)
            yield from vision.labelled_features(encode, data, progress, title, self.method.batch_vote)

        guidance = plan.guide([*(task.classes for task in earlier), data.classes], progress)
        rng = torch_rng(plan.training.seed, number)
        readout = self.readout(classes, rng).to(vision.device)
        means = partial(vision.frozen_means, data, progress, f"Task {number}, comparing classes")
        notes = self.method.add_task(NewTask(data.classes, means, earlier, progress), plan.method, rng)
        self.to(vision.device).requires_grad_(False)
        if takes_steps:
            long = vision.device.type == "cuda" and plan.training.epochs * len(data) >= COMPILE_FROM
            objective = self.objective(vision.vit.for_training(long), readout, guidance, plan.method)
            train(vision, objective, data, plan.training, number, progress, checkpoint)
        self.requires_grad_(False)
        self.head.add_task(FinishedTask(classes, readout.requires_grad_(False), final_features()))
        return notes

    def objective(self, vit: ViT, readout: Readout, guidance: Guidance, settings: Settings) -> Objective:
        """What the latest task lowers. The cross-entropy is over that task's classes only."""
        training = self.method.start_training(vit, settings)

        def loss(examples: Examples, *prepared: Tensor) -> Tensor:
            step = training.step(examples.pixels, *prepared)
            guided = guidance.loss(step.features, step.keys, examples.labels, examples.draws)
            return F.cross_entropy(readout(step.features), examples.labels) + step.loss + guided

        groups = [(list(readout.parameters()), 1.0), *training.groups]
        return Objective(groups, loss, training.prepare, divisible=not self.method.batch_vote)

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()})

    def restore(self, tasks: Sequence[PastTask], weights: bytes) -> None:
        """Take the state that `to_bytes` gave after `tasks`."""
        for task in tasks:
            self.method.restore_task(task)
            self.head.restore_task(self.readout(len(task.classes), torch.Generator()))
        self.load_state_dict(safetensors.torch.load(weights))
        self.requires_grad_(False)

    def size(self) -> int:
        """The number of learned parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    def readout(self, classes: int, rng: torch.Generator) -> Readout:
        return Readout(self.width, classes, self.method.readout_norm, self.method.readout_spread, rng)
